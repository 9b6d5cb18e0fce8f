"""`fit`: a whole run from a DataFrame, for notebooks."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location, names_shown_from
from shapeline.components.lib.core.versioned_json import map_leaves
from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.step_api.settings_errors import validated
from shapeline.pipelines.spec.model import Spec

from .run import run

if TYPE_CHECKING:
    from shapeline.components.lib.models.load import TrainedModel

_SPLITS = ("train", "eval", "test")


def fit(
    frame: object, label: str | list[str], out: str | os.PathLike[str] | None = None, **spec_keys: Any
) -> "TrainedModel":
    """Run the whole pipeline on a DataFrame, and return the model as `load_model` does. A notebook shows its report.

    `spec_keys` are the spec's top-level keys, as in `search={"time_limit": "2m"}`. `data={"test": other_frame}` takes
    a DataFrame too. `out` is the run's folder, by default `runs/NAME`.
    """
    with spec_for_frame(frame, label, spec_keys) as spec:
        folder = out or f"runs/{spec.slug}"
        run(spec, folder)
    from shapeline.components.lib.models.load import load_model

    model = load_model(folder)
    _show_after_this_cell(model)
    return model


@contextmanager
def spec_for_frame(frame: object, label: str | list[str], spec_keys: Mapping[str, Any]) -> Iterator[Spec]:
    """Give the spec that trains on data in memory, which lies in temporary files until the block ends."""
    data = dict(spec_keys.get("data") or {})
    if "train" in data:
        raise SpecError("fit was given the training data twice.", fix="remove 'train' from data; the frame is that")
    data["train"] = frame
    frames = {split: data[split] for split in _SPLITS if not isinstance(data.get(split), str | os.PathLike | None)}
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        files = {split: Path(scratch) / f"{split}.parquet" for split in frames}
        given = {"name": "model", **spec_keys, "label": label, "data": data | files}
        spec = validated(Spec, map_leaves(_plain, given), lambda _key: "the arguments of fit")
        spec = spec.with_encoders_in(Location("."))
        for split, rows in frames.items():
            _write_frame(rows, spec, files[split])
        with names_shown_from(Location(scratch)):
            yield spec.relocated(lambda _key, path: Location(os.path.expanduser(path)).uri)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _write_frame(frame: object, spec: Spec, file: Path) -> None:
    table, _ = to_table(frame)
    for index, column in enumerate(table.schema):
        if column.name in spec.features and spec.features[column.name].kind == "image" and column.type == "string":
            # A file's paths are relative to it, and a frame's to the working folder.
            paths = [path and Location(path).uri for path in table[index].to_pylist()]
            table = table.set_column(index, column, [paths])
    pq.write_table(table, file)


def _show_after_this_cell(model: "TrainedModel") -> None:
    """Show the report in a notebook, unless the cell ends with the model and so shows it anyway."""
    ipython = sys.modules.get("IPython")
    if not ipython or not (shell := ipython.get_ipython()):
        return

    def show(cell: Any) -> None:
        shell.events.unregister("post_run_cell", show)
        if cell.result is not model:
            ipython.display.display(model)

    shell.events.register("post_run_cell", show)
