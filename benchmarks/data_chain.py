"""From a data file to validated records, beside the stock chain: `python -m benchmarks.data_chain`.

Each contender is a new process, so its time includes its imports. The stock chain is TFDV's statistics from the CSV
file, its schema and its anomalies, then one tf.train.Example per row through beam.io.WriteToTFRecord.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from tensorflow_metadata.proto.v0 import schema_pb2

from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.container import read_blocks

from .data_sets import flights_csv, vectors_table
from .measuring import check_rows, measured, report, run_to_records

ROW_GROUP = 5_000


def stock_chain(data: Path, out: Path) -> None:
    tfdv, tf, beam = map(import_quietly, ("tensorflow_data_validation", "tensorflow", "apache_beam"))
    # The default runner would first try to download a Prism binary.
    runner = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    options = beam.options.pipeline_options.PipelineOptions([runner])
    statistics = tfdv.generate_statistics_from_csv(str(data), pipeline_options=options)
    schema = tfdv.infer_schema(statistics)
    tfdv.validate_statistics(statistics, schema)
    kinds = {feature.name: schema_pb2.FeatureType.Name(feature.type) for feature in schema.feature}
    with data.open() as file:
        names = next(csv.reader(file))

    def example(line: str) -> bytes:
        features = {}
        for name, cell in zip(names, next(csv.reader([line])), strict=True):
            if not cell:
                continue
            if kinds[name] == "INT":
                features[name] = tf.train.Feature(int64_list=tf.train.Int64List(value=[int(cell)]))
            elif kinds[name] == "FLOAT":
                features[name] = tf.train.Feature(float_list=tf.train.FloatList(value=[float(cell)]))
            else:
                features[name] = tf.train.Feature(bytes_list=tf.train.BytesList(value=[cell.encode()]))
        return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()

    with beam.Pipeline(options=options) as pipeline:
        lines = pipeline | beam.io.ReadFromText(str(data), skip_header_lines=1)
        _ = lines | beam.Map(example) | beam.io.WriteToTFRecord(str(out / "records"))


def run_stock(data: Path, rows: int) -> dict[str, float]:
    out = data.with_name("stock")
    used = measured([sys.executable, "-m", "benchmarks.data_chain", "--stock", str(data), str(out)])
    check_rows(
        "the stock chain", sum(len(batch) for file in Location(out).files() for batch in read_blocks(file)), rows
    )
    shutil.rmtree(out)
    return used


def vectors_parquet(folder: Path, rows: int) -> Path:
    path, group = folder / f"vectors-{rows}.parquet", vectors_table(min(rows, ROW_GROUP))
    with pq.ParquetWriter(path, group.schema, use_dictionary=False) as writer:
        for start in range(0, rows, ROW_GROUP):
            writer.write_table(group.slice(0, rows - start))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the flights table")
    parser.add_argument("--vectors", type=int, default=50_000, help="rows of vectors")
    parser.add_argument("--only", choices=["stock", "scaling"], help="run one of the two comparisons")
    parser.add_argument("--stock", nargs=2, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stock:
        stock_chain(*arguments.stock)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), arguments.rows
        data = flights_csv(folder, rows)
        ours = run_to_records(data, rows, folder)
        if arguments.only != "scaling":
            report(f"{rows:,} flights beside the stock chain", shapeline=ours, stock=run_stock(data, rows))
        if arguments.only != "stock":
            tenfold = run_to_records(flights_csv(folder, 10 * rows), 10 * rows, folder)
            report(f"{rows:,} flights, and ten times as many", base=ours, tenfold=tenfold)
            sizes = (arguments.vectors, 10 * arguments.vectors)
            base, tenfold = (run_to_records(vectors_parquet(folder, size), size, folder) for size in sizes)
            report(f"{arguments.vectors:,} vectors, and ten times as many", base=base, tenfold=tenfold)


if __name__ == "__main__":
    main()
