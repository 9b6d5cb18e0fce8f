import datetime
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import describe, to_table
from shapeline.components.lib.sources.formats import parquet
from shapeline.components.lib.sources.formats.registry import open_file
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.spark_vectors import VECTOR

NEAR, FAR, EARLY = datetime.datetime(2021, 3, 4, 5), datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)
VECTORS = [
    {"type": 0, "size": 4, "indices": [1, 3], "values": [0.5, 1.5]},
    {"type": 1, "values": [1.0, 2.0, 3.0, 4.0]},
    None,
    {"type": 0, "size": 4, "indices": [], "values": []},
]
DENSE = [[0, 0.5, 0, 1.5], [1, 2, 3, 4], None, [0, 0, 0, 0]]


@pytest.fixture
def write(tmp_path):
    def write(columns, name="data.parquet", **options):
        pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), tmp_path / name, **options)
        return str(tmp_path / name)

    return write


def batches(path):
    return list(open_file(Location(path), ReadOptions()).read(None))


def test_sparks_timestamps_keep_far_dates(write, read):
    columns = {"when": [NEAR, FAR, EARLY, None], "inner": [{"times": [FAR], "n": 1}] * 4}
    values = read(write(columns, use_deprecated_int96_timestamps=True)).values
    assert (values["when"], values["inner.times"]) == (columns["when"], [[FAR]] * 4)


def test_sparks_timestamps_stay_in_nanoseconds_until_a_file_has_a_far_date(tmp_path, write, read):
    near = write({"when": [NEAR]}, "1.parquet", use_deprecated_int96_timestamps=True)
    assert read(near).types["when"] == "datetime64[ns]"
    write({"when": [{"at": FAR}]}, "nested.pq", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "nested.pq").values["when.at"] == [FAR]
    write({"when": [FAR]}, "2.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "*.parquet").values["when"] == [NEAR, FAR]


def test_sparks_vectors_are_one_feature_in_parquet_json_and_pandas(write, save, read):
    path = write({"v": pa.array(VECTORS, VECTOR)})
    assert (read(path).values, read(path).types) == ({"v": DENSE}, {"v": ("float64", (4,))})
    assert read(save("\n".join(json.dumps({"v": vector}) for vector in VECTORS), "data.jsonl")).values == {"v": DENSE}
    assert to_table(pd.read_parquet(path))[0].to_pydict() == {"v": DENSE}


@pytest.mark.parametrize("indices", [[1, 4], [-1, 2], [1]])
def test_a_sparse_vector_whose_indices_do_not_fit_is_refused(indices, write):
    with pytest.raises(DataError, match="fields of a Spark vector"):
        describe(write({"v": pa.array([VECTORS[0] | {"indices": indices}], VECTOR)}))


@pytest.mark.parametrize(
    "value",
    ["x" * 10_000, ["x" * 5000] * 2, {"text": b"x" * 10_000}, VECTORS[0] | {"size": 1250}],
    ids=["text", "list", "struct", "sparse vector"],
)
def test_values_that_are_small_only_in_the_file_are_expanded_a_few_at_a_time(value, write, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 100_000)
    found = batches(write({"v": [value] * 300}, row_group_size=128))
    assert [row for batch in found for row in batch.rows] == list(range(1, 301))
    assert max(column.nbytes for batch in found for column in batch.columns.values()) < 120_000


def test_small_row_groups_with_their_own_dictionaries_make_one_batch(write):
    columns = {"word": [f"w{n}" for n in range(9)], "words": [[f"w{n}", "x"] for n in range(9)]}
    (batch,) = batches(write(columns, row_group_size=2))
    assert {name: column.to_pylist() for name, column in batch.columns.items()} == columns


def test_a_repeated_name_is_numbered(write, read):
    result = read(write(pa.table([["a"], ["b"]], names=["q", "q"])))
    assert result.values == {"q": ["a"], "q.1": ["b"]}
    assert "'q.1'" in result.notes


def test_an_encoding_that_pyarrow_lacks_is_not_called_damage(write):
    path = Location(write({"n": [1, 2]}, use_dictionary=False, compression="none"))
    # A page's header: two values, and then the encoding, here changed from PLAIN to a number that none has yet.
    path.write_bytes(path.read_bytes().replace(b"\x2c\x15\x04\x15\x00", b"\x2c\x15\x04\x15\x3e", 1))
    with pytest.raises(DataError, match=r"(?s)does not support.*Python 3\.12"):
        describe(path.uri)


@pytest.mark.parametrize("item", [{"type": 1, "values": [1, 2]}, {"type": 0, "values": [0.5]}])
def test_other_objects_with_a_type_and_values_are_no_vectors(item, save, read):
    assert list(read(save(json.dumps({"a": item}), "data.jsonl")).values) == ["a.type", "a.values"]


def test_a_timestamp_that_an_object_in_a_list_leaves_out_is_blank(write, read):
    (times,) = read(write({"items": [[{"at": NEAR}, {}]]})).values["items.at"]
    assert times == ["2021-03-04T05:00:00.000000", ""]
