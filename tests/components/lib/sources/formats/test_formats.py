import datetime
import decimal
import gzip
import io
import json
import zipfile
from importlib.metadata import EntryPoint

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shapeline.components.lib.core import limits, plugins
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.sources.formats import streams
from shapeline.components.lib.sources.formats.plugin import Format
from shapeline.components.lib.sources.paths import resolve

FRAME = pd.DataFrame({"a": [1, 2], "b": ["x", "007"]})


def test_parquet_keeps_its_types(tmp_path, read):
    moment = datetime.datetime(2021, 3, 4, 5)
    columns = {
        "small": pa.array([1, None], pa.uint8()),
        "wide": pa.array([0.5, float("nan")]),
        "word": pa.array([" NA", ""]).dictionary_encode(),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
        "when": pa.array([moment, None], pa.timestamp("ms", "UTC")),
        "money": pa.array([decimal.Decimal("1.250"), None]),
        "place": pa.array([{"x": 1, "tags": [{"t": "a"}]}, None]),
        "pairs": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64())),
    }
    pq.write_table(pa.table(columns), tmp_path / "no-extension")
    result = read(tmp_path / "no-extension")
    assert result.values == {
        "small": [1, None], "wide": [0.5, None], "word": [" NA", ""], "vector": [[1, 2], [3, 4]],
        "when": [moment, None], "money": [1.25, None], "place.x": [1, None], "place.tags.t": [["a"], None],
        "pairs.key": [["k"], []], "pairs.value": [[1], []],
    }  # fmt: skip
    assert [result.types[name] for name in ("small", "wide", "vector", "when")] == [
        "uint8", "float64", ("int16", (2,)), "datetime64[ms]",
    ]  # fmt: skip


def test_the_index_that_pandas_saves_is_not_a_feature(tmp_path, read):
    pd.concat([FRAME, FRAME]).to_parquet(tmp_path / "data.parquet")
    assert read(tmp_path / "data.parquet").values == {"a": [1, 2, 1, 2], "b": ["x", "007"] * 2}


def test_a_folder_partitioned_by_column_keeps_that_column(tmp_path, read):
    pq.write_to_dataset(
        pa.table({"year": [2020, 2021], "city": ["a b", "c"], "n": [1, 2]}), tmp_path / "d", ["year", "city"]
    )
    assert read(tmp_path / "d").values == {"n": [1, 2], "year": [2020, 2021], "city": ["a b", "c"]}


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_json(orient="records"),
        FRAME.to_json(orient="records", indent=2),
        FRAME.to_json(orient="split"),
        FRAME.to_json(orient="columns"),
        FRAME.to_json(orient="index"),
        json.dumps({"count": 2, "items": FRAME.to_dict("records")}, indent=1),
        json.dumps(FRAME.to_dict("list")),
        "\n".join(json.dumps(row, indent=1) for row in FRAME.to_dict("records")),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [1 << 20, 7])
def test_json_in_its_usual_layouts(text, chunk_bytes, save, read, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    assert read(save(text, "data.json")).values == {"a": [1, 2], "b": ["x", "007"]}


def test_json_values_keep_their_meaning(save, read):
    text = '{"o": {"p": 1}, "s": "12", "f": NaN, "d": "25/12/2021", "n": 1e2}\n\n{"f": 0.5, "s": "3", "n": "7"}\n'
    result = read(save(text, "data.jsonl"))
    assert result.values == {
        "o.p": [1, None],
        "s": ["12", "3"],
        "f": [None, 0.5],
        "d": ["2021-12-25", None],
        "n": [100, 7],
    }
    assert "'s' are stored as text" in result.notes
    assert read(save('{"id": 123456789012345678901}\n', "data.jsonl")).values == {"id": ["123456789012345678901"]}


def test_a_json_array_may_hold_what_python_writes(save, read):
    text = json.dumps([{"f": float("nan"), "id": 2**70}, {"f": 0.5, "id": 1}])
    assert read(save(text, "data.json")).values == {"f": [None, 0.5], "id": [str(2**70), "1"]}


def read_bytes(stream):
    if stream.read(4) != b"BYTE":
        raise ValueError("no BYTE at its start")
    for byte in stream.read():
        yield pa.RecordBatch.from_pydict({"byte": [byte], "about": [{"half": byte / 2 or float("nan")}]})


BYTES = Format(name="Bytes", suffixes=("bytes",), read=read_bytes)


@pytest.fixture
def register(monkeypatch):
    def register(name):
        entry = EntryPoint("bytes", f"{__name__}:{name}", plugins.FORMATS)
        monkeypatch.setattr(plugins, "installed_plugins", lambda group: {"bytes": entry})

    return register


def test_a_plugin_reads_the_files_with_its_suffix(tmp_path, save, read, register):
    register("BYTES")
    save(b"BYTE\0\7", "in/1.bytes")
    save(gzip.compress(b"BYTEA"), "in/2.BYTES.gz")
    save("about the data", "in/notes.txt")
    assert read(tmp_path / "in").values == {"byte": [0, 7, 65], "about.half": [None, 3.5, 32.5]}
    with pytest.raises(DataError, match=r"(?s)is not a Bytes file.*no BYTE at its start"):
        describe(save("a,b\n1,2\n", "text.bytes"))
    with pytest.raises(DataError, match="one of Bytes, CSV, Excel"):
        describe(save(b"\1\0\0\0 some other binary file"))


def test_a_plugin_that_is_no_format_is_named(save, register):
    register("read_bytes")
    with pytest.raises(SpecError, match="plug-in 'bytes' is not a file format"):
        describe(save("a\n1\n"))


def test_an_archive_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("a.csv", "n\n1\n")
        archive.writestr("b.csv", "n\n2\n")
    with pytest.raises(DataError, match="archive of 2 files"):
        describe(str(tmp_path / "data.zip"))


def test_broken_json_is_placed(save):
    (fault,) = describe(save('{"a": 1\n{"a": 2}\n[3]\n', "data.jsonl")).faults
    assert [example.place.row for example in fault.examples] == [1, 3]
    with pytest.raises(DataError, match=r"(?s)not valid JSON.*line 3"):
        describe(save('[\n{"a": 1},\n{"a": oops}]', "data.json"))
    with pytest.raises(DataError, match="end of the file"):
        describe(save('[{"a": 1},\n{"a": 2}', "data.json"))


def test_a_workbook_is_read_from_its_first_table(tmp_path, read):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sales")
    rows = [["Sales report"], [], ["n", "day", "zip"], [1, datetime.date(2021, 3, 4), "00501"], [2.0, None, "10001"]]
    for number, row in enumerate(rows, 2):
        for place, cell in enumerate(row, 2):
            sheet.cell(number, place, cell)
    book.save(path := tmp_path / "data.xlsx")
    result = read(path)
    assert result.values == {"n": [1, 2], "day": ["2021-03-04", None], "zip": ["00501", "10001"]}
    assert "sheet 'Sales'" in result.notes
    assert "header is row 4" in result.notes
    with pytest.raises(SpecError, match="did you mean 'Sales'"):
        read(path, sheet="sale")
    sheet["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(DataError, match="XFD1048576"):
        read(path)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_arrays_are_features_with_their_dtype_and_shape(write, tmp_path, run_ingest):
    arrays = {
        "pixels": np.arange(24, dtype=np.uint8).reshape(4, 2, 3),
        "column_major": np.asfortranarray(np.arange(24, dtype=">f8").reshape(4, 3, 2)),
        "half": np.array([[0.1], [65504], [-0.0], [1]], np.float16),
        "big": np.array([0, 1, 2**63, 2**64 - 1], np.uint64),
        "flag": np.array([True, False, True, True]),
    }
    write(tmp_path / "data.npz", **arrays, word=np.array(["a", "é", "", "NA"]), version=np.array(3))
    result = run_ingest(tmp_path / "data.npz")
    for name, array in arrays.items():
        assert (result.feature(name).dtype, result.feature(name).shape) == (array.dtype.name, array.shape[1:])
        assert result.column(name) == array.tolist()
    assert result.column("word") == ["a", "é", "", "NA"]
    assert "skipped 'version'" in result.index.notes[0]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_npz_is_never_unpickled_and_must_line_up(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([Trap(str(tmp_path / "ran"))]))
    with pytest.raises(DataError, match="pickled"):
        describe(str(tmp_path / "a.npz"))
    assert not (tmp_path / "ran").exists()
    np.savez(tmp_path / "b.npz", x_train=np.zeros(3), x_test=np.zeros(2))
    with pytest.raises(DataError, match="3 in 'x_train', 2 in 'x_test'"):
        describe(str(tmp_path / "b.npz"))


def picture(mode, size, form="PNG"):
    Image.effect_noise(size, 50).convert(mode).save(content := io.BytesIO(), form)
    return content.getvalue()


def test_folders_of_images_give_an_image_and_a_label(tmp_path, save, run_ingest):
    save(cat := picture("RGB", (8, 6)), "pets/cat/1.png")
    save(picture("RGB", (8, 6))[:-40], "pets/cat/2.png")
    save(picture("L", (9, 6), "JPEG"), "pets/dog/1.JPG")
    save(picture("RGB", (8, 6), "TIFF"), "pets/dog/2.tif")
    save("litter", "pets/dog/.DS_Store")
    result = run_ingest(tmp_path / "pets", label=["label"])
    image = result.feature("image")
    assert (image.encoded_image, image.kind, image.dtype, image.shape) == (True, "image", "uint8", (6, None, 3))
    assert result.column("label") == ["cat", "dog", "dog"]
    assert result.column("image")[0] == cat
    assert result.column("image")[2].startswith(b"\x89PNG")
    assert "cat/2.png" in result.index.faults[0].examples[0].found


@pytest.mark.parametrize("name", ["data.parquet", "data.npz", "data.xlsx"])
def test_a_file_that_was_cut_short_is_said_to_be_damaged(name, tmp_path, save):
    path = tmp_path / name
    {"t": FRAME.to_parquet, "z": lambda path: np.savez(path, a=FRAME.a), "x": FRAME.to_excel}[name[-1]](path)
    with pytest.raises(DataError, match="damaged"):
        describe(save(path.read_bytes()[:-30], name))


def test_a_source_that_names_nothing_says_so(tmp_path, save):
    save("a\n1\n", "train [v2].csv")
    assert len(resolve(str(tmp_path / "train [v2].csv"))) == 1
    with pytest.raises(SpecError, match=r"did you mean 'train \[v2\].csv'"):
        resolve(str(tmp_path / "train v2.csv"))
    with pytest.raises(SpecError, match="No file matches"):
        resolve(str(tmp_path / "*.parquet"))


def test_a_gzip_bomb_is_refused_but_ordinary_repetition_is_not(save):
    with pytest.raises(DataError, match="expands too much"):
        describe(save(gzip.compress(b"n\n") + gzip.compress(b"0\n" * (4 << 20)) * 2000, "data.csv.gz"))
    assert describe(save(gzip.compress(b"n\n" + b"0\n" * 200_000), "data.csv.gz")).rows == 200_000


def test_a_cell_of_two_megabytes_is_read_and_one_past_the_limit_is_not(save, read, monkeypatch):
    path = save('t,n\na,1\n"' + "word\n" * 400_000 + 'end",2\nb,3\n')
    assert [len(text) for text in read(path).values["t"]] == [1, 2_000_003, 1]
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 1 << 20)
    with pytest.raises(DataError, match=r"too large, at .*line 3"):
        describe(path)


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (",".join(f"c{n}" for n in range(50_001)) + "\n" + "1," * 50_000 + "1\n", "data.csv", "too many columns"),
        ('{"a":' + "[" * 17 + "1" + "]" * 17 + "}\n", "data.jsonl", "nested too deeply"),
        ('{"a":' * 100_000 + "1" + "}" * 100_000 + "\n", "data.jsonl", "nested too deeply"),
        ("a\n" + "[" * 100_000 + "]" * 100_000 + "\n", "data.csv", "nested too deeply"),
    ],
    ids=["columns", "lists", "objects", "cell"],
)
def test_data_past_a_limit_is_refused(text, name, cause, save):
    with pytest.raises(DataError, match=cause):
        describe(save(text, name))


def test_an_impossible_shape_is_refused_before_anything_is_read(tmp_path, run_ingest):
    with pytest.raises(SpecError, match="4294967296, 4294967296"):
        run_ingest(tmp_path / "not-even-there.csv", features={"x": {"shape": [2**32, 2**32]}})
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (1, 2**32, 2**32)}
        )
    with pytest.raises(DataError, match="too large"):
        describe(str(tmp_path / "data.npz"))


@pytest.mark.parametrize(
    ("value", "with_gap"),
    [
        ("x", ["x", ""]),
        ("2021-03-04", ["2021-03-04", ""]),
        (3, [3, np.nan]),
        (True, ["true", ""]),
        (["x"], [["x"], []]),
        (2**60, [str(2**60), ""]),
    ],
)
def test_an_object_in_a_list_may_leave_a_field_out(value, with_gap, save, read):
    rows = [[{"sku": "a", "extra": value}, {"sku": "b"}], [{"sku": "c"}], []]
    result = read(save("\n".join(json.dumps({"items": items}) for items in rows), "data.jsonl"))
    assert result.values["items.sku"] == [["a", "b"], ["c"], []]
    np.testing.assert_equal(result.values["items.extra"], [with_gap, None, []])
