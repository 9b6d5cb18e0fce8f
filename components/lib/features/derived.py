"""Running a user's traced transform. One SavedModel derives the columns to train on, and is embedded in the model."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import TRANSFORM_FOLDER, arrow_type
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.faults import Place
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.core.storage import Location

from .padding import table_parts
from .raw import Tensors, from_arrow, raw_dtype, rows_within, without_markers

_BATCH_BYTES = 16 << 20
_FAILED_NODE = re.compile(r"\{\{node ([^}]+)\}\}")


def is_blank(values: tf.Tensor) -> tf.Tensor:
    return tf.equal(values, "") if values.dtype == tf.string else tf.math.is_nan(values)


def without_padding(padded: tf.Tensor) -> tf.RaggedTensor:
    """Cut each row of [rows, items, ...] after its last item that is not blank."""
    is_filled = ~tf.reduce_all(is_blank(padded), axis=list(range(2, len(padded.shape))))
    positions = tf.cast(is_filled, tf.int32) * tf.range(1, tf.shape(padded)[1] + 1)
    return tf.RaggedTensor.from_tensor(padded, tf.maximum(tf.reduce_max(positions, axis=1), 0))


def _as_column(feature: Feature, values: tf.Tensor) -> pa.Array:
    """Convert a derived tensor to a table's column, with null for what is missing."""
    ragged = without_padding(values) if feature.is_ragged else None
    flat = (values if ragged is None else ragged.flat_values).numpy().reshape(-1)
    blanks = flat == b"" if feature.is_textual else np.isnan(flat)
    if feature.is_textual:
        elements = pa.array(flat, pa.binary()).cast(pa.string())
    else:
        elements = pa.array(flat if feature.is_float else np.nan_to_num(flat).astype(feature.dtype))
    sizes = [len(values) if ragged is None else len(ragged.flat_values), *filter(None, feature.shape)]
    for depth in reversed(range(1, len(sizes))):
        offsets = np.arange(np.prod(sizes[:depth]) + 1, dtype=np.int32) * sizes[depth]
        elements = pa.ListArray.from_arrays(offsets, elements)
    if ragged is not None:
        return pa.ListArray.from_arrays(ragged.row_splits.numpy().astype(np.int32), elements)
    is_missing = blanks.reshape(len(values), -1).all(axis=1)
    return elements.take(pa.array(np.arange(len(values)), mask=is_missing))


def batches_of(features: Sequence[Feature], rows: pa.Table, size: int) -> Iterator[pa.Table]:
    """Cut rows into batches, which are smaller where one long list would pad the others."""
    for start in range(0, len(rows), size):
        yield from table_parts(features, rows.slice(start, size))


def _load(folder: Location) -> Any:
    if not (folder / GRAPH_FILE).is_file():
        raise SpecError(
            f"{folder} is missing. It holds the transform that derives some of the columns.",
            fix="copy the whole folder, or run the pipeline again",
        )
    with folder.local_copy() as path:
        return tf.saved_model.load(str(path))


class Transform:
    """A traced transform. `load` gives its SavedModel, which has two functions.

    `derive` takes the raw tensors of the features that it reads, and gives the derived ones, both in the contract's
    order. `places` gives JSON of the user's line that made each operation.
    """

    def __init__(self, contract: Contract, load: Callable[[], Any]) -> None:
        self._load = load
        self.reads = [feature.as_parsed for feature in contract.features if feature.transform_reads_as]
        self.derives = contract.derived_features
        self._contract = Contract(features=tuple(self.reads), reading=contract.reading)

    @classmethod
    def stored_in(cls, holder: Location, contract: Contract) -> Self:
        """Open the transform of a table, of records or of a model. The result can be pickled, for Beam's workers."""
        return cls(contract, functools.partial(_load, holder / TRANSFORM_FOLDER))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "saved_model"}

    @functools.cached_property
    def saved_model(self) -> Any:
        return self._load()

    def tensors(self, raw: Tensors) -> dict[str, tf.Tensor]:
        """Derive raw tensors from those of the features that it reads, which are without missing-value markers."""
        [specs], _ = self.saved_model.derive.structured_input_signature
        # Pixels are uint8 to a model, but were not known to be pixels when the function was traced.
        given = [tf.cast(raw[feature.name], spec.dtype) for feature, spec in zip(self.reads, specs, strict=True)]
        derived = zip(self.derives, self.saved_model.derive(given), strict=True)
        return {feature.name: tf.cast(values, raw_dtype(feature)) for feature, values in derived}

    def run(self, rows: pa.Table) -> dict[str, tf.Tensor]:
        with tf.device("CPU:0"):
            raw = {each.name: tf.constant(from_arrow(each, rows[each.name]), raw_dtype(each)) for each in self.reads}
            return self.tensors(without_markers(self._contract, raw))

    def added_to(self, rows: pa.Table, place: Callable[[int], Place] | None = None) -> pa.Table:
        """Give the rows with their derived columns, in place of any that they have. `place` locates a row."""
        parts: dict[str, list[pa.Array]] = {feature.name: [] for feature in self.derives}
        done = 0
        for batch in batches_of(self.reads, rows, rows_within([*self.reads, *self.derives], _BATCH_BYTES)):
            try:
                derived = self.run(batch)
            except tf.errors.OpError as error:
                where = place and place(done + self._first_failing_row(batch))
                raise DataError(
                    f"The transform failed on {f'the row at {where}' if where else 'a row'}.",
                    found=self.describe_failure(error),
                    fix="correct the row, or make the function handle such values",
                ) from error
            done += len(batch)
            for feature in self.derives:
                parts[feature.name].append(_as_column(feature, derived[feature.name]))
        columns = {each.name: pa.chunked_array(parts[each.name], arrow_type(each)) for each in self.derives}
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)

    def _first_failing_row(self, rows: pa.Table) -> int:
        first, end = 0, len(rows)
        while end - first > 1:
            middle = (first + end) // 2
            try:
                self.run(rows.slice(first, middle - first))
                first = middle
            except tf.errors.OpError:
                end = middle
        return first

    def describe_failure(self, error: Exception) -> str:
        places, nodes = json.loads(self.saved_model.places().numpy()), _FAILED_NODE.findall(str(error))
        # What follows a colon is the cell's value, which may be private and must stay out of the report.
        cause = cause_of(error).partition(": ")[0]
        return next((f"{places[node]}: {cause}" for node in nodes if node in places), cause)
