"""The folders of earlier releases: pushed versions with no checksums or lineage, and runs with a bare `model/`."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shapeline.components.lib.artifacts.lineage import DataLineage
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location, raise_if_disk_failed

STAGED_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
"""What a killed push of format version 1 left among the versions."""

_VARIABLES = "variables/variables"


def from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"has_checksums": False}


def data_without_lineage(version: Location) -> DataLineage | None:
    """Count the rows of a version that recorded no lineage, from its statistics."""
    try:
        return DataLineage.from_statistics(version / "statistics")
    except (DataError, SpecError):
        return None


def first_unreadable_file(version: Location) -> Location | None:
    """Find damage in a version that has no checksums, by parsing each file."""
    import numpy as np
    from google.protobuf.message import DecodeError

    from shapeline.components.lib.core.frameworks import tf

    def read_variables(file: Path) -> None:
        # TensorFlow checks each tensor against its checksum.
        checkpoint = tf.train.load_checkpoint(str(file.with_suffix("")))
        for name in checkpoint.get_variable_to_shape_map():
            checkpoint.get_tensor(name)

    readers: dict[str, Callable[[Path], object]] = {
        "saved_model.pb": _read_graph,
        f"{_VARIABLES}.index": lambda file: tf.train.load_checkpoint(str(file.with_suffix(""))),
        f"{_VARIABLES}.data-00000-of-00001": read_variables,
        "model.json": lambda file: json.loads(file.read_bytes()),
    }
    with version.local_copy() as folder:
        readers |= {file.name: np.load for file in folder.glob("*.npy")}
        for name, read in readers.items():
            try:
                read(folder / name)
            except (OSError, EOFError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as error:
                raise_if_disk_failed(error)
                return version / name
    return None


def _read_graph(file: Path) -> object:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString(file.read_bytes()).meta_graphs[0]


def files_beside_model(model: Location) -> list[Location]:
    """List the files of its run that a model needs if it does not hold its own schema and statistics."""
    if model.name != "model" or (model / "statistics").exists():
        return []
    return [file for name in ("statistics", "schema.pbtxt", "run.json") for file in (model.parent / name).files()]
