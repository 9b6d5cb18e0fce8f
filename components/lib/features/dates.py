"""Dates in TensorFlow operations, for the SavedModel: from any written format to ISO 8601, then to numbers.

Parsing mirrors the reader's, so that a request may write dates as the training data did.
"""

import itertools
import re

import numpy as np

from shapeline.components.lib.columns.dates import ISO, MONTH_NUMBERS, WRITTEN
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

DATE_PARTS = ("time", "month", "day of month", "weekday", "hour")
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
# The Gregorian calendar repeats every 400 years; these are the first days of the months of one such cycle.
_CYCLE_DAYS = 146_097
_MONTH_STARTS = np.arange("1970-01", "2370-01", dtype="datetime64[M]").astype("datetime64[D]").astype(np.float64)
_WITH_OFFSET = r"^\d{4}-\d\d-\d\d[T ][\d:.]+([-+])(\d\d):?(\d\d)?$"
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0], np.int32)
_DAYS_OF_ANY_YEAR = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_GROUP = re.compile(r"\((?!\?)")


def _days_of_text(text: tf.Tensor) -> tf.Tensor:
    text = tf.strings.strip(text)
    has_date = tf.strings.regex_full_match(text, r"\d{4}-\d\d-\d\d.*")
    has_time = tf.strings.regex_full_match(text, r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
    has_seconds = tf.strings.regex_full_match(text, r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*")

    def field(start: int, width: int, present: tf.Tensor) -> tf.Tensor:
        digits = tf.strings.substr(tf.where(present, text, "0" * 19), start, width)
        return tf.strings.to_number(digits, tf.float64)

    months = (field(0, 4, has_date) - 1970) * 12 + field(5, 2, has_date) - 1
    first = tf.floor(months / 4800) * _CYCLE_DAYS + tf.gather(_MONTH_STARTS, tf.cast(months % 4800, tf.int32))
    minutes = field(11, 2, has_time) * 60 + field(14, 2, has_time) - _minutes_ahead_of_utc(text)
    seconds = (first + field(8, 2, has_date) - 1) * 86_400 + minutes * 60 + field(17, 2, has_seconds)
    return tf.where(has_date, seconds / 86_400, tf.constant(np.nan, tf.float64))


def _minutes_ahead_of_utc(text: tf.Tensor) -> tf.Tensor:
    has_offset = tf.strings.regex_full_match(text, _WITH_OFFSET)
    offsets = tf.where(has_offset, text, "0000-00-00T00:00+00")
    hours, minutes = (
        tf.strings.to_number(tf.strings.regex_replace(offsets, _WITH_OFFSET, part), tf.float64)
        for part in (r"\1\2", r"\1\3.0")
    )
    return hours * 60 + minutes


def date_parts(feature: Feature, raw: tf.Tensor) -> tf.Tensor:
    """Turn raw dates [rows] into float64 [rows, DATE_PARTS] in UTC; time is in days since 1970, and Monday is 0."""
    if feature.is_textual:
        distinct, positions = tf.unique(raw)
        days = tf.gather(_days_of_text(distinct), positions)
    else:
        unit = feature.dtype.partition("[")[2].rstrip("]") or "s"
        days = tf.cast(raw, tf.float64) / _PER_DAY[unit]
    known = tf.math.is_finite(days)
    whole = tf.floor(tf.where(known, days, tf.zeros_like(days)))
    starts = tf.constant(_MONTH_STARTS)
    month = tf.searchsorted(starts, whole % _CYCLE_DAYS, side="right") - 1
    day = whole % _CYCLE_DAYS - tf.gather(starts, month) + 1
    hour = tf.round((days - whole) * 86_400) / 3600
    parts = tf.stack([days, tf.cast(month % 12 + 1, tf.float64), day, (whole + 3) % 7, hour], axis=1)
    return tf.where(known[:, None], parts, tf.constant(np.nan, tf.float64))


def _group(text: tf.Tensor, number: int) -> tf.Tensor:
    # A replacement can name only nine groups, so all others are made non-capturing.
    numbers = itertools.count()
    pattern = _GROUP.sub(lambda _: "(" if next(numbers) == number else "(?:", WRITTEN)
    return tf.strings.regex_replace(text, f"(?i)^{pattern}$", r"\1")


def _number(text: tf.Tensor) -> tf.Tensor:
    """Parse digits, and return 0 for anything else."""
    return tf.strings.to_number(tf.where(tf.strings.regex_full_match(text, r"\d{1,4}"), text, "0"), tf.int32)


def _digits(numbers: tf.Tensor, width: int = 2) -> tf.Tensor:
    return tf.strings.as_string(numbers, width=width, fill="0")


def _iso_day(year_text: tf.Tensor, month_text: tf.Tensor, day_text: tf.Tensor) -> tf.Tensor:
    """Return "" for a day that does not exist."""
    year, day = _number(year_text), _number(day_text)
    year += tf.where(tf.strings.length(year_text) == 4, 0, tf.where(year < 69, 2000, 1900))
    is_named = tf.equal(month_text[:, None], list(MONTH_NUMBERS))
    month = _number(month_text) + tf.reduce_max(tf.where(is_named, list(MONTH_NUMBERS.values()), 0), axis=1)
    is_leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))
    days = tf.gather(_MONTH_DAYS, tf.minimum(month, 13)) + tf.cast(is_leap & (month == 2), tf.int32)
    written = tf.strings.join([_digits(year, 4), _digits(month), _digits(day)], "-")
    return tf.where((year > 0) & (day > 0) & (day <= days), written, "")


def _iso_days(first: tf.Tensor, separator: tf.Tensor, second: tf.Tensor, last: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Parse a date as day-first and as month-first. An unambiguous format gives the same date twice."""
    first_is_name, second_is_name = (tf.strings.regex_full_match(each, "[a-z]+") for each in (first, second))
    has_name, year_length = first_is_name | second_is_name, tf.strings.length(last)
    year_is_first = tf.strings.regex_full_match(first, r"\d{4}")
    has_year = year_is_first | (year_length == 4) | ((year_length == 2) & (has_name | (separator == "/")))
    is_day = has_year & (has_name | (separator != " "))
    day_first, month_first = _iso_day(last, second, first), _iso_day(last, first, second)
    only = tf.where(year_is_first, _iso_day(first, second, last), tf.where(first_is_name, month_first, day_first))
    is_unambiguous = year_is_first | has_name | (separator == ".")
    return tuple(tf.where(is_day, tf.where(is_unambiguous, only, day), "") for day in (day_first, month_first))


def iso_dates(name: str, raw: tf.Tensor, order: str | None) -> tf.Tensor:
    """Rewrite dates in ISO 8601. The call fails on an invalid date, or on an ambiguous one if `order` is None."""
    given, positions = tf.unique(tf.reshape(raw, [-1]))
    # The reader has already rewritten most callers' dates, and parsing them takes hundreds of operations.
    exists = tf.strings.regex_full_match(given, f"[1-9]...-(?:{_DAYS_OF_ANY_YEAR}).*")
    is_done = (given == "") | (exists & tf.strings.regex_full_match(given, ISO))
    dates = tf.cond(tf.reduce_all(is_done), lambda: given, lambda: _rewritten(name, given, order))
    return tf.ensure_shape(tf.reshape(tf.gather(dates, positions), tf.shape(raw)), raw.shape)


def _rewritten(name: str, given: tf.Tensor, order: str | None) -> tf.Tensor:
    is_iso = tf.strings.regex_full_match(given, ISO)
    text = tf.strings.lower(tf.where(is_iso, tf.strings.substr(given, 0, 10), given))
    text = tf.where(tf.strings.regex_full_match(text, f"(?i){WRITTEN}"), text, "")
    day_first, month_first = _iso_days(*(_group(text, number) for number in range(4)))
    usual, other = (month_first, day_first) if order == "month_first" else (day_first, month_first)
    day = tf.where(usual == "", other, usual)

    hour, minute, second = (_number(_group(text, number)) for number in (4, 5, 6))
    half, zone = _group(text, 8), tf.strings.regex_replace(_group(text, 9), "[a-z]+", "Z")
    is_date = (day != "") & (hour <= tf.where(half == "", 23, 12)) & (minute < 60) & (second < 60)
    if order is None:
        is_date &= (other == "") | (other == day)
    hour = tf.where(half == "", hour, hour % 12 + tf.where(half == "pm", 12, 0))
    written = day + "T" + tf.strings.join([_digits(hour), _digits(minute), _digits(second)], ":") + zone

    invalid = tf.boolean_mask(given, ~is_date & (given != ""))
    message = f"Feature {name} takes dates that read in one way, such as 2021-03-04, or an empty string. Found:"
    with tf.control_dependencies([tf.Assert(tf.size(invalid) == 0, [message, invalid])]):
        return tf.where(is_iso | (given == ""), given, written)
