"""Every rule that skips something says how to keep it, and that way works."""

import csv
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from shapeline.components.lib.core.errors import DataError, SpecError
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
        "a,b\n,-\nx,1\ny,2\nz,3\n",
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
    for name in ("a.csv", "license.csv", ".b.csv", ".old/c.csv", "._a.csv", ".DS_Store", "_c.csv"):
        save("n\n1\n", f"in/{name}")
    save("Terms of use\n", "in/LICENSE")
    found = describe(str(tmp_path / "in"))
    assert found.rows == 3
    assert "skipped LICENSE, as empty or not data of the same kind. To read one" in found.notes[0]
    assert "skipped .b.csv, .old/c.csv, as hidden. To read one" in found.notes[1]
    with pytest.raises(SpecError, match="only hidden files"):
        describe(str(tmp_path / "in/.b*"))


def test_an_empty_first_row_does_not_make_a_title_of_the_header(table, read):
    result = read(table("name,n\n,\nAnn,NA\nBo,5\nCy,6\n"), keep_all_rows=True)
    assert result.values == {"name": [None, "Ann", "Bo", "Cy"], "n": [None, None, 5, 6]}


@pytest.mark.parametrize(
    "text",
    [
        "A14,11,rent,4452,bad\nA13,16,rent,3579,bad\nA13,22,own,4847,good\nA11,38,rent,7522,bad\n",
        "Ann,25,50000\nBo,31,61000\nCy,22,48000\nDee,40,90000\n",
        "vhigh,low,unacc\nlow,low,acc\nvhigh,med,unacc\nmed,low,acc\n",
        "ham,See you at the station\nspam,Win a prize\nham,On my way home now\nham,Call me\n",
        "2024-03-01,north\n2024-03-02,south\n2024-03-03,east\n2024-03-04,west\n",
        "?,Private,39\n3,Private,50\n4,Public,38\n5,Private,53\n",
        "17\n4\n25\n9\n",
    ],
)
def test_a_first_row_that_is_like_the_others_is_not_taken_for_the_header(text, table):
    with pytest.raises(DataError, match="seems to have no header"):
        describe(path := table(text))
    assert describe(path, DataOptions(header=1)).rows == 3


@pytest.mark.parametrize(
    "text",
    [
        "country,1990,2005,2010\nChad,2000,1500,900\nPeru,10,3000,4000\nMali,1800,2500,70\n",
        "0,1,2\n1,0,2\n0,1,1\n2,2,0\n",
        "0\n1\n0\n2\n",
        "country,2021,2020,2019\nChad,2000,1500,900\nPeru,10,3000,4000\nMali,1800,2500,70\n",
        "id,0.1,0.5,0.9\n1,0.2,0.4,0.8\n2,0.1,0.6,0.7\n3,0.3,0.5,0.9\n",
        "user,318,296,593\n1,4,5,3\n2,2,1,5\n3,3,4,4\n",
        "dx1,dx2\nV57,I10\nE878,J45\nI10,V57\n",
        "q1,q2\n1,2\n3,4\n5,6\n",
        "name,2024\nAnn,5\nBo,7\nCy,6\n",
        "text,spam\nWin a prize,spam\nOn my way,ham\nCall me,ham\n",
        "male,age\nmale,3\nfemale,4\nmale,5\n",
        "city,country\nParis,France\nLima,Peru\nOslo,Norway\n",
        "store,2024-01-01,2024-02-01\na,1,2\nb,3,4\nc,5,6\n",
        "size,,colour\nbig,x,red\nbig,y,red\nsmall,y,blue\n",
    ],
)
def test_a_header_that_resembles_data_is_still_the_header(text, table, read):
    names = [name or "column_2" for name in text.splitlines()[0].split(",")]
    assert list(read(table(text)).values) == names


def test_a_row_that_names_the_label_is_the_header(table, run_ingest):
    path = table("male,smoker\nmale,no\nfemale,smoker\nmale,no\n")
    assert run_ingest(path, label=["smoker"]).column("male") == ["male", "female", "male"]
    with pytest.raises(DataError, match="seems to have no header"):
        run_ingest(table("1,0\n3,1\n2,0\n4,1\n"), label=["0"])


@pytest.mark.parametrize(
    "notes",
    [
        "Stock list,,,\ncounted by hand,,,spring\ntwo,,shops,only\n",
        "From,Ann,,draft\n\nDate,2024-03-01,,12\n",
        ",Goods,Stock,\nas,counted,,today\n,,,\n",
    ],
)
def test_notes_above_the_header_are_skipped(notes, table, read):
    result = read(table(notes + "item,kind,count,price\ni1,b,1,5\ni2,a,2,6\ni3,b,3,7\n"))
    assert (list(result.values), result.values["count"]) == (["item", "kind", "count", "price"], [1, 2, 3])
    assert " 4; what is above it was skipped" in result.notes


@pytest.mark.parametrize("offset", [10, 12], ids=["time", "date"])
def test_a_workbook_whose_zip_headers_disagree_is_read(offset, tmp_path, read):
    pd.DataFrame({"x": [1, 2], "y": ["a", "b"]}).to_excel(path := tmp_path / "data.xlsx", index=False)
    content = bytearray(path.read_bytes())
    for member in zipfile.ZipFile(path).infolist():
        content[member.header_offset + offset] ^= 1
    path.write_bytes(content)
    assert read(path).values == {"x": [1, 2], "y": ["a", "b"]}
