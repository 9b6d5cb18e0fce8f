"""Every rule that skips something says how to keep it, and that way works."""

import csv
import io
import json

import openpyxl
import pandas as pd
import pytest

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.sources.options import DataOptions

KEEP = DataOptions(keep_all_rows=True)


@pytest.fixture(params=["csv", "xlsx"])
def table(request, save, tmp_path):
    def as_workbook(text):
        book = openpyxl.Workbook()
        for row in csv.reader(io.StringIO(text)):
            book.active.append([int(cell) if cell.isdigit() else cell or None for cell in row])
        book.save(tmp_path / "data.xlsx")
        return str(tmp_path / "data.xlsx")

    return save if request.param == "csv" else as_workbook


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nx,1\ny,2\n,\nz,3\n",
        "a,b\nx,1\ny,2\na,b\nz,3\n",
        "a,b\nx,1\ny,2\nz,3\nTotal,6\n",
        "a,b\n,kg\nx,1\ny,2\nz,3\n",
        "a,b\n(name),m/s^2\nx,1\ny,2\nz,3\n",
    ],
)
def test_a_row_that_is_skipped_can_be_kept(text, table):
    found = describe(path := table(text))
    assert (found.rows, found.faults) == (3, [])
    assert "data.keep_all_rows" in "".join(found.notes)
    assert describe(path, KEEP).rows == 4


def test_a_row_of_blanks_keeps_its_place(table, read):
    assert read(table("a,b\n1,1\n,\n200,1\n"), keep_all_rows=True).values == {"a": [1, None, 200], "b": [1, None, 1]}


@pytest.mark.parametrize(
    ("text", "values"),
    [("a\n1\n\n2\n\n", [1, None, 2]), ("a,b,c\n1,1,1\n,\n\n2,2,2\n\n", [1, None, 2])],
)
def test_a_blank_line_is_a_row_only_inside_a_lone_column(text, values, save, read):
    assert read(save(text), keep_all_rows=True).values["a"] == values


@pytest.mark.parametrize("first", ["w,unknown", ",NA", ",inf", ",$5", ",12a"])
def test_a_first_row_with_a_value_is_not_taken_for_units(first, save):
    assert describe(save(f"a,b\n{first}\nx,1\ny,2\nz,3\n")).rows == 4


def test_the_note_on_a_title_names_the_option(table):
    assert "data.header" in describe(table("Sales\n\na,b\n1,2\n")).notes[0]


def test_repeated_names_are_numbered_as_pandas_numbers_them(table, read):
    text = "q,Why?,Why?,q,Why?\na,b,c,d,e\n"
    result = read(table(text + text))
    assert result.values == pd.read_csv(io.StringIO(text + "a,b,c,d,e\n")).to_dict("list")
    assert "'Why?.1', 'q.1' and 'Why?.2'" in result.notes
    assert list(read(table("a,a,a.1\nx,y,z\n")).values) == ["a", "a.2", "a.1"]


def test_a_markdown_fence_is_no_row_of_json_lines(save, read):
    assert read(save('```jsonl\n{"a": 1}\n{"a": 2}\n```\n', "data.jsonl")).values == {"a": [1, 2]}


def test_rows_found_inside_one_object_are_said(save):
    order = {"items": [{"n": 1}, {"n": 2}], "paid": True}
    assert "read as 2 rows" in describe(save(json.dumps(order), "data.json")).notes[0]
    assert describe(save(json.dumps([order]), "data.json")).rows == 1


@pytest.mark.parametrize("name", ["README.markdown", "LICENSE.MIT", "CHANGELOG.old"])
def test_a_document_beside_the_data_is_not_read_as_rows(name, tmp_path, save):
    save("n\n1\n", "in/a.csv")
    save("Terms of use\nAll rights reserved\n", f"in/{name}")
    found = describe(str(tmp_path / "in"))
    assert (found.rows, [feature.name for feature in found.features]) == (1, ["n"])
    assert f"skipped {name}" in found.notes[0]


def test_skipped_files_are_named_with_the_way_to_keep_them(tmp_path, save):
    for name in ("a.csv", "license.csv", ".b.csv", ".old/c.csv", "._a.csv", ".DS_Store", "_c.csv", "LICENSE"):
        save("n\n1\n", f"in/{name}")
    found = describe(str(tmp_path / "in"))
    assert found.rows == 3
    assert "skipped LICENSE, as empty or not data of the same kind. To read one" in found.notes[0]
    assert "skipped .b.csv, .old/c.csv, as hidden. To read one" in found.notes[1]
    with pytest.raises(SpecError, match="only hidden files"):
        describe(str(tmp_path / "in/.b*"))


def test_an_empty_first_row_does_not_make_a_title_of_the_header(table, read):
    result = read(table("name,n\n,\nAnn,NA\nBo,5\nCy,6\n"), keep_all_rows=True)
    assert result.values == {"name": [None, "Ann", "Bo", "Cy"], "n": [None, None, 5, 6]}
