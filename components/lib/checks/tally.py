"""One pass over new rows: each batch is checked and counted as it is read, and nothing of it is kept."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.faults import Fault, Place, merge_faults
from shapeline.components.lib.reading.types.convert import Converted
from shapeline.components.lib.schema.generators import Accumulators, accumulate, load_generators, merge_accumulators
from shapeline.components.lib.schema.statistics import by_name

from .counts import Bins, Counts, bins_for, count_column
from .expectations import Constraints
from .reference import Reference
from .rejected_csv import cells_of, write_lines
from .row_checks import Column, check_column

_ROWS_AT_ONCE = 1000


@dataclass
class Tally:
    """What some rows showed. It can be pickled."""

    rows: int = 0
    rejected: int = 0
    unreadable: list[Fault] = field(default_factory=list)
    violations: list[Fault] = field(default_factory=list)
    """Of cells that could be read, and are infinite or break a curated schema."""
    counts: dict[str, Counts] = field(default_factory=dict)
    accumulators: Accumulators | None = None

    def add(self, other: Self, features: Sequence[Feature]) -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.unreadable = merge_faults([*self.unreadable, *other.unreadable])
        self.violations = merge_faults([*self.violations, *other.violations])
        for name, counts in other.counts.items():
            self.counts.setdefault(name, Counts()).add(counts)
        if self.accumulators and other.accumulators:
            self.accumulators = merge_accumulators([self.accumulators, other.accumulators], features)
        else:
            self.accumulators = self.accumulators or other.accumulators


@dataclass(frozen=True)
class Checker:
    """As much of a Reference as a batch needs. It travels to Beam's workers."""

    features: list[Feature]
    contract: Contract
    constraints: Mapping[str, Constraints]
    bins: Mapping[str, Bins | None]
    with_tfdv: bool
    """Whether to compute TFDV's statistics too."""

    @classmethod
    def of(cls, reference: Reference, with_tfdv: bool) -> Self:
        card, trained = reference.card, by_name(reference.train) if reference.train else {}
        bins = {each.name: bins_for(each, trained[each.name]) for each in card.contract.inputs if each.name in trained}
        if with_tfdv:
            load_generators(card.features_to_read)
        return cls(card.features_to_read, card.contract, reference.expectations.row_constraints(), bins, with_tfdv)

    def check(self, batch: Converted, absent: Collection[str] = (), rejected: IO[bytes] | None = None) -> Tally:
        """Check all but the `absent` columns, and write the lines of rejected.csv to a stream if there is one."""
        unfit: dict[str | None, list[int]] = defaultdict(list)
        for bad in batch.bad_rows:
            unfit[bad.column].append(bad.row)
        tally = Tally(rows=batch.table.num_rows + len({bad.row for bad in batch.bad_rows}), unreadable=batch.faults)
        reasons: dict[int, list[str]] = defaultdict(list)
        readable = {}
        for feature in self.features:
            name, rows = feature.name, batch.uncut_rows
            cells = readable[name] = arrow.whole(batch.uncut[name])
            if name in unfit:
                fits = ~np.isin(rows, unfit[name])
                readable[name] = cells.take(pa.array(np.arange(len(cells)), mask=~fits))
                cells, rows = cells.filter(pa.array(fits)), rows[fits]
            if len(cells) and name not in absent:
                column = Column(feature, cells)
                tally.counts[name] = count_column(column, self.bins.get(name))
                tally.violations += self._violations(column, batch, rows, reasons)
        tally.rejected = len({*reasons, *(bad.row for bad in batch.bad_rows)})
        if self.with_tfdv and len(batch.uncut_rows):
            tally.accumulators = accumulate(pa.table(readable), self.features)
        if rejected is not None and tally.rejected:
            write_lines(rejected, self._rejected_lines(batch, reasons))
        return tally

    def _violations(
        self, column: Column, batch: Converted, rows: np.ndarray, reasons: dict[int, list[str]]
    ) -> Iterator[Fault]:
        name = column.feature.name

        def place(position: int) -> Place:
            return batch.place(int(rows[position]))

        for violation in check_column(column, self.contract, self.constraints.get(name, Constraints()), enforce=True):
            for row in rows[violation.rows].tolist():
                reasons[row].append(violation.reason(name))
            # A run's advice would be to change the schema or the spec, which a trained model is past.
            yield replace(violation, fix="mend the cell").as_fault(name, place)

    def _rejected_lines(self, batch: Converted, reasons: dict[int, list[str]]) -> Iterator[list[object]]:
        """Give a row that could not be read as it was written, and any other as it was read."""
        names = [feature.name for feature in self.features]
        written = {bad.row: bad.values for bad in batch.bad_rows}
        for bad in batch.bad_rows:
            subject = "The row" if bad.column is None else f"Feature {bad.column!r}"
            reasons[bad.row].append(f"{subject} {bad.problem}: {bad.found}")
        ordered = sorted(reasons)
        for start in range(0, len(ordered), _ROWS_AT_ONCE):
            chosen = ordered[start : start + _ROWS_AT_ONCE]
            positions = np.searchsorted(batch.rows, [row for row in chosen if row not in written])
            block = batch.table.take(pa.array(positions))
            as_read = zip(*(cells_of(block[name]) for name in names), strict=True)
            for row in chosen:
                cells = [written[row].get(name) for name in names] if row in written else next(as_read)
                place = batch.place(row)
                yield [NEW_SPLIT, place.file, place.row, "; ".join(reasons[row]), *cells]
