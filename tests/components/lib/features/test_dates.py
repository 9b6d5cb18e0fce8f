import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeline.components.lib.columns.cells import Cells
from shapeline.components.lib.columns.dates import DATE_ORDERS, nanoseconds, parse_dates
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.dates import date_parts, iso_dates

pytestmark = pytest.mark.slow

DAYS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d-%m-%y", "%d.%m.%Y", "%Y/%m/%d", "%a, %d %b %Y", "%B %d, %Y", "%d %m %Y"]
TIMES = ["", " %H:%M", "T%H:%M:%S.%f", " %I:%M %p", " %H:%M %p", "T%H:%M:%S+05:30", " %H:%M:%S -0330", " %H:%M GMT"]
MOMENTS = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1))


def served_seconds(text, order):
    try:
        dates = iso_dates("d", tf.constant([text]), order)
    except tf.errors.InvalidArgumentError:
        return None
    return round(float(date_parts(Feature(name="d", dtype="string"), dates)[0, 0]) * 86_400)


@settings(max_examples=150)
@given(MOMENTS, st.sampled_from(DAYS), st.sampled_from(TIMES), st.sampled_from(DATE_ORDERS))
def test_a_request_reads_a_date_as_a_file_does(moment, day, time, order):
    text = moment.strftime(day + time)
    dates = parse_dates(Cells(pa.array([text]), ()), np.ones(1, bool)).preferring(order)
    expected = nanoseconds(dates.by_order[order].get(0, text)) // 10**9 if dates.is_date(order)[0] else None
    assert served_seconds(text, order) == expected


@pytest.mark.parametrize(
    "text",
    [
        "03/04/2021",
        "2021-02-29",
        "2021-04-31",
        "2021-13-01",
        "2021-03-04T25:00",
        "31/04/2021",
        "1 foo 2021",
        "20210304",
    ],
)
def test_what_is_not_one_date_fails(text):
    assert served_seconds(text, None) is None


def test_an_offset_in_whole_hours_counts():
    assert served_seconds("1970-01-01T09:00-02", None) == 11 * 3600
