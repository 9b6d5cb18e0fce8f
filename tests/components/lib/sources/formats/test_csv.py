import bz2
import csv
import gzip
import io
import lzma
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.sources.formats.registry import open_file
from shapeline.components.lib.sources.options import DataOptions, ReadOptions
from tests.fixtures.reading import card_of

CLEAN = "name,price,n\nZoë,1.5,2\nAnn,2.25,3\nBo,-4.5,4\n"
VALUES = {"name": ["Zoë", "Ann", "Bo"], "price": [1.5, 2.25, -4.5], "n": [2, 3, 4]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", text)
    return content.getvalue()


SAVED_AS = {
    "semicolons": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\r\n" + EUROPEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces before quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(form, save, read):
    assert read(save(SAVED_AS[form], "DATA.CSV")).values == VALUES


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Sales report\n" + CLEAN, "'Sales report'"),
        ("Sales, by shop\n\n" + CLEAN, "header is line 3"),
        ("Sales report,,\n,,\n" + CLEAN, "'Sales report'"),
        ("Sales, 2024\n" + EUROPEAN, "header is line 2"),
        ("\n\n" + CLEAN, "blank lines"),
        (CLEAN.replace("2\n", "2\n\n,,\n  \n"), "2 blank lines"),
        (f"```csv\n{CLEAN}```\n", "1 Markdown fence"),
        (CLEAN.replace("\n", ",\n"), "separators"),
        (CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"), "separators"),
        (CLEAN.replace(",", " , "), "Spaces around"),
        (CLEAN.replace("Bo", "name,price,n\nBo"), "1 repeated header"),
        (CLEAN + "Total,-0.75,9\n", "line 5, which is headed 'Total'"),
    ],
)
def test_clutter_is_skipped_and_said(text, said, save, read):
    result = read(save(text))
    assert result.values == VALUES
    assert said in result.notes


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('t,y\n"a\nb",1\n', {"t": ["a\nb"], "y": [1]}),
        ("a;b\n1,5;2\n", {"a": [1.5], "b": [2]}),
        ('t,y\n5" nail,1\n"a\n""b""",2\n', {"t": ['5" nail', 'a\n"b"'], "y": [1, 2]}),
        ('t,y\n"say \\"a, b\\" now",1\n', {"t": ['say "a, b" now'], "y": [1]}),
        ('t\ty\n"Hi" she said\t1\n"x\t2\n', {"t": ['"Hi" she said', '"x'], "y": [1, 2]}),
        ('n\n1\n""\n\n2\n', {"n": [1, None, 2]}),
        ("n\n1,5\n2,5\n", {"n": [1.5, 2.5]}),
        (",a\n0,x\n1,y\n", {"column_1": [0, 1], "a": ["x", "y"]}),
        ("t,u\na;b,c|d\ne;f,g|h\n", {"t": ["a;b", "e;f"], "u": ["c|d", "g|h"]}),
        ("2019,2020\n5,3\n", {"2019": [5], "2020": [3]}),
        (
            "Culmen Length (mm),a/b,年齢,class\n1,2,3,x\n",
            {"Culmen Length (mm)": [1], "a/b": [2], "年齢": [3], "class": ["x"]},
        ),
    ],
)
def test_cells_are_found(text, values, save, read):
    assert read(save(text)).values == values


@pytest.mark.parametrize(
    ("text", "line", "found"),
    [
        ('t,y\n"a, b",1\nc,2,3\n', 3, "3 fields"),
        ('t,y\r\n"a\r\n\r\nb",1\r\n\r\nc\r\nd,2\r\n', 6, "1 field"),
        ('t,y\na,1\n"b,2\n"c",3\n', 3, '"b,2'),
        ("t,y\na,1,\nb,2,\nc,3,4\n", 4, "3 fields"),
    ],
)
def test_only_the_broken_line_is_a_fault(text, line, found, save):
    (fault,) = describe(save(text)).faults
    assert (fault.rows, fault.examples[0].place.row) == (1, line)
    assert found in fault.examples[0].found


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n", "has no rows"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "no header"),
        (gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12], "damaged"),
        (b"\x80\x04\x95\x05\0\0\0\0\0\0\0]\x94K\x01a.", "pickle is never opened"),
    ],
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(content, cause, save):
    with pytest.raises(DataError, match=cause):
        describe(save(content))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("cell", ["é", "ÅÄÖ ÆØÅ ß ÿ", "µ²±", "€ “x” – ½", "@#$%^&*()~<>{}" * 30 + "é"])
def test_a_short_file_of_any_characters_is_decoded(cell, encoding, save, read):
    assert read(save(f"t,n\n{cell},1\n".encode(encoding))).values == {"t": [cell], "n": [1]}


def test_latin_1_is_read_where_windows_1252_has_no_character(save, read):
    assert read(save("t,n\nZürich\x8dx,1\n".encode("latin-1"))).values["t"] == ["Zürich\x8dx"]


LATE_ACCENT = "t,n\n" + f"{'a' * 1000},1\n" * 1100 + "Zürich,2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_may_come_late(encoding, pack, save, read):
    result = read(save(pack(LATE_ACCENT.encode(encoding))))
    assert result.values["t"][-1] == "Zürich"
    assert ("cp1252" in result.notes) == (encoding == "cp1252")


def test_utf_16_with_no_byte_order_mark_must_be_declared(save, read):
    with pytest.raises(DataError, match=r"data\.encoding"):
        describe(save(CLEAN.encode("utf-16-be")))
    assert read(save(CLEAN.encode("utf-16-be")), encoding="utf-16-be").values == VALUES


def test_an_encoding_that_was_guessed_is_said(save, read):
    assert "read as cp1252; set data.encoding" in read(save(CLEAN.encode("cp1252"))).notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("padding", ["", "a", "aa"])
def test_a_character_may_straddle_the_end_of_the_sample(padding, encoding, save, read):
    cell = padding + "😀" * 300_000
    assert read(save(f"t,n\n{cell},1\n".encode(encoding))).values["t"] == [cell]


@pytest.mark.parametrize(
    ("name", "lines"),
    [("data.csv", "t,n\nBern,0\nZürich,1\nZürich#,2\n"), ("data.jsonl", '{"t": "Zürich"}\n' * 3 + '{"t": "#"}')],
)
def test_a_byte_that_is_not_utf_8_is_a_fault_of_its_line(name, lines, save):
    (fault,) = describe(save(lines.encode().replace(b"#", b"\xe9"), name), DataOptions(encoding="utf-8")).faults
    assert (fault.problem, fault.rows, fault.examples[0].place.row) == ("is not utf-8 text", 1, 4)


@pytest.mark.parametrize(
    ("content", "declared", "cause"),
    [
        (b"t,\xe9\na,1\n", "utf-8", "not utf-8 text.*line 1"),
        (b"t,n\na,1\n\x81,2\n", "shift_jis", "not shift_jis text.*line 3"),
        (b"t,n\nZ\xfcrich,1\n" + "Genève,2\n".encode(), None, "two encodings.*UTF-8 at line 3"),
        ("t,n\nGenève,2\n".encode() + b"Z\xfcrich,1\n", None, "two encodings.*UTF-8 at line 2"),
    ],
)
def test_a_file_that_its_encoding_does_not_fit_is_refused_with_the_line(content, declared, cause, save):
    with pytest.raises(DataError, match=f"(?s){cause}"):
        describe(save(content), DataOptions(encoding=declared))


def test_options_settle_what_a_file_does_not_show(save, read):
    assert read(save("3 1\n2 4\n"), delimiter=" ", columns=["a", "b"]).values == {"a": [3, 2], "b": [1, 4]}
    assert read(save("x,y\na,b\nc,d\n"), header=2).values == {"a": ["c"], "b": ["d"]}
    assert read(save("名前,n\n表,1\n".encode("shift_jis")), encoding="shift_jis").values == {"名前": ["表"], "n": [1]}


def test_files_with_columns_in_another_order_or_case_are_one_table(tmp_path, save, read):
    save("Age,City\n31,Oslo\n", "parts/1.csv")
    save("city;AGE\nRome;45,5\n", "parts/2.csv")
    save("About these files", "parts/README.md")
    save("", "parts/_SUCCESS")
    for source in (tmp_path / "parts", tmp_path / "parts/*.csv", tmp_path / "**/[12].csv"):
        assert read(source).values == {"Age": [31, 45.5], "City": ["Oslo", "Rome"]}


def read_as(path, features):
    return list(open_for_model(card_of(features), path).tables())


def test_rows_to_predict_may_have_extra_and_reordered_columns_and_blanks(save):
    features = [Feature(name="zip", dtype="string", kind="category"), Feature(name="n", dtype="float32")]
    (table,) = read_as(save("N,note,zip\n1,x,10001\n,y,501\n"), features)
    assert table.to_pydict() == {"zip": ["10001", "501"], "n": [1.0, None]}
    with pytest.raises(DataError, match=r"'ten' at .*data.csv, line 3"):
        read_as(save("n,zip\n1,a\nten,b\n"), features)
    with pytest.raises(DataError, match="did you mean 'zipp'"):
        read_as(save("n,zipp\n1,a\n"), features)


def test_rows_are_not_skipped_in_silence(save, capsys):
    list(describe(save("a,b\n1,2\n,\n3,4\n")).dataset.tables())
    assert "skipped 1 empty row" in capsys.readouterr().err


def rows_of(path, block_bytes):
    reader = replace(open_file(Location(path), ReadOptions(delimiter=",", header=1)), block_bytes=block_bytes)
    rows = {}
    for batch in (batch for span in reader.spans() for batch in reader.read(span)):
        cells = zip(*(column.to_pylist() for column in batch.columns.values()), strict=True)
        rows |= dict(zip(batch.rows.tolist(), cells, strict=True)) | {bad.row: bad.problem for bad in batch.bad_rows}
    return rows


@settings(max_examples=50)
@given(
    st.lists(st.text('a,"\n\r é', max_size=8), min_size=1, max_size=12),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 40),
)
def test_what_pythons_csv_writes_is_read_back_wherever_the_file_is_cut(tmp_path_factory, cells, line_end, block_bytes):
    rows = [(cell, f"r{number}") for number, cell in enumerate(cells)]
    csv.writer(text := io.StringIO(newline=""), lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(
        [("t", "n"), *rows]
    )
    path = tmp_path_factory.mktemp("cut") / "data.csv"
    path.write_bytes(text.getvalue().encode())
    reader = csv.reader(io.StringIO(text.getvalue(), newline=""))
    last_lines = [reader.line_num for _ in reader]
    assert rows_of(path, block_bytes) == dict(zip((line + 1 for line in last_lines), rows, strict=False))


@settings(max_examples=100)
@given(st.text('a,,""\n\n\r ', max_size=40), st.integers(1, 20))
def test_even_malformed_text_gives_the_same_rows_wherever_it_is_cut(tmp_path_factory, body, block_bytes):
    path = tmp_path_factory.mktemp("cut") / "data.csv"
    path.write_bytes(f"t,n\n{body}".encode())
    assert rows_of(path, block_bytes) == rows_of(path, 1000)
