"""Replays real history through the checks of data alone, beside TFDV's drift comparator.

`python -m benchmarks.data_gates [--bike FOLDER]`. Each week is checked as a scoring batch and as the newest rows of a
training file, untouched and then broken. The baseline advances only on a week that passes. No model is trained.
"""

import argparse
import contextlib
import io
import itertools
import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from shapeline.components import DataError
from shapeline.components.compute_statistics.settings import StatisticsSettings
from shapeline.components.compute_statistics.step import compute_statistics
from shapeline.components.infer_schema.settings import SchemaSettings
from shapeline.components.infer_schema.step import infer_schema
from shapeline.components.ingest.step import ingest
from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.model_card import DeviceReport, ModelCard
from shapeline.components.lib.artifacts.types import Findings, Schema, Statistics, Table
from shapeline.components.lib.checks.new_data import NewDataCheck, check_files
from shapeline.components.lib.checks.reference import write_reference
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.dataset import in_this_process
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.sources.options import DataOptions, IngestSettings, SplitOptions
from shapeline.components.validate_data.settings import ValidationSettings
from shapeline.components.validate_data.step import validate_data

from . import faults, histories
from .histories import History

UNTOUCHED = "untouched"
PEER_THRESHOLDS = (0.1, 0.5)
CALENDAR = ("month", "day", "season", "yr", "mnth")
"""TFDV is spared these in an untouched week, since they alone would make it stop every one."""
DRAWN_FAULTS = 3
"""How many of a week's ten faults also go through training's steps and TFDV, which are far slower than scoring."""


def columns_that_stopped(found: FindingsIndex) -> set[str | None]:
    errors = {each.feature for each in found.anomalies if each.severity == "error"}
    return errors | {fault.column for fault in found.faults} if found.verdict == "failed" else set()


def check_training(history: History, rows: pd.DataFrame, run: Path, baseline: Path | None) -> set[str | None]:
    """Run the data steps of `{data: {split: {time: ...}}, label: ..., validation: {baseline: ...}}`."""
    shutil.rmtree(run, ignore_errors=True)
    run.mkdir()
    rows.to_csv(run / "train.csv", index=False)
    table, statistics = Table(run / "table"), Statistics(run / "statistics")
    schema, findings, label = Schema(run / "schema"), Findings(run / "findings"), (history.label,)
    ingest(table, IngestSettings(label=label, split=SplitOptions(time=history.time)), str(run / "train.csv"))
    compute_statistics(table, statistics, StatisticsSettings(label=label))
    infer_schema(table, statistics, schema, SchemaSettings(label=label))
    with contextlib.suppress(DataError):
        validate_data(table, statistics, schema, findings, ValidationSettings(), str(baseline or ""))
    return columns_that_stopped(FindingsIndex.read(findings))


def keep_as_model(run: Path, model: Path) -> None:
    """Write all of a model but its weights, which no check reads."""
    devices = DeviceReport(devices=[], memory="", mixed_precision=False)
    contract, folder = Contract.read(Location(run / "schema")), Location(model)
    ModelCard(contract=contract, inputs=[], members=[], bias=[], target_mean=[], trace=[], devices=devices).write(
        folder
    )
    write_reference(folder, Location(run / "schema"), Location(run / "statistics"))


def check_scoring(rows: pd.DataFrame, model: Path) -> set[str | None]:
    file = model.with_name("batch.csv")
    rows.to_csv(file, index=False)
    check, out = NewDataCheck(Location(model), for_report=False), Location(model.with_name("checked"))
    return columns_that_stopped(check_files(check, str(file), DataOptions(), out, in_this_process))


def peer_distances(trained: DatasetFeatureStatisticsList, rows: pd.DataFrame) -> dict[str, float]:
    """Give stock TFDV's drift of each column: Jensen-Shannon for numbers, and the L-infinity distance for strings."""
    library = tfdv.load()
    schema = library.infer_schema(trained)
    for feature in schema.feature:
        measure = "infinity_norm" if feature.type == schema_pb2.BYTES else "jensen_shannon_divergence"
        getattr(feature.drift_comparator, measure).threshold = 1
    new = library.generate_statistics_from_dataframe(rows)
    found = library.validate_statistics(new, schema, previous_statistics=trained).drift_skew_info
    measured = {each.path.step[0]: each.drift_measurements[0].value for each in found if each.drift_measurements}
    return {name: distance for name, distance in measured.items() if name in rows}


def _names(stopped: set[str | None], broken: tuple[str, ...]) -> bool:
    return bool(stopped.intersection(broken) if broken else stopped)


def replay(history: History, is_growing: bool, folder: Path) -> dict[str, dict[str, list[bool]]]:
    """Give, by checker and by fault, whether each period was stopped; for a fault, with its column named."""
    stopped: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    random, run, model = np.random.default_rng(0), folder / "run", folder / "model"
    windows = list(history.windows(is_growing))
    stopped["training"][UNTOUCHED].append(bool(check_training(history, windows[0][1], run, None)))
    keep_as_model(run, model)
    for (_, before), (number, window) in itertools.pairwise(windows):
        week, old = history.period(number), window[history.periods[window.index] < number]
        read = [each.name for each in ModelCard.read(Location(model)).contract.inputs if each.name != history.time]
        trained = tfdv.load().generate_statistics_from_dataframe(before[read])
        broken = list(faults.each_fault(week, read, random))
        for fault, columns, rows in [*broken, (UNTOUCHED, (), week)]:
            stopped["scoring"][fault].append(_names(check_scoring(rows, model), columns))
        drawn = [broken[position] for position in random.permutation(len(broken))[:DRAWN_FAULTS]]
        for fault, columns, rows in [*drawn, (UNTOUCHED, (), week)]:
            stopped["training"][fault].append(
                _names(check_training(history, pd.concat([old, rows]), run, model), columns)
            )
            distances = peer_distances(trained, rows[list(columns) or [name for name in read if name not in CALENDAR]])
            for threshold in PEER_THRESHOLDS:
                stopped[f"TFDV at {threshold}"][fault].append(max(distances.values(), default=0) > threshold)
        if not stopped["training"][UNTOUCHED][-1]:
            keep_as_model(run, model)
    return stopped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bike", type=Path, help="the folder of the bike data: train.csv.gz and test.csv.gz")
    options = parser.parse_args()
    for history in [histories.flights(), *([histories.bike(options.bike)] if options.bike else [])]:
        for window in ("sliding", "growing"):
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
                stopped = replay(history, window == "growing", Path(folder))
            for checker, by_fault in stopped.items():
                gross = [each for fault in (*faults.GROSS, faults.SWAPPED) for each in by_fault[fault]]
                counts = {fault: [sum(each), len(each)] for fault, each in (by_fault | {"gross": gross}).items()}
                print(json.dumps({"history": history.name, "window": window, "checker": checker, **counts}), flush=True)


if __name__ == "__main__":
    main()
