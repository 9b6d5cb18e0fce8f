"""TFRecord writing beside the stock ways, in rows per CPU-second: `python -m benchmarks.records_speed`.

Every contender starts from the same table in memory and ends with a file on disk. tfx_bsl has no writer, so its
encoder is timed with ours, and again, beside our encoder, with tf.io.TFRecordWriter.
"""

import argparse
import json
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shapeline.components.lib.artifacts.manifest import Manifest, plan_encodings
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import write_shard

from .data_sets import VECTOR_WIDTH, flights_csv, vectors_table

tf = import_quietly("tensorflow")

PEER_BATCH_BYTES = 1 << 20
VECTORS = [Feature(name="embedding", dtype="float32", shape=(VECTOR_WIDTH,)), Feature(name="label", dtype="int64")]


def flights_table(folder: Path, rows: int) -> tuple[pa.Table, list[Feature]]:
    options = pyarrow.csv.ConvertOptions(column_types={"time_hour": pa.string()}, strings_can_be_null=True)
    table = pyarrow.csv.read_csv(flights_csv(folder, rows), convert_options=options).combine_chunks()
    return table, [Feature(name=field.name, dtype=str(field.type)) for field in table.schema]


def example_of(row: dict[str, Any]) -> bytes:
    """Serialize one row in the way that TensorFlow's tutorial teaches."""
    features = {}
    for name, value in row.items():
        if isinstance(value, str):
            features[name] = tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))
        elif isinstance(value, int):
            features[name] = tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            features[name] = tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def python_rows(table: pa.Table) -> list[dict[str, Any]]:
    columns = [
        [vector.tolist() for vector in column.to_numpy()] if pa.types.is_list(column.type) else column.to_pylist()
        for column in table.columns
    ]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def list_batches(table: pa.Table) -> list[pa.RecordBatch]:
    """Put the table in the form that tfx_bsl asks for: every column a list, null where missing."""
    columns = []
    for column in table.columns:
        array = column.combine_chunks()
        if pa.types.is_string(array.type):
            array = array.cast(pa.binary())
        if not pa.types.is_list(array.type):
            valid = array.is_valid().to_numpy(zero_copy_only=False)
            offsets = pa.array(np.append(0, np.cumsum(valid)).astype(np.int32), mask=np.append(~valid, False))
            array = pa.ListArray.from_arrays(offsets, array.drop_null())
        columns.append(array)
    rows = max(1, PEER_BATCH_BYTES * table.num_rows // table.nbytes)
    return pa.table(columns, table.column_names).to_batches(rows)


def write_with_tensorflow(path: Path, records: Iterable[bytes]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)


def drain(encode: Callable[[], Iterator[Any]]) -> None:
    for _ in encode():
        pass


def first_examples(path: Path) -> list[dict[str, Any]]:
    records = tf.data.TFRecordDataset(str(path)).take(1000).as_numpy_iterator()
    features = (tf.train.Example.FromString(record).features.feature for record in records)
    return [{name: value for name, value in each.items() if value.WhichOneof("kind")} for each in features]


def measure(name: str, table: pa.Table, features: list[Feature], folder: Path, repeats: int) -> dict[str, Any]:
    manifest = Manifest(contract=Contract(features=tuple(features)), encodings=plan_encodings(features))
    encoder = import_quietly("tfx_bsl.coders.example_coder").RecordBatchToExamplesEncoder()
    # The peers' inputs are made ready outside the timing. The loop is slow and steady, so it gets a tenth of the rows.
    loop_rows, batches = python_rows(table.slice(0, table.num_rows // 10)), list_batches(table)

    def ours() -> Iterator[Any]:
        return encode_examples(table, manifest)

    def theirs() -> Iterator[Any]:
        return map(encoder.encode, batches)

    contenders: dict[str, Callable[[Path], object]] = {
        "shapeline": lambda path: write_shard(Location(path), ours(), "none"),
        "per_row_loop": lambda path: write_with_tensorflow(path, map(example_of, loop_rows)),
        "tfx_bsl": lambda path: write_shard(Location(path), theirs(), "none"),
        "shapeline_with_tf_writer": lambda path: write_with_tensorflow(path, chain.from_iterable(ours())),
        "tfx_bsl_with_tf_writer": lambda path: write_with_tensorflow(path, chain.from_iterable(theirs())),
    }
    speeds = dict.fromkeys(contenders, 0.0)
    path, expected = folder / "records.tfrecord", None
    for _ in range(repeats):
        for contender, write in contenders.items():
            start = time.process_time()
            write(path)
            rows = len(loop_rows) if contender == "per_row_loop" else table.num_rows
            speeds[contender] = max(speeds[contender], rows / (time.process_time() - start))
            found = first_examples(path)[: len(loop_rows)]
            if found != (expected := expected or found):
                raise SystemExit(f"{contender} wrote other Examples than shapeline did.")
            path.unlink()
    for contender, encode in {"shapeline_encoder_alone": ours, "tfx_bsl_encoder_alone": theirs}.items():
        seconds = timeit.repeat(partial(drain, encode), timer=time.process_time, number=1, repeat=repeats)
        speeds[contender] = table.num_rows / min(seconds)
    return {
        "data": name,
        "rows": table.num_rows,
        "rows_per_cpu_second": {contender: round(speed) for contender, speed in speeds.items()},
        "times_per_row_loop": round(speeds["shapeline"] / speeds["per_row_loop"], 2),
        "times_tfx_bsl": round(speeds["shapeline"] / speeds["tfx_bsl"], 2),
        "times_tfx_bsl_with_tf_writer": round(speeds["shapeline_with_tf_writer"] / speeds["tfx_bsl_with_tf_writer"], 2),
        "times_tfx_bsl_encoder_alone": round(speeds["shapeline_encoder_alone"] / speeds["tfx_bsl_encoder_alone"], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=336_776, help="rows of the flights table")
    parser.add_argument("--vectors", type=int, default=50_000, help="rows of vectors")
    parser.add_argument("--repeats", type=int, default=5, help="each contender's best run counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print(json.dumps(measure("flights", *flights_table(folder, arguments.flights), folder, arguments.repeats)))
        print(json.dumps(measure("vectors", vectors_table(arguments.vectors), VECTORS, folder, arguments.repeats)))


if __name__ == "__main__":
    main()
