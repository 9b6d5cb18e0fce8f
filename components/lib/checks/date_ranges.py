"""The first and the last day of each column of dates."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.core.contract import Contract

from .sample import Sample
from .signals import as_seconds, what_it_holds
from .wording import shown_time

Span = tuple[float, float]
"""In seconds since 1970."""


def date_columns(contract: Contract) -> list[str]:
    """Name the dates that a report may show: those that the model reads, and the one that splits the rows."""
    shown = (each for each in contract.features if each.kind != "ignore" or each.name == contract.split_time)
    return [each.name for each in shown if what_it_holds(each) == "dates" and not each.shape]


def date_spans(rows: pa.Table, names: Iterable[str]) -> dict[str, Span]:
    columns = {name: rows[name] for name in names if rows[name].null_count < rows.num_rows}
    spans = {}
    for name, column in columns.items():
        # ISO 8601 text sorts as its dates do.
        sortable = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        ends = pa.array(pc.min_max(sortable).as_py().values(), sortable.type).cast(column.type)
        first, last = as_seconds(ends).tolist()
        spans[name] = first, last
    return spans


def as_days(spans: Iterable[Span]) -> tuple[str, str]:
    firsts, lasts = zip(*spans, strict=True)
    return shown_time(min(firsts), "dates"), shown_time(max(lasts), "dates")


def date_ranges_of_new_rows(
    sample: Sample, contract: Contract, history: History
) -> dict[str, dict[str, tuple[str, str]]]:
    ranges = {}
    names = [name for name in date_columns(contract) if name in sample.table.column_names]
    for name, span in date_spans(sample.table, names).items():
        trained = history.features[name].signals["value"].numbers if name in history.features else None
        earlier = {"train": as_days([(trained.low, trained.high)])} if trained else {}
        ranges[name] = earlier | {NEW_SPLIT: as_days([span])}
    return ranges
