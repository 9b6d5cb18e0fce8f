"""Parsing dates from text into ISO 8601, with the day or the month first."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import DIGIT, Cells

DATE_ORDERS = ("day_first", "month_first")
NANOSECONDS_PER = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
ISO = r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?(?:Z|[-+][01]\d(?::?[0-5]\d)?)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?([0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?([0-9]{1,4})"
_TIME = r"(?:(?:T|,? +)([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})([.,][0-9]{1,9})?)?[ \x{202f}]?([ap]m)?"
_ZONE = r" ?(z|utc|gmt|[-+][01][0-9]:?[0-5][0-9])?)?"
WRITTEN = (_WEEKDAY + _DAY + _TIME + _ZONE).replace(r"\x{202f}", "\u202f")
_WRITTEN_DATE = re.compile(WRITTEN, re.IGNORECASE)


@dataclass
class ParsedDates:
    is_iso: np.ndarray
    by_order: dict[str, dict[int, str]]
    """For each order of day and month: the ISO form of the other cells that are dates, by index."""

    def is_date(self, order: str) -> np.ndarray:
        found = self.is_iso.copy()
        found[list(self.by_order[order])] = True
        return found

    def preferring(self, order: str) -> "ParsedDates":
        """Use one order, and the other for the cells that fail with it."""
        other = DATE_ORDERS[1 - DATE_ORDERS.index(order)]
        return ParsedDates(self.is_iso, {order: self.by_order[other] | self.by_order[order]})


def parse_dates(cells: Cells, among: np.ndarray) -> ParsedDates:
    parsed = ParsedDates(np.zeros(len(cells), bool), {order: {} for order in DATE_ORDERS})
    among = among & (cells.classes & DIGIT > 0) & (cells.lengths >= 6) & (cells.lengths < 64)
    if len(iso := cells.matching(ISO, among)):
        days = pc.utf8_slice_codeunits(cells.text.take(iso), 0, 10).dictionary_encode()
        exists = np.array([_iso_day(*day.split("-")) is not None for day in days.dictionary.to_pylist()])
        parsed.is_iso[iso] = exists[days.indices.to_numpy()]
    others = cells.matching(f"(?i){WRITTEN}", among & ~parsed.is_iso)
    for index, text in zip(others.tolist(), cells.strings(others), strict=True):
        if (match := _WRITTEN_DATE.fullmatch(text)) and (time := _iso_time(*match.groups("")[4:])) is not None:
            for order, day in zip(DATE_ORDERS, _iso_days(*match.groups("")[:4]), strict=True):
                if day:
                    parsed.by_order[order][index] = day + time
    return parsed


def _iso_days(first: str, separator: str, second: str, last: str) -> tuple[str | None, str | None]:
    """Parse a day as day-first and as month-first. An unambiguous form gives the same twice."""
    has_name = first.isalpha() or second.isalpha()
    if not has_name and separator == " ":
        day = None
    elif first.isdigit() and len(first) == 4:
        day = _iso_day(first, second, last)
    elif not (len(last) == 4 or (len(last) == 2 and (has_name or separator == "/"))):
        day = None
    elif first.isalpha():
        day = _iso_day(last, first, second)
    elif has_name or separator == ".":
        day = _iso_day(last, second, first)
    else:
        return _iso_day(last, second, first), _iso_day(last, first, second)
    return day, day


def _iso_day(year: str, month: str, day: str) -> str | None:
    try:
        # Two-digit years turn at 1969, as in POSIX.
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        return datetime.date(century + int(year), MONTH_NUMBERS.get(month.lower()) or int(month), int(day)).isoformat()
    except ValueError:
        return None


def _iso_time(hour: str, minute: str, second: str, fraction: str, half: str, zone: str) -> str | None:
    if not hour:
        return ""
    if int(hour) > (12 if half else 23) or int(minute) > 59 or int(second or 0) > 59:
        return None
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"T{hours:02}:{minute}:{second or '00'}{fraction.replace(',', '.')}{'Z' if zone.isalpha() else zone}"


def nanoseconds(iso: str) -> int:
    """Count from 1970 in UTC, which is assumed where no zone is written."""
    moment = datetime.datetime.fromisoformat(iso)
    since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - datetime.datetime.fromtimestamp(0, datetime.UTC)
    finer = re.search(r"\.\d{6}(\d+)", iso) if len(iso) > 26 else None
    return since // datetime.timedelta(microseconds=1) * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0)


def fits_nanoseconds(times: pa.Array) -> bool:
    """Whether timestamps fit in 64 bits of nanoseconds, which reach from 1677 to 2262."""
    extremes = pc.min_max(times.view(pa.int64())).as_py()
    return all(abs(count or 0) * NANOSECONDS_PER[times.type.unit] < 2**63 for count in extremes.values())


def as_times(column: pa.ChunkedArray) -> np.ndarray:
    """Give float64 values that sort as dates or numbers do; NaN where one is missing."""
    values = column.combine_chunks()
    if values.type == pa.string():
        dates = values.dictionary_encode()
        times = pa.array([float(nanoseconds(text)) for text in dates.dictionary.to_pylist()], pa.float64())
        values = times.take(dates.indices)
    elif pa.types.is_timestamp(values.type):
        values = values.view(pa.int64())
    return pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
