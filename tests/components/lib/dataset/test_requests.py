"""Rows that are dicts are each read as if alone, in one call or among the requests of others."""

import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shapeline.components.lib.core.contract import ColumnReading, Feature, Reading
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset.for_model import ModelReader
from tests.fixtures.reading import card_of

FEATURES = [
    Feature(name="temp", dtype="float64", has_missing=True),
    Feature(name="wind", dtype="float64", has_missing=True),
    Feature(name="code", dtype="string", kind="category", has_missing=True),
    Feature(name="day", dtype="string", kind="datetime", has_missing=True),
    Feature(name="open", dtype="bool", has_missing=True),
    Feature(name="note", dtype="string", kind="text", has_missing=True),
]
ROW = {"temp": 1.5, "wind": 2, "code": "007", "day": "2021-03-04", "open": True, "note": "fine"}
POINT = Reading(columns={"temp": ColumnReading(decimal=".")})
READER = ModelReader(card_of(FEATURES, POINT, spellings={"code": ("007", "True")}))
WITHOUT_TEMP = {key: value for key, value in ROW.items() if key != "temp"}


def reader_of(*features, **more):
    return ModelReader(card_of(features, **more))


def faults(parsed):
    return [[(bad.row, bad.column, bad.reason) for bad in own] for own in parsed.bad_rows]


@pytest.mark.parametrize("before", [[], [ROW, ROW]])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "lacks 'temp', 'wind'"),
        (WITHOUT_TEMP, "lacks 'temp' at"),
        (WITHOUT_TEMP | {"tmp": 1.5}, "did you mean 'tmp'"),
        (ROW | {"temp": {"a": 1}}, "'temp' has the wrong shape"),
        (ROW | {"code": {}}, "'code' has the wrong shape"),
        (ROW | {"code": ["a", "b"]}, "'code' has the wrong shape"),
        (ROW | {"note": [{"a": 1}]}, "'note' has the wrong shape"),
    ],
)
def test_a_row_that_lacks_a_key_or_holds_an_object_is_refused_whatever_is_beside_it(before, row, message):
    with pytest.raises(DataError, match=message) as raised:
        READER.table([*before, row])
    assert f"row {len(before) + 1}" in str(raised.value)


def test_series_whose_rows_are_in_different_orders_are_refused():
    frame = pd.DataFrame([ROW, ROW | {"temp": 9.0}], index=[7, 3])
    assert READER.table(frame.to_dict("series"))["temp"].to_pylist() == [1.5, 9]
    with pytest.raises(DataError, match="'temp' and 'wind' have different indexes"):
        READER.table(frame.to_dict("series") | {"temp": frame["temp"].sort_index()})


def test_a_frame_of_empty_rows_is_refused_too():
    with pytest.raises(DataError, match=r"(?s)no columns.*'temp', 'wind'"):
        READER.table(pd.DataFrame([{}]))


@pytest.mark.parametrize("form", [pd.DataFrame, lambda rows: pd.DataFrame(rows).to_dict("list")])
def test_an_object_among_the_numbers_of_a_column_is_refused(form):
    with pytest.raises(DataError, match="an object at the data, row 2"):
        READER.table(form([ROW, ROW | {"temp": {"a": 1}}]))


def test_an_object_for_a_number_is_a_bad_row_in_a_file_too(save):
    rows = [ROW, ROW | {"temp": {"a": {"b": 1}}}, ROW | {"temp.max": 9}, WITHOUT_TEMP]
    [batch] = READER.open(save("".join(json.dumps(row) + "\n" for row in rows), "new.jsonl")).batches()
    assert [(bad.row, bad.column, bad.found) for bad in batch.bad_rows] == [(2, "temp", "an object")]
    assert batch.table["temp"].to_pylist() == [1.5, 1.5, None]


def test_a_feature_whose_name_starts_with_anothers_is_needed_as_well():
    reader = reader_of(*(Feature(name=name, dtype="float64", has_missing=True) for name in ("x", "x.1")))
    parsed = reader.parse_requests([[{"x": 1}], [{"x": None}], [{"x": {"a": 1}, "x.1": 2}], [{"x": 1, "x.1": 2}]])
    assert faults(parsed) == [[(0, "x.1", "absent_key")]] * 2 + [[(0, "x", "unparsable_shape")], []]
    assert reader.table({"x": [1, {"1": 2}]}).to_pydict() == {"x": [1, None], "x.1": [None, 2]}


def test_none_is_a_missing_value_and_each_row_may_spell_its_keys_in_its_own_case():
    rows = [ROW | {"temp": None}, WITHOUT_TEMP | {"TEMP": 3, "other": {"any": ["thing", 1]}}, ROW]
    assert READER.table(rows)["temp"].to_pylist() == [None, 3, 1.5]


def test_the_fields_of_an_object_come_nested_or_flat_and_may_not_be_left_out():
    city = Feature(name="home.city", dtype="string", kind="category", has_missing=True)
    reader = reader_of(city, Feature(name="items.sku", dtype="string", kind="category", shape=(None,)))
    rows = [
        {"home": {"city": "Oslo"}, "items": [{"sku": "a"}, {"count": 2}]},
        {"home.city": "Rome", "items": []},
        {"home": None, "items": None},
    ]
    assert reader.table(rows).to_pydict() == {"home.city": ["Oslo", "Rome", None], "items.sku": [["a", ""], [], None]}
    for wrong in ({"home": {"town": "Oslo"}}, {"home": "Oslo"}, {"items": [{"id": "a"}]}):
        with pytest.raises(DataError, match="is absent in 1 of 2 rows"):
            reader.table([rows[0], rows[0] | wrong])


def test_a_spark_vector_beside_a_list_is_a_vector():
    rows = [{"v": {"type": 0, "size": 2, "indices": [1], "values": [0.5]}}, {"v": [1, 2]}]
    reader = reader_of(Feature(name="v", dtype="float32", shape=(2,)))
    assert reader.table(rows)["v"].to_pylist() == [[0, 0.5], [1, 2]]
    assert faults(reader.parse_requests([[{"v": {"a": 1}}]])) == [[(0, "v", "unparsable_shape")]]


def test_a_bad_request_is_named_by_row_and_field_and_its_neighbours_are_read():
    requests = [
        [ROW | {"temp": "1.234"}],
        [ROW | {"temp": "1,5"}, ROW | {"temp": True}],
        [ROW, ROW | {"wind": "strong"}, {}],
        [],
        [ROW, ROW | {"day": "03/04/2024"}],
        [ROW | {"temp": "1,5"}, ROW | {"temp": "1.234"}],
        [ROW | {"day": "25/12/2024"}],
    ]
    parsed = READER.parse_requests(requests)
    assert faults(parsed) == [
        [],
        [],
        [(1, "wind", "not_a_number"), (2, "temp", "absent_key")],
        [],
        [(1, "day", "ambiguous")],
        [(1, "temp", "ambiguous")],
        [],
    ]
    assert parsed.table["temp"].to_pylist() == [1.234, 1.5, 1, 1.5]
    assert parsed.table["day"][3].as_py() == "2024-12-25"
    assert READER.parse_requests([]).table.schema == parsed.table.schema


def test_a_row_past_a_limit_fails_its_own_request_alone():
    deep = [1.0]
    for _ in range(20):
        deep = [deep]
    good, reader = {"v": [1.0]}, reader_of(Feature(name="v", dtype="float32", shape=(None,)))
    parsed = reader.parse_requests([[good], [good, good, {"v": deep}, good]])
    assert (faults(parsed), parsed.table.num_rows) == ([[], [(2, None, "unreadable")]], 1)


def test_a_request_never_names_a_file(tmp_path):
    content, file = io.BytesIO(), tmp_path / "a.png"
    Image.new("RGB", (2, 2)).save(content, "PNG")
    file.write_bytes(content.getvalue())
    reader = reader_of(Feature(name="photo", dtype="uint8", shape=(2, 2, 3), kind="image", encoded_image=True))
    parsed = reader.parse_requests([[{"photo": cell}] for cell in (str(file), bytes(file), content.getvalue(), None)])
    assert faults(parsed) == [[(0, "photo", "not_an_image")]] * 2 + [[], []]
    assert parsed.table["photo"].to_pylist() == [content.getvalue(), None]
    assert reader.table([{"photo": str(file)}])["photo"].to_pylist() == [content.getvalue()]


def test_a_model_in_version_1_takes_no_format_from_another_request():
    reader = reader_of(Feature(name="n", dtype="float64"), format_version=1)
    assert reader.parse_requests([[{"n": "4.500"}], [{"n": "1,5"}]]).table["n"].to_pylist() == [4.5, 1.5]


CELLS = [
    None,
    True,
    False,
    0,
    1,
    7,
    1.0,
    2.5,
    2**60 + 1,
    float("nan"),
    "007",
    "yes",
    "NA",
    "2.5",
    "2021-03-04",
    [7],
    [],
]
ROWS = st.lists(st.fixed_dictionaries({"x": st.sampled_from(CELLS), "y": st.sampled_from(CELLS)}), max_size=5)


@pytest.mark.parametrize("feature", [*FEATURES[1:], Feature(name="n", dtype="int64")], ids=lambda each: each.name)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(rows=ROWS)
def test_a_row_among_others_is_read_or_refused_as_it_is_alone(feature, rows):
    pair = [feature.model_copy(update={"name": name}) for name in "xy"]
    reader = reader_of(*pair, spellings=dict.fromkeys("xy", ("007", "True")))
    alone = [reader.parse_requests([[row]]) for row in rows]
    expected = [row for each in alone for row in each.table.to_pylist()]
    together = reader.parse_requests([[row] for row in rows])
    assert (together.table.to_pylist(), faults(together)) == (expected, [faults(each)[0] for each in alone])
    assert [row for batch in reader.open(rows).batches() for row in batch.table.to_pylist()] == expected
