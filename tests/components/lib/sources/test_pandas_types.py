"""A frame gives a model the values that it learnt from, whichever of pandas' types its columns have."""

import datetime
import decimal
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.dataset.for_model import open_for_model
from tests.fixtures.reading import card_of

DAYS = ["2021-01-31", "2021-07-04", None]
MOMENTS = pd.to_datetime(["2021-01-31 23:30:00.25", "2021-07-04 12:00:00.5", None])
COLUMNS = {
    "month": pd.PeriodIndex(DAYS, freq="M"),
    "day": pd.PeriodIndex(DAYS, freq="D"),
    "interval": pd.arrays.IntervalArray.from_tuples([(0, 1.5), (1.5, 4), None]),
    "stay": pd.arrays.IntervalArray.from_arrays(MOMENTS, MOMENTS + pd.Timedelta(days=2)),
    "category": pd.Categorical(["007", "b", None]),
    "category of numbers": pd.Categorical([10, 20, None]),
    "category of times": pd.Categorical(MOMENTS),
    "nullable integer": pd.array([2**40 + 1, 2, None], "Int64"),
    "nullable byte": pd.array([255, 2, None], "UInt8"),
    "nullable float": pd.array([0.1, 2, None], "Float32"),
    "nullable boolean": pd.array([True, False, None], "boolean"),
    "string": pd.array(["007", "b", None], "string"),
    "timedelta": pd.to_timedelta(["1.5s", "2 days", None]),
    "zoned": MOMENTS.tz_localize("America/New_York"),
    "date": [datetime.date(2021, 1, 31), datetime.date(1500, 7, 4), None],
    "time": [datetime.time(23, 30), datetime.time(0, 0, 1, 500), None],
    "decimal": [decimal.Decimal("1.250"), decimal.Decimal("20"), None],
    "whole decimal": [decimal.Decimal("1"), decimal.Decimal("20"), None],
    "arrow string": pd.array(["007", "b", None], "string[pyarrow]"),
    "arrow integer": pd.arrays.ArrowExtensionArray(pa.array([1, 2, None], pa.int16())),
    "arrow date": pd.arrays.ArrowExtensionArray(pa.array([1, 2, None], pa.date32())),
    "arrow zoned": pd.arrays.ArrowExtensionArray(pa.array([1, 2, None], pa.timestamp("ms", "Asia/Tokyo"))),
    "arrow decimal": pd.arrays.ArrowExtensionArray(pa.array([decimal.Decimal("1.50"), decimal.Decimal(2), None])),
}
NOT_IN_PARQUET = {
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2**100), None],
    "bins": pd.cut([1, 7, float("nan")], [0, 5, 10]),
    "category of months": pd.Categorical(COLUMNS["month"]),
    "sparse": pd.arrays.SparseArray([0.0, 1.5, None], dtype=float),
}


def read_for(ingested, data):
    card = card_of(ingested.index.features, ingested.index.reading)
    table = pa.concat_tables(open_for_model(card, data).tables())
    assert table.to_pydict() == ingested.table("train").select(table.column_names).to_pydict()
    return table


def as_fit_writes(frame, file):
    pq.write_table(to_table(frame)[0], file)


@pytest.mark.parametrize("write", [as_fit_writes, pd.DataFrame.to_parquet])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_frame_its_rows_and_its_parquet_file_are_read_as_in_training(name, write, tmp_path, run_ingest):
    frame = pd.DataFrame({"x": COLUMNS[name], "n": [1, 2, 3]})
    write(frame, tmp_path / "train.parquet")
    frame.to_parquet(tmp_path / "new.parquet")
    ingested = run_ingest(tmp_path / "train.parquet")
    for data in (frame, frame.astype(object), frame.to_dict("records"), str(tmp_path / "new.parquet")):
        assert read_for(ingested, data)[0].null_count == 1


@pytest.mark.parametrize("name", NOT_IN_PARQUET)
def test_a_frame_that_pandas_cannot_write_is_read_as_fit_read_it(name, tmp_path, run_ingest):
    frame = pd.DataFrame({"x": NOT_IN_PARQUET[name], "n": [1, 2, 3]})
    as_fit_writes(frame, tmp_path / "train.parquet")
    ingested = run_ingest(tmp_path / "train.parquet")
    for data in (frame, frame.to_dict("records")):
        assert read_for(ingested, data)[0].null_count == 1


@pytest.mark.parametrize("name", ["month", "day", "interval", "time", "decimal"])
def test_a_frame_is_read_as_its_csv_file_was(name, save, run_ingest):
    frame = pd.DataFrame({"x": COLUMNS[name], "n": [1, 2, 3]})
    assert read_for(run_ingest(save(frame.to_csv(index=False))), frame)[0].null_count == 1
