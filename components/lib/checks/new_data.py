"""Validating new data against what a model trained on, for `validate`, `predict`, `evaluate` and scoring jobs."""

import functools
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import NEW_SPLIT, REJECTED_FILE, Anomaly, FindingsIndex
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.columns.names import fold, match_names
from shapeline.components.lib.compat.reading import reading_options_for
from shapeline.components.lib.core import arrow, progress
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import nearest
from shapeline.components.lib.core.faults import Fault, Place, merge_faults
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.dataset.convert import Converted
from shapeline.components.lib.dataset.dataset import Dataset, MapPieces
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import (
    Accumulator,
    load_generators,
    profile_split,
    train_statistics,
    write_statistics,
)
from shapeline.components.lib.sources.options import DataOptions

from .curated_schema import check_statistics, row_constraints, schema_for_new_data
from .descriptors import format_days
from .gate import decide, log_warnings
from .policy import Policy
from .privacy import public_statistics
from .reference import curated_schema_of, read_history
from .rejected import RejectedRow, cells_as_text, join_fragments, write_fragment
from .rows import RowChecker, RowFindings
from .sample import Reservoir
from .validator import ColumnFindings, LimitKey, Subset, Validator

if TYPE_CHECKING:
    from shapeline.components.lib.features.derived import Transform

_NO_HISTORY = "The model has no statistics of its training rows, so its inputs were only checked for blanks."
_DEFAULT_POLICY = Policy()


@dataclass
class _Tally:
    """All that is kept of one batch, or of several that were added up. It can be pickled."""

    found: RowFindings = field(default_factory=RowFindings)
    unreadable: list[Fault] = field(default_factory=list)
    """Of the cells that could not be parsed. `found` has the faults of the others."""
    reservoir: Reservoir | None = None
    accumulator: Accumulator | None = None

    def add(self, other: Self) -> None:
        self.found.add(other.found)
        self.unreadable = merge_faults([*self.unreadable, *other.unreadable])
        if other.reservoir:
            self.reservoir = self.reservoir.merged(other.reservoir) if self.reservoir else other.reservoir
        if other.accumulator:
            self.accumulator = self.accumulator.add(other.accumulator) if self.accumulator else other.accumulator


class NewDataCheck:
    """Checks the rows of the new data a batch at a time, and then validates its whole columns."""

    def __init__(self, model: Location, for_report: bool, policy: Policy = _DEFAULT_POLICY) -> None:
        """A report shows TFDV's statistics of the new rows. Otherwise only a curated schema can need them."""
        self.model, self.card, self._policy = model, ModelCard.read(model), policy
        self._contract, curated = self.card.contract, curated_schema_of(model)
        derived = self._contract.derived_features
        inputs, self._features = [*self._contract.inputs, *derived], [*self.card.features_to_read, *derived]
        self.transform = _transform_of(model, self._contract) if derived else None
        self._trained_statistics = find_run_part(model, "statistics", Profile.is_in)
        self._history = read_history(self._trained_statistics, inputs)
        policy.check_columns(self._contract.features)
        self._schema = schema_for_new_data(curated, inputs, self._features)
        self.checker = RowChecker(self._features, self._contract, row_constraints(curated, inputs), policy)
        self.with_statistics = tfdv.is_available() and (for_report or bool(self._schema.feature))
        if self.with_statistics:
            load_generators(self._features)
        self.total = _Tally()

    def observe(self, batch: Converted) -> None:
        self.total.add(_check_batch(batch, self.checker, self.transform, self.with_statistics))

    @cached_property
    def _statistics(self) -> DatasetFeatureStatistics | None:
        return self.total.accumulator.statistics(NEW_SPLIT) if self.total.accumulator else None

    def _validate_columns(self) -> ColumnFindings:
        if self.total.reservoir is None:
            return ColumnFindings()
        sample = self.total.reservoir.sample(self.total.found.rows)
        readable = [each for each in self._features if sample.unreadable[each.name] < len(sample)]
        validator = Validator(self._history, "the training data", sample, readable, self._contract)
        options = self._policy.options
        key: LimitKey = "max_skew" if options.max_drift is None and options.max_skew is not None else "max_drift"
        findings = validator.validate([Subset(NEW_SPLIT, np.arange(len(sample)))], self._policy, key)
        # A column that is absent or unreadable looks blank to TFDV, and has been reported as what it is.
        names = {feature.name for feature in readable}
        violations = [each for each in self._schema_violations() if each.feature in names]
        return ColumnFindings([*violations, *findings.anomalies, *self.total.found.warnings()], findings.shifts)

    def _schema_violations(self) -> Iterator[Anomaly]:
        if not self._schema.feature or (new := self._statistics) is None:
            return
        fix = "correct the data, or train with another schema"
        yield from check_statistics(self._schema, new, fix)
        if train := train_statistics(self._trained_statistics):
            yield from check_statistics(self._schema, train, fix, serving_statistics=new)
            yield from check_statistics(self._schema, new, fix, previous_statistics=train)

    def skipped_checks(self) -> list[str]:
        has_history = any(each.value.filled for each in self._history.features.values())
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
        log_warnings([fault.describe(self.total.found.rows) for fault in self.total.found.faults], anomalies)
        for note in self.skipped_checks():
            progress.say(note)

    def findings(self, dataset: Dataset, allow_no_rows: bool = False) -> FindingsIndex:
        total = self.total.found
        if total.rows != dataset.rows:
            raise RuntimeError(f"{dataset.rows} rows were read, but validation accounts for {total.rows}")
        problems = [str(error) for error in dataset.ambiguities]
        if not total.rows and not allow_no_rows:
            problems = ["The data has no rows."]
        fatal = [Anomaly(feature=None, severity="error", summary=problem) for problem in problems]
        columns = self._validate_columns()
        findings = decide(
            rows_read={NEW_SPLIT: total.rows},
            rows_rejected={NEW_SPLIT: total.rejected},
            faults=[*self.total.unreadable, *total.faults],
            anomalies=columns.anomalies,
            warnings=[*dataset.warnings, *self.skipped_checks()],
            policy=self._policy,
            fatal=[*_missing_columns(dataset, self._contract), *fatal],
        )
        findings.tfdv_ran, findings.drift = self.with_statistics, columns.shifts
        for name, new in total.dates.items():
            trained = self._history.features[name].value.numbers if name in self._history.features else None
            earlier = {"train": format_days(trained.low, trained.high)} if trained else {}
            findings.date_ranges[name] = earlier | {NEW_SPLIT: format_days(*new)}
        return findings

    def write_for_report(self, folder: Location) -> None:
        """Write the model's inputs, and the statistics of the new rows beside those of train."""
        contract, splits = self._contract, {}
        names = {feature.name for feature in self._features}
        features = tuple(feature for feature in contract.features if feature.name in names)
        contract.model_copy(update={"features": features, "labels": (), "task": None}).write(folder)
        for statistics in filter(None, [train_statistics(self._trained_statistics), self._statistics]):
            public = public_statistics(statistics, contract)
            write_statistics(folder / "statistics", public)
            splits[public.name] = profile_split(public)
        Profile(tfdv_ran=bool(splits), splits=splits).write(folder / "statistics")


def _transform_of(model: Location, contract: Contract) -> "Transform":
    # Without a transform, validating needs no TensorFlow.
    from shapeline.components.lib.features.derived import Transform

    return Transform.stored_in(model, contract)


def check_files(
    check: NewDataCheck,
    data: str,
    overrides: DataOptions,
    folder: Location,
    map_pieces: MapPieces,
    allow_no_rows: bool = False,
) -> FindingsIndex:
    """Write the findings, the bad rows and what the report needs to a folder that the workers can write too."""
    options = reading_options_for(check.model, overrides)
    dataset = open_for_model(check.card, data, options, map_pieces=map_pieces, strict=False)
    dataset.announce()
    for note in check.skipped_checks():
        progress.warn(note)
    scratch, numbers, features = folder / ".partials", range(len(dataset.chunks)), check.card.contract.inputs
    work = functools.partial(_check_chunk, check.checker, check.transform, check.with_statistics, dataset, scratch)
    (folder / REJECTED_FILE).remove()
    try:
        map_pieces("checking rows", work, numbers, type(None))
        for number in numbers:
            check.total.add(pickle.loads((scratch / f"{number}.pickle").read_bytes()))
        if check.total.found.rejected:
            join_fragments(folder, [each.name for each in features], (scratch / f"{each}.csv" for each in numbers))
    finally:
        scratch.remove()
    findings = check.findings(dataset, allow_no_rows)
    check.write_for_report(folder)
    findings.write(folder)
    return findings


def _check_chunk(
    checker: RowChecker,
    transform: "Transform | None",
    with_statistics: bool,
    dataset: Dataset,
    scratch: Location,
    number: int,
) -> None:
    total = _Tally()
    with (scratch / f"{number}.csv").open_write() as rejected:
        for batch in dataset.batches(dataset.chunks[number]):
            total.add(_check_batch(batch, checker, transform, with_statistics, rejected))
    (scratch / f"{number}.pickle").write_bytes(pickle.dumps(total))


def _check_batch(
    batch: Converted,
    checker: RowChecker,
    transform: "Transform | None",
    with_statistics: bool,
    rejected_fragment: IO[bytes] | None = None,
) -> _Tally:
    """Check the columns that the batch's file has, and write the rejected rows if there is a stream for them."""
    names, numbers = [feature.name for feature in checker.features if not feature.derived], batch.all_rows

    def place(position: int) -> Place:
        return batch.place(int(numbers[position]))

    table, unreadable = _with_unreadable_as_null(batch, names)
    if transform:
        table, unreadable = _with_derived(transform, table, unreadable, place)
    found, by_position = checker.check(table, place, unreadable)
    reasons = {int(numbers[position]): texts for position, texts in by_position.items()}
    for bad in batch.bad_rows:
        subject = "The row" if bad.column is None else f"Feature {bad.column!r}"
        reasons.setdefault(bad.row, []).append(f"{subject} {bad.problem}: {bad.found}")
    found.rows, found.rejected = len(batch.table) + len({bad.row for bad in batch.bad_rows}), len(reasons)
    for fault in found.faults:
        # A run's advice would be to change the schema or the spec, which is too late for a trained model.
        derived = checker.contract.feature(fault.column).derived if fault.column else None
        fault.fix = f"correct {listed(derived.sources)}, which it is computed from" if derived else "correct the cell"
    if rejected_fragment is not None:
        write_fragment(rejected_fragment, _rejected_rows(batch, names, reasons))
    if not len(numbers):
        return _Tally(found, batch.faults)
    reservoir = Reservoir.of(table, unreadable, seed=zlib.crc32(repr(batch.place(int(numbers[0]))).encode()))
    return _Tally(found, batch.faults, reservoir, Accumulator.of(table, checker.features) if with_statistics else None)


def _with_unreadable_as_null(batch: Converted, names: Sequence[str]) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Give every row, with null for each cell that could not be parsed, and the masks of those cells."""
    bad_rows: dict[str | None, list[int]] = defaultdict(list)
    for bad in batch.bad_rows:
        bad_rows[bad.column].append(bad.row)
    columns, unreadable = {}, {}
    for name in names:
        cells = columns[name] = arrow.whole(batch.with_bad_rows[name])
        if name in bad_rows or name in batch.absent:
            unreadable[name] = np.isin(batch.all_rows, bad_rows[name]) | (name in batch.absent)
            columns[name] = cells.take(pa.array(np.arange(len(cells)), mask=unreadable[name]))
    return pa.table(columns), unreadable


def _with_derived(
    transform: "Transform", table: pa.Table, unreadable: dict[str, np.ndarray], place: Callable[[int], Place]
) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Add the derived columns. In a row that the transform cannot be given whole, they count as unreadable."""
    masks = [unreadable[feature.name] for feature in transform.reads if feature.name in unreadable]
    is_unreadable = np.any([np.zeros(len(table), bool), *masks], axis=0)
    readable = np.flatnonzero(~is_unreadable)
    derived = transform.added_to(table.take(readable) if masks else table, lambda row: place(readable[row]))
    positions = pa.array(np.cumsum(~is_unreadable) - 1, mask=is_unreadable)
    for feature in transform.derives:
        table = table.append_column(feature.name, derived[feature.name].take(positions))
    return table, unreadable | {feature.name: is_unreadable for feature in transform.derives if masks}


def _rejected_rows(batch: Converted, names: Sequence[str], reasons: Mapping[int, list[str]]) -> Iterator[RejectedRow]:
    """A row that could not be parsed keeps the text of its file."""
    unparsed = {bad.row: bad.values for bad in batch.bad_rows}
    positions = np.searchsorted(batch.rows, sorted(reasons.keys() - unparsed.keys()))
    parsed = cells_as_text(batch.table, names, positions.tolist())
    for number in sorted(reasons):
        cells = [unparsed[number].get(name) for name in names] if number in unparsed else next(parsed)
        place = batch.place(number)
        yield RejectedRow(NEW_SPLIT, place.file, place.row, reasons[number], cells)


def _missing_columns(dataset: Dataset, contract: Contract) -> Iterator[Anomaly]:
    """Report each input that a file lacks, with the column that it may have been renamed to."""
    trained = [feature.name for feature in contract.raw_features]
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
            severity="error",
            summary=f"Feature {name!r} is missing from {lacking[0].first_name}{others}.",
            found=f"columns that training did not have: {listed(new)}" if new else "",
            fix=fix,
        )
