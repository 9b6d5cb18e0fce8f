"""Statistics beside `tfdv.generate_statistics_from_csv`, per CPU-second: `python -m benchmarks.statistics_speed`.

`ratio` times compute_statistics alone, and `ratio_with_ingest` adds the reading of the file. TFDV's CSV reader has no
vectors, so it gets each of their elements as a column, and its figures are pooled for the comparison.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shapeline.components.compute_statistics.settings import StatisticsSettings
from shapeline.components.compute_statistics.step import compute_statistics
from shapeline.components.ingest.step import ingest
from shapeline.components.lib.artifacts.profile import FeatureProfile, Profile
from shapeline.components.lib.artifacts.types import Statistics, Table
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.schema.statistics import profile_split
from shapeline.components.lib.sources.options import IngestSettings

from .data_sets import VECTOR_WIDTH, flights_csv, vectors

tfdv = import_quietly("tensorflow_data_validation")
beam = import_quietly("apache_beam")

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def stock_statistics(file: Path) -> dict[str, FeatureProfile]:
    # The default runner would first try to download a Prism binary.
    runner = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    options = beam.options.pipeline_options.PipelineOptions([runner])
    statistics = tfdv.generate_statistics_from_csv(str(file), pipeline_options=options)
    return profile_split(statistics.datasets[0]).features


def pooled(profiles: list[FeatureProfile], *, as_elements: bool = False) -> tuple[float, ...]:
    """Give the count, missing, mean, min and max of a feature's splits, or of the columns that are its elements."""
    count, missing = sum(p.count for p in profiles), sum(p.missing for p in profiles)
    counts = (count / len(profiles), missing) if as_elements else (count, missing)
    numbers = [(p.count, p.mean, p.min, p.max) for p in profiles if p.mean is not None]
    if not numbers:
        return counts
    weights, means, lows, highs = np.array(numbers).T
    return *counts, np.average(means, weights=weights), lows.min(), highs.max()


def compare(name: str, ours_file: Path, stock_file: Path, folder: Path) -> dict[str, Any]:
    table, statistics = Table(folder / f"{name}-table"), Statistics(folder / f"{name}-statistics")
    _, ingest_seconds = timed(lambda: ingest(table, IngestSettings(), str(ours_file)))
    _, our_seconds = timed(lambda: compute_statistics(table, statistics, StatisticsSettings()))
    stock, stock_seconds = timed(lambda: stock_statistics(stock_file))

    splits = Profile.read(statistics).splits.values()
    for feature in next(iter(splits)).features:
        ours = pooled([split.features[feature] for split in splits])
        elements = [stock[column] for column in stock if column.partition(":")[0] == feature]
        theirs = pooled(elements, as_elements=True)
        if not all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-9) for a, b in zip(ours, theirs, strict=True)):
            raise SystemExit(f"The statistics of {feature} differ: {ours} against TFDV's {theirs}.")
    rows = sum(split.rows for split in splits)
    return {
        "data": name,
        "rows": rows,
        "rows_per_cpu_second": round(rows / our_seconds),
        "stock_rows_per_cpu_second": round(rows / stock_seconds),
        "ratio": round(stock_seconds / our_seconds, 1),
        "ratio_with_ingest": round(stock_seconds / (our_seconds + ingest_seconds), 1),
    }


def write_vectors(folder: Path, rows: int) -> tuple[Path, Path]:
    data = vectors(rows)
    arrays, text = folder / "vectors.npz", folder / "vectors.csv"
    np.savez(arrays, embedding=data["embedding"], label=data["label"])
    header = ",".join([*(f"embedding:{element}" for element in range(VECTOR_WIDTH)), "label"])
    np.savetxt(text, np.column_stack([data["embedding"], data["label"]]), "%.9g", ",", header=header, comments="")
    return arrays, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=336_776, help="rows of the flights table")
    parser.add_argument("--vectors", type=int, default=10_000, help="rows of 768-wide vectors")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flights = flights_csv(folder, arguments.flights)
        print(json.dumps(compare("flights", flights, flights, folder)), flush=True)
        print(json.dumps(compare("vectors", *write_vectors(folder, arguments.vectors), folder)), flush=True)


if __name__ == "__main__":
    main()
