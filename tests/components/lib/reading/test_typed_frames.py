"""The short way in gives exactly what the long one does, or declines."""

import numpy as np
import pandas as pd
import pytest

from shapeline.components.lib.artifacts.model_card import DeviceReport, ModelCard
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import ColumnReading, Contract, Feature, Reading
from shapeline.components.lib.reading.for_model import open_for_model, table_for_model
from shapeline.components.lib.reading.typed_frames import TypedFrames

FEATURES = [
    Feature(name="x", dtype="float32"),
    Feature(name="x", dtype="int64"),
    Feature(name="x", dtype="bool"),
    Feature(name="x", dtype="int8", kind="category"),
    Feature(name="x", dtype="float32", kind="category"),
    Feature(name="x", dtype="bool", kind="category"),
    Feature(name="x", dtype="int64", kind="category", has_long_integers=True),
    Feature(name="x", dtype="string", kind="category"),
    Feature(name="x", dtype="string", kind="text"),
    Feature(name="x", dtype="string", kind="datetime"),
    Feature(name="x", dtype="datetime64[ns]", kind="datetime"),
    Feature(name="x", dtype="datetime64[s]", kind="datetime"),
    Feature(name="x", dtype="bytes", kind="category"),
]
COLUMNS = [
    pd.Series([1.5, np.nan, -np.inf, -99.0]),
    pd.Series([1.0, np.nan, 0.0], dtype="float32"),
    pd.Series([1.0, np.nan], dtype="float16"),
    pd.Series([1e300, 2.0]),
    pd.Series([np.nan]),
    pd.Series([None]),
    pd.Series([0, 1]),
    pd.Series([300, -99, 2**62 + 1]),
    pd.Series([2**63 + 5], dtype="uint64"),
    pd.Series([1, None], dtype="Int64"),
    pd.Series([0.5, None], dtype="Float64"),
    pd.Series(pd.arrays.FloatingArray(np.array([np.nan, 1.0]), np.array([False, False]))),
    pd.Series([True, False]),
    pd.Series([True, None], dtype="boolean"),
    pd.Series([True, None]),
    pd.Series([1, 2.5, None], dtype=object),
    pd.Series(["a", " b ", "", "NA", "-99", None, np.nan, pd.NA, "é", "[1, 2]"]),
    pd.Series(["1,5", "2021-03-04"]),
    pd.Series(["a", None], dtype="string"),
    pd.Series(["a", None], dtype="string[pyarrow]"),
    pd.Series(["a", "b"], dtype="category"),
    pd.Series(["a", 1]),
    pd.Series(["a", b"b"]),
    pd.Series(["\ud800"], dtype=object),
    pd.Series([["a"], ["b"]]),
    pd.Series([0, 1], dtype="Sparse[int]"),
    pd.Series(pd.to_datetime(["2021-03-04", None], utc=True)),
    pd.Series(pd.to_datetime(["2021-03-04 10:00:00.5", None])),
    pd.Series(pd.to_datetime(["2021-03-04"])),
    pd.Series(["2021-03-04", "2021-03-04T10:20:30+02:00", "2021-03-04 10:20", None]),
    pd.Series(["2021-02-30"]),
    pd.Series(["03/04/2021"]),
    pd.Series(["007", None]),
    pd.Series(["7"]),
    pd.Series([2**70], dtype=object),
    pd.Series([np.float32(0.1), np.nan], dtype=object),
    pd.Series([True, 2], dtype=object),
    pd.Series([2**62 + 1, None], dtype=object),
]


def card_of(*features, markers=None, **fields):
    column = ColumnReading(missing=markers, missing_numbers=(-99,) if markers else ())
    contract = Contract(features=features, reading=Reading(columns={"x": column}))
    devices = DeviceReport(devices=[], memory="", mixed_precision=False)
    return ModelCard(
        contract=contract, inputs=[], members=[], bias=[], target_mean=[], trace=[], devices=devices, **fields
    )


@pytest.mark.parametrize(("markers", "spellings"), [(None, ()), (("-99",), ()), (None, ("007",))])
@pytest.mark.parametrize("feature", FEATURES, ids=lambda each: f"{each.kind}-{each.dtype}")
def test_what_it_reads_is_what_the_long_way_reads_with_nothing_to_say(feature, markers, spellings):
    card = card_of(feature, markers=markers, spellings={"x": spellings})
    for column in COLUMNS:
        frame, cells = pd.DataFrame({"other": object(), "x": column}), column.tolist()
        for data in (frame, {"x": cells}, [{"x": cell, "other": object()} for cell in cells]):
            if (table := TypedFrames(card).table(data)) is not None:
                opened = open_for_model(card, data)
                assert table.equals(table_for_model(card, data)), data
                assert not opened.notes and not opened.warnings


def test_numbers_and_strings_take_the_short_way():
    card = card_of(Feature(name="x", dtype="int64"), Feature(name="c", dtype="string", kind="category"))
    table = TypedFrames(card).table(pd.DataFrame({"c": ["a", "NA", None], "x": [1, 2.5, None]}))
    assert table.to_pydict() == {"x": [1, 2.5, None], "c": ["a", None, None]}


def test_dates_known_codes_and_records_take_the_short_way():
    day, code = Feature(name="x", dtype="string", kind="datetime"), Feature(name="c", dtype="string", kind="category")
    frames = TypedFrames(card_of(day, code, Feature(name="n", dtype="float32"), spellings={"c": ("007",)}))
    row = {"x": "2021-03-04", "c": "007", "n": 1.5}
    for data in ([row], pd.DataFrame([row]), {name: [cell] for name, cell in row.items()}):
        assert frames.table(data).to_pylist() == [row]
    assert frames.table([row, {"x": "2021-03-04"}]) is None
    assert frames.table({"x": ["2021-03-04"], "c": ["007"], "n": [1.5, 2.5]}) is None


def test_what_must_be_reported_is_declined(monkeypatch):
    category = Feature(name="x", dtype="string", kind="category")
    frames = TypedFrames(card_of(category))
    assert frames.table(pd.DataFrame({"X": ["a"]})) is None
    assert frames.table(pd.DataFrame([["a", "b"]], columns=["x", "x"])) is None
    assert TypedFrames(card_of(category, spellings={"x": ("01",)})).table(pd.DataFrame({"x": ["1"]})) is None
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 100)
    assert frames.table(pd.DataFrame({"x": ["a" * 101]})) is None
