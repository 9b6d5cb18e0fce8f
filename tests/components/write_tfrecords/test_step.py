"""The step, on Beam, from a table of several parts."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components import DataError
from shapeline.components.lib.artifacts.findings import FindingsIndex, mask_file
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.table import Part, TableIndex
from shapeline.components.lib.artifacts.types import Findings, Records, Schema, Table
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.records.tf_reader import read_tables
from shapeline.components.write_tfrecords.settings import RecordSettings
from shapeline.components.write_tfrecords.step import write_tfrecords

PARTS = [("train", range(100)), ("eval", range(100, 110)), ("train", range(110, 300))]
REJECTED = [3, 50, 99]


@pytest.fixture
def inputs(tmp_path):
    table, schema, findings = Table(tmp_path / "table"), Schema(tmp_path / "schema"), Findings(tmp_path / "findings")
    features, parts = [Feature(name="n", dtype="int64")], []
    for number, (split, values) in enumerate(PARTS):
        parts.append(Part(path=f"{number}.parquet", split=split, rows=len(values), bytes=8 * len(values)))
        with (table / parts[-1].path).open_write() as file:
            pq.write_table(pa.table({"n": list(values)}), file)
    read = {"train": 290, "eval": 10}
    TableIndex(features=features, sources=[], parts=parts, rows_read=read, unreadable_rows={}).write(table)
    Contract(features=features).write(schema)
    mask_file(findings, parts[0]).write_bytes(np.packbits(np.isin(np.arange(100), REJECTED)).tobytes())
    FindingsIndex(verdict="warned", summary="", tfdv_ran=False, rows_read=read, rows_rejected={"train": 3}).write(
        findings
    )
    return table, schema, findings


def numbers_in(records, split):
    return pa.concat_tables(read_tables(records, split))["n"].to_pylist()


def test_shards_hold_the_accepted_rows_once_and_in_order(inputs, tmp_path):
    records = Records(tmp_path / "records")
    write_tfrecords(*inputs, records, RecordSettings(shard_megabytes=0.002))
    manifest = Manifest.read(records)
    assert numbers_in(records, "train") == [n for n in [*range(100), *range(110, 300)] if n not in REJECTED]
    assert numbers_in(records, "eval") == list(range(100, 110))
    assert [manifest.rows(split) for split in ("train", "eval", "test")] == [287, 10, 0]
    assert len(manifest.splits["train"]) > 2
    assert all(1000 < shard.bytes < 2500 for shard in manifest.splits["train"])


def test_a_second_run_gives_the_same_bytes_and_leaves_nothing_of_another(inputs, tmp_path):
    first, second = Records(tmp_path / "first"), Records(tmp_path / "second")
    write_tfrecords(*inputs, second, RecordSettings(shard_megabytes=0.002))
    for records in (first, second):
        write_tfrecords(*inputs, records, RecordSettings(compression="gzip"))
    contents = [{file.name: file.read_bytes() for file in records.files()} for records in (first, second)]
    assert contents[0] == contents[1]
    assert list(contents[0]) == ["eval-00000-of-00001.tfrecord.gz", "manifest.json", "train-00000-of-00001.tfrecord.gz"]


def test_rows_that_do_not_add_up_leave_no_records(inputs, tmp_path):
    (inputs[2] / "masks").remove()
    records = Records(tmp_path / "records")
    with pytest.raises(DataError, match=r"(?s)287 records.*290 records"):
        write_tfrecords(*inputs, records, RecordSettings())
    assert [file.name for file in records.files()] == ["_UNFINISHED"]
