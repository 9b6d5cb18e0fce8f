"""New rows are read by the conventions that ingest settled on the training data."""

import datetime
import decimal
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.dataset.for_model import ModelReader, open_for_model
from shapeline.components.lib.sources.options import DataOptions
from tests.fixtures.reading import card_of

LONG = 1234567890123456789


def categories(*known):
    return card_of([Feature(name="c", dtype="string", kind="category")], spellings={"c": known})


@pytest.fixture
def trained_on(save, run_ingest):
    def card(content, name="train.csv", **settings):
        index = run_ingest(save(content, name), **settings).index
        return ModelCard.model_validate_json(card_of(index.features, index.reading).model_dump_json())

    return card


def values(card, data, **overrides):
    return pa.concat_tables(open_for_model(card, data, DataOptions(**overrides)).tables()).to_pydict()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


GERMAN = "price;day\n1.234,50;25/12/2021\n7,25;01/02/2021\n"


def test_cells_that_read_in_two_ways_are_read_as_in_training(trained_on, save):
    card, expected = trained_on(GERMAN), {"price": [4500], "day": ["2021-04-03"]}
    row = {"price": "4.500", "day": "03/04/2021"}
    assert values(card, save("price,day\n4.500,03/04/2021\n")) == expected
    assert values(card, save(workbook(list(row), list(row.values())), "new.xlsx")) == expected
    assert values(card, [row]) == expected
    assert values(card, [row], decimal=".", date_order="month_first") == {"price": [4.5], "day": ["2021-03-04"]}


def test_cells_that_read_in_one_way_may_follow_another_convention(trained_on, save):
    found = values(trained_on(GERMAN), save("price,day\n4.5,12/25/2021\n1234.75,2021-03-04\n"))
    assert found == {"price": [4.5, 1234.75], "day": ["2021-12-25", "2021-03-04"]}


@pytest.mark.parametrize(
    ("train", "new", "option"),
    [
        (GERMAN, "price,day\n4.500,\n1.5,\n", "data.decimal"),
        (GERMAN, "price,day\n1,03/04/2021\n1,12/25/2021\n", "data.date_order"),
        ("a;b\n1,5;2,5\n", "a,b\n4.500,2.5\n", "data.decimal"),
        ("a;b\n1;2\n", "a;b\n1,234;2\n", "data.decimal"),
        ("a;b\n1;2\n", "a;b\n1.234;2\n1,5;2\n", "data.decimal"),
        ("n,day\n1,2021-03-04\n", "n,day\n1,03/04/2021\n1,25/12/2021\n", "data.date_order"),
    ],
)
def test_other_rows_never_decide_a_cell_but_can_show_that_the_file_must_say(trained_on, save, train, new, option):
    with pytest.raises(DataError, match=f"--set {option}"):
        open_for_model(trained_on(train), save(new))


def test_a_stored_number_has_no_decimal_mark_to_mistake(trained_on, save):
    card = trained_on("price;n\n1.234,50;1\n")
    sheet = workbook(["price", "n"], [1.234, 1], [1.5, 1], ["4.500", 1])
    assert values(card, save(sheet, "new.xlsx"))["price"] == [1.234, 1.5, 4500]
    assert values(card, {"price": [1.234, 1.5, "4.500"], "n": [1] * 3})["price"] == [1.234, 1.5, 4500]
    assert values(card, save(parquet(price=[decimal.Decimal("4.500")], n=[1]), "new.parquet"))["price"] == [4.5]


def test_a_declared_decimal_comma_leaves_a_sheets_own_numbers_alone_in_training(save, run_ingest):
    sheet = workbook(["price", "n"], [1.234, 1], [1.5, 1], ["4.500", 1])
    assert run_ingest(save(sheet, "d.xlsx"), decimal=",").column("price") == pytest.approx([1.234, 1.5, 4500])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "n,x,c\n-999,-99.90,none\n1,-999.0,a\n"),
        ("d.jsonl", '{"n": -999, "x": -99.9, "c": "none"}\n{"n": 1, "x": -999, "c": "a"}\n'),
        ("d.parquet", parquet(n=[-999, 1], x=np.array([-99.9, -999], np.float32), c=["none", "a"])),
        ("d.xlsx", workbook(["n", "x", "c"], [-999, -99.9, "none"], [1, -999, "a"])),
    ],
    ids=lambda value: value if str(value).startswith("d.") else "",
)
def test_declared_markers_are_missing_in_every_format(trained_on, save, run_ingest, name, content):
    markers, expected = [-999, -99.9, "none"], {"n": [None, 1], "x": [None, None], "c": [None, "a"]}
    assert run_ingest(save(content, name), missing=markers).table("train").select([0, 1, 2]).to_pydict() == expected
    assert values(trained_on("n,x,c\n1,0.5,a\n", missing=markers), save(content, name)) == expected


def test_na_is_a_category_only_where_the_training_data_held_it(trained_on, save):
    card = trained_on(parquet(country=["NA", "DE"], tier=["a", "b"]), "train.parquet")
    expected = {"country": ["NA", None], "tier": [None, None]}
    assert values(card, save("country,tier\nNA,NA\n?,?\n")) == expected
    assert values(card, {"country": ["NA", "?"], "tier": ["NA", "?"]}) == expected


def test_the_options_of_the_run_apply_until_they_are_overridden(trained_on, save):
    card = trained_on("1;x\n2;y\n", columns=["n", "c"])
    assert values(card, save("3;z\n")) == {"n": [3], "c": ["z"]}
    assert values(card, save("c,n\nz,3\n"), columns=None) == {"n": [3], "c": ["z"]}


@pytest.mark.parametrize(
    ("known", "column", "meant"),
    [
        (["007", "010"], pd.Series([7, 10]), ["007", "010"]),
        (["007"], pd.Series([7, np.nan]), ["007", None]),
        (["1.0", "2.50"], pd.Series([1, 2.5], dtype="float32"), ["1.0", "2.50"]),
        (["True", "FALSE"], pd.Series([True, False]), ["True", "FALSE"]),
        (["007", "True"], pd.Series([7, True, "x", np.nan]), ["007", "True", "x", None]),
        (["2021-03-04"], pd.to_datetime(pd.Series(["2021-03-04"])), ["2021-03-04"]),
        ([str(LONG), str(LONG + 1)], pd.Series([LONG + 1, LONG]), [str(LONG + 1), str(LONG)]),
    ],
)
def test_a_retyped_category_is_the_one_that_was_meant(known, column, meant, capsys):
    assert values(categories(*known), column.to_frame("c")) == {"c": meant}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("known", "value", "warning"),
    [
        (["7", "007"], 7, "could be any of '7' and '007'"),
        (["007"], 8, "is none of the categories"),
        ([str(LONG), str(LONG + 1)], float(LONG), "could be any of"),
        (["1.1"], "1.10", "taken as a new category"),
    ],
)
def test_a_category_that_cannot_be_told_is_warned_of(known, value, warning, capsys):
    values(categories(*known), {"c": [value]})
    assert warning in capsys.readouterr().err


def test_an_id_that_a_float_has_rounded_is_found_again_if_only_one_fits():
    feature = Feature(name="id", dtype="int64", kind="category", has_long_integers=True)
    card = card_of([feature], spellings={"id": [str(LONG), "5"]})
    assert values(card, pd.DataFrame({"id": [LONG, 5, np.nan]})) == {"id": [LONG, 5, None]}
    assert values(card, [{"id": LONG + 1}, {"id": np.nan}]) == {"id": [LONG + 1, None]}


def test_a_list_that_pandas_left_as_text_is_a_list():
    card = card_of([Feature(name="tags", dtype="string", kind="category", shape=(None,))], spellings={"tags": ["007"]})
    assert values(card, {"tags": ["['a', 'b']", None]}) == {"tags": [["a", "b"], None]}
    assert values(card, {"tags": [[7], []]}) == {"tags": [["007"], []]}


def test_a_date_beside_it_does_not_cost_a_time_its_hour():
    moments = [datetime.date(2021, 3, 4), datetime.datetime(2021, 3, 4, 5)]
    found = values(card_of([Feature(name="t", dtype="datetime64[s]", kind="datetime")]), {"t": moments})
    assert found["t"][1] == moments[1]


def test_no_row_is_tidied_away(save):
    card = card_of([Feature(name=name, dtype="string", kind="category") for name in "ab"])
    rows = [["a", "b"], ["x", "1"], [None, None], ["a", "b"], ["y", "2"], ["Total", "3"]]
    expected = {"a": ["x", None, "a", "y", "Total"], "b": ["1", None, "b", "2", "3"]}
    assert values(card, save("a,b\nx,1\n,\na,b\ny,2\nTotal,3\n")) == expected
    assert values(card, save(workbook(*rows), "new.xlsx")) == expected
    assert values(card, [{"a": None, "b": None}] * 2) == {"a": [None, None], "b": [None, None]}
    assert values(card_of([Feature(name="a", dtype="int64")]), save("a\n1\n\n2\n")) == {"a": [1, None, 2]}


@pytest.mark.parametrize("data", [pd.DataFrame({"n": []}), pd.DataFrame(), [], {"n": []}])
def test_no_rows_give_an_empty_table(data):
    assert ModelReader(card_of([Feature(name="n", dtype="int64")])).table(data).to_pydict() == {"n": []}


def test_one_reader_takes_rows_in_every_form_and_has_nothing_to_say(capsys):
    day, code = Feature(name="x", dtype="string", kind="datetime"), Feature(name="c", dtype="string", kind="category")
    reader = ModelReader(card_of([day, code, Feature(name="n", dtype="int64")], spellings={"c": ("007",)}))
    rows = [{"x": "2021-03-04", "c": "007", "n": 2.5}, {"x": None, "c": "NA", "n": None}]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for data in (rows, pd.DataFrame(rows), columns, pa.table(columns)):
        assert reader.table(data).to_pydict() == {"x": ["2021-03-04", None], "c": ["007", None], "n": [2.5, None]}
    assert capsys.readouterr().err == ""


def test_a_cell_past_the_limit_is_named_by_its_own_file_among_joined_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 100)
    for file, cell in enumerate(["a", "a" * 101]):
        pd.DataFrame({"c": ["b", cell]}).to_parquet(tmp_path / f"{file}.parquet")
    with pytest.raises(DataError, match=r"1\.parquet, row 2, column 'c'"):
        open_for_model(categories(), str(tmp_path))


def test_data_is_fitted_to_the_features_and_other_columns_may_hold_anything():
    card = card_of(
        [Feature(name="n", dtype="uint8", kind="category"), Feature(name="m", dtype="float32", shape=(2, 2))]
    )
    data = {"m": np.arange(8).reshape(2, 4), "N": np.array([3, np.nan]), "other": np.array([1j, 2j])}
    assert values(card, data) == {"n": [3, None], "m": [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]}
    with pytest.raises(DataError, match=r"(?s)uint8.*256 at the data, row 2"):
        values(card, data | {"N": [1, 256]})
    with pytest.raises(SpecError, match="a string, not rows"):
        ModelReader(card).table("new.csv")


def test_the_label_and_other_columns_come_on_request_and_bad_rows_can_be_told_apart():
    features = [Feature(name="n", dtype="int64"), Feature(name="y", dtype="string", kind="category")]
    card = card_of(features, labels=("y",), classes=("01", "02"))
    opened = open_for_model(card, {"n": ["1", "x"], "y": [2, 1], "key": ["k1", "k2"]}, also=["y", "key"])
    (batch,) = opened.batches()
    assert batch.table.to_pydict() == {"n": [1], "y": ["02"], "key": ["k1"]}
    assert (opened.rows, [(bad.row, bad.column) for bad in batch.bad_rows]) == (2, [(2, "n")])


def test_a_version_1_model_leaves_the_conventions_to_each_file(save):
    card = card_of([Feature(name="n", dtype="float64")], format_version=1)
    assert values(card, save("n;m\n4.500;1\n1,5;1\n")) == {"n": [4500, 1.5]}
    assert values(card, {"n": [-999]}, missing=[-999]) == {"n": [-999]}


def test_a_model_in_version_1_still_reads_the_fields_of_sparks_vectors(save):
    vectors = [{"type": 0, "size": 4, "indices": [1], "values": [0.5]}, {"type": 1, "values": [1.0, 2.0]}]
    features = [Feature(name="v.type", dtype="int8"), Feature(name="v.values", dtype="float64", shape=(None,))]
    for data in (save(parquet(v=vectors), "new.parquet"), pd.DataFrame({"v": vectors})):
        assert values(card_of(features, format_version=1), data) == {"v.type": [0, 1], "v.values": [[0.5], [1, 2]]}
