"""Validating new data against what a model trained on, for `validate`, `predict`, `evaluate` and scoring jobs."""

import functools
import pickle
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import NEW_SPLIT, REJECTED_FILE, Anomaly, FindingsIndex
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.columns.names import fold, match_names
from shapeline.components.lib.compat.reading import reading_options_for
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import nearest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.dataset.convert import Converted
from shapeline.components.lib.dataset.dataset import Dataset, MapPieces
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import (
    load_generators,
    merge_statistics,
    profile_split,
    write_statistics,
)
from shapeline.components.lib.sources.options import DataOptions

from . import curated_schema
from .batches import BatchResult, check_batch
from .date_ranges import date_ranges, first_and_last_day
from .gate import as_warning, decide, log_warnings
from .policy import Policy
from .privacy import public_statistics
from .reference import Reference, train_statistics
from .rejected import join_fragments
from .rows import RowChecker
from .sample import Sample
from .validator import ColumnFindings, LimitKey, Subset, Validator

_NO_HISTORY = "The model has no statistics of its training rows, so its inputs were only checked for blanks."
_DEFAULT_POLICY = Policy()


class NewDataCheck:
    """Collects the results of all batches of the new data, and then validates its whole columns."""

    def __init__(self, model: Location, for_report: bool, policy: Policy = _DEFAULT_POLICY) -> None:
        """A report shows TFDV's statistics of the new rows. Otherwise only a curated schema can need them."""
        self.model, self.reference, self._policy = model, Reference.read(model), policy
        card, curated = self.reference.card, self.reference.curated
        self._contract, self._features = card.contract, card.features_to_read
        policy.check_columns(card.contract.features)
        self._schema = curated_schema.schema_for_new_data(curated, card.contract.inputs, self._features)
        constraints = curated_schema.row_constraints(curated, card.contract.inputs)
        self.checker = RowChecker(self._features, card.contract, constraints, policy)
        self.with_statistics = tfdv.is_available() and (for_report or bool(self._schema.feature))
        if self.with_statistics:
            load_generators(self._features)
        self.total = BatchResult()

    def observe(self, batch: Converted) -> None:
        self.total.merge(check_batch(batch, self.checker, self.with_statistics), self._features)

    @cached_property
    def _sample(self) -> Sample | None:
        return self.total.reservoir.sample(self.total.rows) if self.total.reservoir else None

    @cached_property
    def _statistics(self) -> DatasetFeatureStatistics | None:
        if self.total.accumulators is None:
            return None
        statistics = merge_statistics([self.total.accumulators], self._features)
        statistics.name = NEW_SPLIT
        return statistics

    def _validate_columns(self) -> ColumnFindings:
        if (sample := self._sample) is None:
            return ColumnFindings()
        readable = [each for each in self._features if sample.unreadable[each.name] < len(sample)]
        validator = Validator(self.reference.history, "the training data", sample, readable, self._contract)
        options = self._policy.options
        key: LimitKey = "max_skew" if options.max_drift is None and options.max_skew is not None else "max_drift"
        findings = validator.validate([Subset(NEW_SPLIT, np.arange(len(sample)))], self._policy, key)
        # A column that is absent or unreadable looks blank to TFDV, and has been reported as what it is.
        names = {feature.name for feature in readable}
        violations = [each for each in self._schema_violations() if each.feature in names]
        tolerated = [as_warning(fault, self.total.rows) for fault in self.total.tolerated]
        return ColumnFindings([*violations, *findings.anomalies, *tolerated], findings.shifts)

    def _schema_violations(self) -> Iterator[Anomaly]:
        if not self._schema.feature or (new := self._statistics) is None:
            return
        fix = "correct the data, or train with another schema"
        yield from curated_schema.check_statistics(self._schema, new, fix)
        if train := train_statistics(self.reference.statistics):
            yield from curated_schema.check_comparators(self._schema, train, NEW_SPLIT, fix, serving_statistics=new)
            yield from curated_schema.check_comparators(self._schema, new, NEW_SPLIT, fix, previous_statistics=train)

    def skipped_checks(self) -> list[str]:
        has_history = any(each.value.filled for each in self.reference.history.features.values())
        notes = [] if has_history else [_NO_HISTORY]
        if self._schema.feature and not tfdv.is_available():
            names = listed([entry.name for entry in self._schema.feature])
            notes.append(f"The schema's constraints on {names} as a whole were not checked: {tfdv.UNAVAILABLE}.")
        return notes

    def warn_of_changes(self) -> None:
        """Warn of what `shapeline validate` would find. Rows that could not be read are the caller's to report."""
        anomalies = self._validate_columns().anomalies
        for anomaly in anomalies:
            # Nothing is stopped here, so drop the advice on how to let the anomaly through.
            anomaly.fix = anomaly.fix.partition(";\n")[0]
        log_warnings([fault.describe(self.total.rows) for fault in self.total.violations], anomalies)
        for note in self.skipped_checks():
            progress.say(note)

    def findings(self, dataset: Dataset) -> FindingsIndex:
        total = self.total
        if total.rows != dataset.rows:
            raise RuntimeError(f"{dataset.rows} rows were read, but validation accounts for {total.rows}")
        problems = [str(error) for error in dataset.ambiguities] if total.rows else ["The data has no rows."]
        fatal = [Anomaly(feature=None, splits=[], severity="error", summary=problem) for problem in problems]
        columns = self._validate_columns()
        findings = decide(
            rows_read={NEW_SPLIT: total.rows},
            rows_rejected={NEW_SPLIT: total.rejected},
            faults=[*total.unreadable, *total.violations],
            anomalies=columns.anomalies,
            warnings=[*dataset.warnings, *self.skipped_checks()],
            policy=self._policy,
            fatal=[*_missing_columns(dataset, self._contract), *fatal],
        )
        findings.tfdv_ran, findings.drift = self.with_statistics, columns.shifts
        findings.date_ranges = self._date_ranges()
        return findings

    def _date_ranges(self) -> dict[str, dict[str, tuple[str, str]]]:
        ranges, history = {}, self.reference.history.features
        for name, new in date_ranges(self._sample.table, self._contract).items() if self._sample else ():
            trained = history[name].value.numbers if name in history else None
            earlier = {"train": first_and_last_day([(trained.low, trained.high)])} if trained else {}
            ranges[name] = earlier | {NEW_SPLIT: first_and_last_day([new])}
        return ranges

    def write_for_report(self, folder: Location) -> None:
        """Write the model's inputs, and the statistics of the new rows beside those of train."""
        contract, splits = self._contract, {}
        contract.model_copy(update={"features": contract.inputs, "labels": (), "task": None}).write(folder)
        by_split = {"train": train_statistics(self.reference.statistics), NEW_SPLIT: self._statistics}
        for split, statistics in by_split.items():
            if statistics is not None:
                write_statistics(folder / "statistics", split, public_statistics(statistics, contract))
                splits[split] = profile_split(statistics)
        Profile(tfdv_ran=bool(splits), splits=splits).write(folder / "statistics")


def check_files(
    check: NewDataCheck, data: str, overrides: DataOptions, folder: Location, map_pieces: MapPieces
) -> FindingsIndex:
    """Write the findings, the bad rows and what the report needs to a folder that the workers can write too."""
    options = reading_options_for(check.model, overrides)
    dataset = open_for_model(check.reference.card, data, options, map_pieces=map_pieces, strict=False)
    dataset.announce()
    for note in check.skipped_checks():
        progress.warn(note)
    scratch, numbers, features = folder / ".partials", range(len(dataset.chunks)), check.checker.features
    work = functools.partial(_check_chunk, check.checker, check.with_statistics, dataset, scratch)
    (folder / REJECTED_FILE).remove()
    try:
        map_pieces("checking rows", work, numbers, type(None))
        for number in numbers:
            check.total.merge(pickle.loads((scratch / f"{number}.pickle").read_bytes()), features)
        if check.total.rejected:
            join_fragments(folder, [each.name for each in features], (scratch / f"{each}.csv" for each in numbers))
    finally:
        scratch.remove()
    findings = check.findings(dataset)
    check.write_for_report(folder)
    findings.write(folder)
    return findings


def _check_chunk(checker: RowChecker, with_statistics: bool, dataset: Dataset, scratch: Location, number: int) -> None:
    total = BatchResult()
    with (scratch / f"{number}.csv").open_write() as rejected:
        for batch in dataset.batches(dataset.chunks[number]):
            total.merge(check_batch(batch, checker, with_statistics, rejected), checker.features)
    (scratch / f"{number}.pickle").write_bytes(pickle.dumps(total))


def _missing_columns(dataset: Dataset, contract: Contract) -> Iterator[Anomaly]:
    """Report each input that a file lacks, with the column that it may have been renamed to."""
    trained = [feature.name for feature in contract.features]
    for name in trained:
        lacking = [group for group in dataset.groups if name in group.absent]
        if not lacking:
            continue
        columns = lacking[0].columns
        matched = set(match_names(trained, columns).values())
        new = [column for column in columns if column not in matched]
        fix = "add the column"
        longer = (column for column in new if fold(name) in fold(column))
        if renamed := nearest(name, new) or next(longer, None):
            fix = f"if {quoted(renamed)} is that column, give it its old name"
        elif new:
            fix += ", or give it its old name"
        more = sum(group.file_count for group in lacking) - 1
        others = f" and {counted(more, 'other file')}" if more else ""
        yield Anomaly(
            feature=name,
            splits=[],
            severity="error",
            summary=f"Feature {name!r} is missing from {lacking[0].first_name}{others}.",
            found=f"columns that training did not have: {listed(new)}" if new else "",
            fix=fix,
        )
