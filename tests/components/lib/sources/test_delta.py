"""A Delta table is read as the deltalake library reads it, with the oldest rows first."""

import datetime
import json
import pickle
import shutil
import struct
import sys
import zlib
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.core.contract import ColumnReading, Feature, Reading
from shapeline.components.lib.core.errors import DataError, SpecError, StorageError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.for_model import ModelReader
from shapeline.components.lib.sources.paths import resolve, takes_in
from shapeline.components.lib.sources.registry import delta_snapshot, open_source, pinned
from tests.fixtures.delta import actions_of, commit, live_rows, upload, write_delta
from tests.fixtures.reading import card_of


@pytest.fixture
def table(tmp_path):
    """Three appends, of the ids 0 to 8."""
    for start in (0, 3, 6):
        write_delta(tmp_path / "table", {"id": range(start, start + 3), "name": ["a", "b", "c"]})
    return tmp_path / "table"


def rows_of(result):
    return sorted(zip(*result.values.values(), strict=True), key=repr)


def test_the_rows_are_the_librarys_after_each_kind_of_commit(tmp_path, read):
    def check(rows):
        assert len(live_rows(tmp_path)) == rows
        assert rows_of(read(tmp_path)) == live_rows(tmp_path)

    write_delta(tmp_path, {"id": range(50), "name": ["old"] * 50})
    write_delta(tmp_path, {"id": range(4), "name": list("abcd")}, mode="overwrite")
    delta = write_delta(tmp_path, {"id": range(4, 8), "name": list("efgh")})
    check(8)
    delta.delete("id = 1")
    delta.update({"name": "'changed'"}, predicate="id > 5")
    check(7)
    delta.optimize.compact()
    delta.create_checkpoint()
    for version in range(delta.version()):
        (tmp_path / f"_delta_log/{version:020}.json").unlink()
    check(7)
    write_delta(tmp_path, {"id": [8], "name": ["i"], "added": [0.5]}, schema_mode="merge")
    check(8)
    assert read(tmp_path).values["added"] == [None] * 7 + [0.5]


def test_the_oldest_rows_come_first_even_from_a_checkpoint(tmp_path, read):
    for start, end in [(0, 20_000), (20_000, 20_001), (20_001, 29_000), (29_000, 29_005)]:
        delta = write_delta(tmp_path, {"id": range(start, end)})
        if end == 29_000:
            delta.create_checkpoint()
    assert read(tmp_path).values["id"] == list(range(29_005))


def test_files_without_statistics_come_in_order_too(tmp_path, read):
    table = tmp_path / "table"
    for version in range(3):
        write_delta(table, {"id": range(3 * version, 3 * version + 3)})
        others = [{kind: each} for kind in ("protocol", "metaData") for each in actions_of(table, version, kind)]
        commit(table, version, *others, {"add": actions_of(table, version, "add")[0] | {"stats": None}})
    assert read(table).values["id"] == list(range(9))


@pytest.mark.parametrize(
    "dated",
    [
        {"day": [datetime.date(2024, 2, 1), datetime.date(2024, 10, 1), datetime.date(2025, 1, 1)]},
        {"dt": ["2024-02-01", "2024-10-01", "2025-01-01"]},
        {"month": [2, 10, 1], "year": [2024, 2024, 2025]},
    ],
)
def test_a_partition_of_dates_keeps_its_place_when_it_is_rewritten(dated, tmp_path, read):
    delta = write_delta(tmp_path, {"id": [0, 1, 2], "name": list("abc"), **dated}, partition_by=list(dated))
    delta.update({"name": "'changed'"}, predicate="id = 0")
    assert read(tmp_path).values["id"] == [0, 1, 2]


def test_partitions_keep_their_types_and_odd_values(tmp_path, read):
    partitions = {"zip": ["00501", "a/b=c %41+é", None], "n": [None, -1, 2], "flag": [True, None, False]}
    write_delta(tmp_path, {"id": [0, 1, 2], **partitions}, partition_by=list(partitions))
    result = read(tmp_path)
    assert result.types == {"id": "int64", "zip": "string", "n": "int64", "flag": "bool"}
    assert rows_of(result) == list(zip([0, 1, 2], *partitions.values(), strict=True))


def test_columns_are_typed_as_those_of_a_parquet_file(tmp_path, read):
    columns = {
        "price": [Decimal("1.25"), None],
        "at": pa.array([0, 1_700_000_000_000_001], pa.timestamp("us", "UTC")),
        "tags": [["a", "b"], []],
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
        "user": [{"name": "Ann", "age": 3}, {"name": None, "age": 4}],
        "counts": pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int64())),
        "blob": [b"\xff\0", None],
        "ratio": [float("nan"), 0.5],
    }
    write_delta(tmp_path / "table", columns)
    pq.write_table(pa.table(columns), tmp_path / "plain.parquet")
    delta, plain = read(tmp_path / "table"), read(tmp_path / "plain.parquet")
    assert (delta.values, delta.types) == (plain.values, plain.types)
    assert delta.values["user.name"] == ["Ann", None]


@pytest.mark.parametrize(("mode", "partitions"), [("name", []), ("id", []), ("name", ["old"])])
def test_a_renamed_column_has_its_new_name(mode, partitions, tmp_path, read):
    options = {"configuration": {"delta.columnMapping.mode": mode}, "partition_by": partitions}
    write_delta(tmp_path, {"id": [1, 2], "old": ["2024-01-01", "2024-01-02"]}, **options)
    (metadata,) = actions_of(tmp_path, 0, "metaData")
    assert "physicalName" in metadata["schemaString"]
    schema = metadata["schemaString"].replace('"old"', '"new a"')
    renamed = {"schemaString": schema, "partitionColumns": ["new a"] if partitions else []}
    commit(tmp_path, 1, {"metaData": metadata | renamed})
    assert read(tmp_path).values == {"id": [1, 2], "new a": ["2024-01-01", "2024-01-02"]}


def delete_by_vector(table):
    """Delete the rows 0 and 2 of the second append. The file's name is the example in Delta's PROTOCOL.md."""
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIHH", 12346, 1, 0, 1, 16, 0, 2)
    (table / "ab").mkdir()
    content = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin").write_bytes(content)
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "cardinality": 2}
    (added,) = actions_of(table, 1, "add")
    commit(
        table,
        3,
        {"protocol": protocol_with("deletionVectors")},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"sizeInBytes": len(bitmap)}}},
    )


def protocol_with(feature):
    return {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [feature], "writerFeatures": [feature]}


def test_rows_that_a_deletion_vector_deletes_are_not_read(table):
    delete_by_vector(table)
    # The engine's own order for such a table differs from one scan to the next.
    (reader,), _ = open_source(str(table)).open()
    assert {tuple(next(reader.read(None)).columns["id"].to_pylist()) for _ in range(20)} == {(0, 1, 2, 4, 6, 7, 8)}


def test_a_model_of_decimal_commas_reads_a_list_of_decimals_by_value(tmp_path):
    write_delta(tmp_path, {"pair": [[Decimal("1.125"), Decimal("2.500")]]})
    feature = Feature(name="pair", dtype="float32", kind="number", shape=(2,))
    card = card_of([feature], Reading(columns={"pair": ColumnReading(decimal=",")}))
    [rows] = ModelReader(card).open(str(tmp_path)).tables()
    assert rows["pair"].to_pylist() == [[1.125, 2.5]]


def test_a_feature_that_the_library_lacks_is_named(table, read):
    commit(table, 3, {"protocol": protocol_with("rowShuffling")})
    with pytest.raises(DataError, match="rowShuffling"):
        read(table)


def test_a_variant_column_is_not_read_as_its_encoded_bytes(tmp_path, read):
    write_delta(tmp_path, {"id": [1], "payload": [{"metadata": b"\1\0\0", "value": b"\x0c\1"}]})
    (metadata,) = actions_of(tmp_path, 0, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][1]["type"] = "variant"
    metadata["schemaString"] = json.dumps(schema)
    commit(tmp_path, 1, {"protocol": protocol_with("variantType")}, {"metaData": metadata})
    result = read(tmp_path)
    assert (result.values, "skipped 'payload', of the type VARIANT" in result.notes) == ({"id": [1]}, True)


def test_a_shallow_clone_is_refused(table, read):
    commit(table, 3, {"add": actions_of(table, 0, "add")[0] | {"path": "/elsewhere/part-0.parquet"}})
    with pytest.raises(DataError, match="shallow clone"):
        read(table)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table, file: file.unlink(), "has lost a file"),
        (lambda table, file: file.write_bytes(file.read_bytes()[:-20]), "is damaged"),
        (lambda table, file: (table / f"_delta_log/{1:020}.json").unlink(), "is damaged"),
        (lambda table, file: (table / f"_delta_log/{2:020}.json").write_text('{"add": {"pa'), "is damaged"),
        (lambda table, file: [each.unlink() for each in table.glob("_delta_log/*")], "has no commit"),
    ],
)
def test_a_damaged_table_is_refused(damage, message, table, read):
    damage(table, table / actions_of(table, 1, "add")[0]["path"])
    with pytest.raises(DataError, match=message):
        read(table)


def test_without_the_library_the_table_is_not_read_as_parquet(table, read, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(SpecError, match=r"pip install .*\[delta\]"):
        read(table)


def test_a_folder_may_have_an_odd_name(table, read):
    assert read(table.rename(table.with_name("a [1] 100%41 #é?"))).values["id"] == list(range(9))


def test_a_reader_keeps_to_its_version_while_a_writer_commits(table, read):
    (reader,), _ = open_source(str(table)).open()
    at_start = pinned(str(table))
    write_delta(table, {"id": [99], "name": ["z"]}, mode="overwrite").create_checkpoint()
    (batch,) = pickle.loads(pickle.dumps(reader)).read(None)
    assert batch.columns["id"].to_pylist() == read(at_start).values["id"] == list(range(9))
    assert read(table).values["id"] == [99]


def test_a_version_can_be_named(table, read):
    result = read(f"{table}@v1")
    assert (result.values["id"], "read version 1" in result.notes) == (list(range(6)), True)
    with pytest.raises(SpecError, match=r"no version 7.\s+expected\s+0 to 2"):
        read(f"{table}@v7")


def test_the_fingerprint_is_that_of_the_table_and_its_version(table, tmp_path):
    def fingerprint(location):
        return delta_snapshot(str(location)).sha256

    before, copy = fingerprint(table), shutil.copytree(table, tmp_path / "copy")
    (table / "part-left-by-a-failed-writer.parquet").write_bytes(b"PAR1")
    assert fingerprint(table) == fingerprint(copy) == before
    for folder in (table, copy):
        write_delta(folder, {"id": [9], "name": [folder.name]})
    assert len({before, fingerprint(table), fingerprint(copy)}) == 3
    assert fingerprint(f"{table}@v2") == before


def test_a_copy_of_its_listed_files_is_the_same_table(table, tmp_path, read):
    delete_by_vector(table)
    write_delta(table, {"id": [99], "name": ["z"]})
    for file in resolve(f"{table}@v3"):
        file.copy_to(Location(tmp_path / "copy") / file.relative_to(Location(table)))
    assert read(tmp_path / "copy").values["id"] == [0, 1, 2, 4, 6, 7, 8]
    assert len(list(tmp_path.glob("copy/*.parquet"))) == 3
    assert takes_in(f"{table}@v3", Location(table / "predictions.parquet"))


INSIDE = ["table/*/*.parquet", "table/region=x", "table/region=x/*", "table/**", "table/_delta_log", "*", "tab*", "."]


@pytest.mark.parametrize("source", INSIDE)
def test_the_files_of_a_table_are_never_read_without_its_log(source, tmp_path, read):
    write_delta(tmp_path / "table", {"id": [1, 2], "region": ["x", "y"]}, partition_by=["region"])
    with pytest.raises(DataError, match=f"give the folder {tmp_path}/table as"):
        read(f"{tmp_path}/{source}")


def test_a_data_file_of_a_table_is_refused_but_a_file_beside_the_table_is_read(table, save, read):
    with pytest.raises(DataError, match="can only be read whole"):
        read(next(table.glob("*.parquet")))
    save("n\n1\n", "a.csv")
    assert read(table.parent / "*.csv").values == {"n": [1]}


def test_a_table_in_a_bucket(each_bucket, tmp_path, read):
    regions = ["a/b %41+é", None]
    write_delta(tmp_path, {"id": [0, 1], "region": regions}, partition_by=["region"]).create_checkpoint()
    write_delta(tmp_path, {"id": [2, 3], "region": ["x", "x"]}).delete("id = 2")
    uri = upload(tmp_path, each_bucket)
    assert rows_of(read(uri)) == live_rows(tmp_path) == [(0, regions[0]), (1, None), (3, "x")]
    assert len(read(f"{uri}@v1").values["id"]) == 4
    assert delta_snapshot(uri).sha256 == delta_snapshot(str(tmp_path)).sha256
    for source in (f"{uri}/region=x", f"{uri}/*/*.parquet", each_bucket.uri):
        with pytest.raises(DataError, match=f"give the folder {uri} as"):
            read(source)


def test_a_store_that_fails_is_not_taken_for_a_damaged_table(each_bucket, proxy, impatient, table, read):
    uri = upload(table, each_bucket)
    proxy.fail(r"GET .*\.parquet")
    with pytest.raises(StorageError, match="run it again"):
        read(uri)
