"""The first and the last day of each date column."""

from collections.abc import Iterable

import pyarrow as pa

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract

from .descriptors import as_seconds, format_value, value_type

DateRange = tuple[float, float]
"""In seconds since 1970."""


def date_columns(contract: Contract) -> list[str]:
    """Name the dates that a report may show: those that the model reads, and the one that splits the rows."""
    shown = (each for each in contract.features if each.kind != "ignore" or each.name == contract.split_time)
    return [each.name for each in shown if value_type(each) == "dates" and not each.shape]


def date_ranges(rows: pa.Table, contract: Contract) -> dict[str, DateRange]:
    ranges = {}
    for name in date_columns(contract):
        if name in rows.column_names and rows[name].null_count < rows.num_rows:
            # ISO 8601 text sorts as its dates do.
            first, last = as_seconds(arrow.min_max(rows[name])).tolist()
            ranges[name] = first, last
    return ranges


def first_and_last_day(ranges: Iterable[DateRange]) -> tuple[str, str]:
    firsts, lasts = zip(*ranges, strict=True)
    return format_value(min(firsts), "dates"), format_value(max(lasts), "dates")
