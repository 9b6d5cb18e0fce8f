import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.scoring.formats import OUTPUT_FORMATS


def joined(name, schema, *tables_by_part):
    stream, parts = io.BytesIO(), [io.BytesIO() for _ in tables_by_part]
    for part, tables in zip(parts, tables_by_part, strict=True):
        OUTPUT_FORMATS[name].write_part(part, schema, tables)
        part.seek(0)
    OUTPUT_FORMATS[name].join(stream, schema, parts)
    return stream.getvalue()


def content(name, *columns):
    tables = [pa.table(each) for each in columns]
    return joined(name, tables[0].schema, tables)


def csv_rows(*columns):
    return list(csv.reader(io.StringIO(content("csv", *columns).decode(), newline="")))


def test_numbers_read_back_exactly_and_in_order():
    values = [-1 / 3, 1e-300, -1700000000.123, 0.1 + 0.2]
    batches = ({"prediction": values[:1]}, {"prediction": values[1:]})

    header, *rows = csv_rows(*batches)

    assert header == ["prediction"]
    assert [float(cell) for (cell,) in rows] == values
    assert [json.loads(line)["prediction"] for line in content("jsonl", *batches).splitlines()] == values


def test_formulas_are_disarmed_and_other_class_names_stay():
    plain = ["<=50K", "-1", "00501", 'a,"b"', "年齢", "a\r=1+1", "<script>"]
    formulas = ["=1+1", "@SUM(A1)", "-1+cmd|x", "+A1"]

    header, *rows = csv_rows({"=name": plain + formulas})

    assert header == ["'=name"]
    assert [cell for (cell,) in rows] == plain + [f"'{formula}" for formula in formulas]


def test_only_text_that_a_spreadsheet_could_split_is_quoted():
    written = content("csv", {"prediction": ["plain", "a;=1+1", "a\t=1+1", "a,b"], "p": [0.5] * 4})

    assert written == b'prediction,p\nplain,0.5\n"a;=1+1",0.5\n"a\t=1+1",0.5\n"a,b",0.5\n'


def test_tsv_has_tabs_and_quotes_what_a_spreadsheet_could_split():
    written = content("tsv", {"prediction": ["plain", "a,=1+1", "a\tb", "=1"], "p": [0.5] * 4})

    assert written == b'prediction\tp\nplain\t0.5\n"a,=1+1"\t0.5\n"a\tb"\t0.5\n\'=1\t0.5\n'


def test_labels_that_are_joined_by_bars_can_be_split_again():
    predicted = [["a", "b"], ["a|b"], ["a", "a|b"], ['"a', 'b"'], [""], []]

    _, *rows = csv_rows({"prediction": predicted, "p": [0.5] * len(predicted)})

    assert rows[0][0] == "a|b"
    assert list(csv.reader([cell for cell, _ in rows], delimiter="|")) == predicted


@pytest.mark.parametrize("name", OUTPUT_FORMATS)
def test_joined_parts_are_what_one_part_holds(name):
    columns = [{"id": ["007", None], "prediction": [0.5, None]}, {"id": ["=1"], "prediction": [1 / 3]}]
    tables = [pa.table(each) for each in columns]

    written = joined(name, tables[0].schema, tables[:1], [], tables[1:])

    if name == "parquet":
        assert pq.read_table(io.BytesIO(written)) == pa.concat_tables(tables)
    else:
        assert written == content(name, *columns)
    assert OUTPUT_FORMATS[name].column_names(io.BytesIO(written)) == ["id", "prediction"]
