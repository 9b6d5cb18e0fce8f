"""Checking new data against what a model trained on. `validate`, `predict` and scoring jobs share these findings."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import NEW_SPLIT, Anomaly, FindingsIndex
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.reading.for_model import ModelInput
from shapeline.components.lib.reading.types.convert import Converted
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.generators import load_generators, merge_statistics
from shapeline.components.lib.schema.statistics import profile_split, write_statistics

from .announce import warn_of
from .bad_rows import RowChecker
from .breaches import compare_by_schema, find_breaches
from .columns import missing_columns
from .date_ranges import date_ranges_of_new_rows
from .policy import Policy
from .privacy import public_statistics
from .reference import Reference, train_statistics
from .sample import Sample
from .tally import BatchChecker, Tally
from .validator import Batch, Validator
from .verdict import as_warning, decide
from .whole_columns import ColumnFindings, Limit, judge_columns

_NO_HISTORY = "The model has no statistics of its training rows, so its inputs were only checked for blanks."
_DEFAULTS = Policy()


class NewDataCheck:
    """Gathers what the batches of new data show, and then judges it."""

    def __init__(self, model: Location, for_report: bool, policy: Policy = _DEFAULTS) -> None:
        """A report shows TFDV's statistics of the new rows. Otherwise only a curated schema can need them."""
        self.model, self.reference, self._policy = model, Reference.read(model), policy
        card = self.reference.card
        policy.check_columns(card.contract.features)
        self._schema = self.reference.whole_file_schema()
        rows = RowChecker(card.features_to_read, card.contract, self.reference.expectations.row_constraints(), policy)
        self.checker = BatchChecker(rows, tfdv.is_available() and (for_report or bool(self._schema.feature)))
        if self.checker.with_tfdv:
            load_generators(rows.features)
        self.tally = Tally()

    def add(self, tally: Tally) -> None:
        self.tally.add(tally, self.checker.rows.features)

    @cached_property
    def _sample(self) -> Sample | None:
        return self.tally.reservoir.sample(self.tally.rows) if self.tally.reservoir else None

    @cached_property
    def _statistics(self) -> DatasetFeatureStatistics | None:
        if self.tally.accumulators is None:
            return None
        statistics = merge_statistics([self.tally.accumulators], self.checker.rows.features)
        statistics.name = NEW_SPLIT
        return statistics

    def judge_columns(self) -> ColumnFindings:
        if (sample := self._sample) is None:
            return ColumnFindings()
        readable = [each for each in self.checker.rows.features if sample.unreadable[each.name] < len(sample)]
        validator = Validator(self.reference.history, sample, readable, self.reference.card.contract)
        options = self._policy.options
        key: Limit = "max_skew" if options.max_drift is None and options.max_skew is not None else "max_drift"
        found = judge_columns(validator, [Batch(NEW_SPLIT, np.arange(len(sample)))], self._policy, key, "training")
        # A column that is absent or unreadable looks blank to TFDV, and has been reported as what it is.
        breaches = [each for each in self._breaches() if each.feature in {feature.name for feature in readable}]
        found.anomalies = [*breaches, *found.anomalies, *(as_warning(f, self.tally.rows) for f in self.tally.tolerated)]
        return found

    def _breaches(self) -> Iterator[Anomaly]:
        if not self._schema.feature or (new := self._statistics) is None:
            return
        advice = "mend the data, or train with another schema"
        yield from find_breaches(new, self._schema, advice)
        if train := train_statistics(self.reference.statistics):
            yield from compare_by_schema(train, self._schema, NEW_SPLIT, advice, serving_statistics=new)
            yield from compare_by_schema(new, self._schema, NEW_SPLIT, advice, previous_statistics=train)

    def unchecked(self) -> list[str]:
        """Say which checks could not be made."""
        signals = (own.signals["value"] for own in self.reference.history.features.values())
        notes = [] if any(signal.filled for signal in signals) else [_NO_HISTORY]
        if self._schema.feature and not tfdv.is_available():
            names = listed([entry.name for entry in self._schema.feature])
            notes.append(f"The schema's constraints on {names} as a whole were not checked: {tfdv.UNAVAILABLE}.")
        return notes

    def findings(self, opened: ModelInput) -> FindingsIndex:
        """Decide whether the data passes."""
        tally, contract = self.tally, self.reference.card.contract
        if tally.rows != opened.rows:
            raise RuntimeError(f"{opened.rows} rows were read, but validation accounts for {tally.rows}")
        problems = [str(error) for error in opened.plan.ambiguities] if tally.rows else ["The data has no rows."]
        columns = self.judge_columns()
        found = decide(
            {NEW_SPLIT: tally.rows},
            {NEW_SPLIT: tally.rejected},
            [*tally.unreadable, *tally.violations],
            columns.anomalies,
            [*opened.warnings, *self.unchecked()],
            self._policy,
            fatal=[*missing_columns(opened, contract), *map(_of_the_file, problems)],
        )
        found.tfdv_ran, found.drift = self.checker.with_tfdv, columns.shifts
        if self._sample:
            found.date_ranges = date_ranges_of_new_rows(self._sample, contract, self.reference.history)
        return found

    def write_for_report(self, folder: Location) -> None:
        """Write the model's inputs, and the statistics of the new rows beside those of train."""
        contract = self.reference.card.contract
        contract.model_copy(update={"features": contract.inputs, "labels": (), "task": None}).write(folder)
        splits = {}
        for split, statistics in (
            ("train", train_statistics(self.reference.statistics)),
            (NEW_SPLIT, self._statistics),
        ):
            if statistics is not None:
                write_statistics(folder / "statistics", split, public_statistics(statistics, contract))
                splits[split] = profile_split(statistics)
        Profile(tfdv_ran=bool(splits), splits=splits).write(folder / "statistics")


def _of_the_file(message: str) -> Anomaly:
    return Anomaly(feature=None, splits=[], severity="error", summary=message)


def warn_of_changes(model: Location, batches: Iterable[Converted]) -> Iterator[Converted]:
    """Hand on the batches that are read for a model, and after the last warn of what `shapeline validate` would find.

    Rows that could not be read are the caller's to report.
    """
    check = NewDataCheck(model, for_report=False)
    for batch in batches:
        check.add(check.checker.check(batch))
        yield batch
    # No key relaxes these commands, since they stop nothing.
    anomalies = [
        each.model_copy(update={"fix": each.fix.partition(";\n")[0]}) for each in check.judge_columns().anomalies
    ]
    warn_of([fault.describe(check.tally.rows) for fault in check.tally.violations], anomalies)
    for note in check.unchecked():
        progress.say(note)
