"""Tracing the user's function to a SavedModel from raw tensors to derived ones."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shapeline.components.lib.columns.infer import kind_of_dtype
from shapeline.components.lib.core.contract import Derivation, Feature
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.user_code import code_digest
from shapeline.components.lib.features.raw import raw_spec

from .arguments import Column, argument, argument_spec, why_unavailable
from .blanks import MissingRows
from .origins import Origin, Origins
from .user_function import UserFunction

# A graph does not keep its lookup tables, so they are noted as they are made. The list lasts as long as the process,
# since the user's module is run only once in it.
_resource = import_quietly("tensorflow.python.trackable.resource")
_TABLES = _resource.ResourceTracker()


def _placeholder(feature: Feature) -> Column:
    """Stand in for a column that no result is computed from. It has no rows."""
    spec = argument_spec(feature)
    rows = tf.zeros([0, *(size for size in feature.shape if size is not None)], spec.dtype)
    values = tf.compat.v1.placeholder_with_default(rows, [None, *rows.shape[1:]])
    if not feature.is_ragged:
        return values
    splits = tf.compat.v1.placeholder_with_default(tf.zeros([1], tf.int64), [None])
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _as_raw(column: Column, missing_rows: tf.Tensor | None) -> tf.Tensor:
    """Give dense float64 or UTF-8 text, which is blank in the missing rows."""
    is_text = column.dtype == tf.string
    blank = tf.constant("" if is_text else np.nan, tf.string if is_text else tf.float64)
    values = tf.strings.unicode_transcode(column, "UTF-8", "UTF-8") if is_text else tf.cast(column, tf.float64)
    if isinstance(values, tf.RaggedTensor):
        values = values.to_tensor(blank)
    elif column.shape[1:] == [1]:
        values = values[:, 0]
    shape = values.shape
    if missing_rows is not None:
        values = tf.where(tf.reshape(missing_rows, [-1] + [1] * (len(shape) - 1)), blank, values)
    return tf.ensure_shape(values, shape)


def _resources_of(traced: Any) -> list[object]:
    """List the variables and lookup tables that a function uses, which a SavedModel must be given."""
    handles = {id(each) for each in traced.captured_inputs}
    return [*traced.variables, *(table for table in _TABLES.resources if id(table.resource_handle) in handles)]


class Tracer:
    """Traces twice: first to find the columns that the function reads, and then with only those as inputs."""

    def __init__(self, reference: str, features: Sequence[Feature], roles: Mapping[str, str]) -> None:
        """`roles` say which columns are the label and the weight."""
        with _resource.resource_tracker_scope(_TABLES):
            self.function = UserFunction(reference)
        self._digest, self._roles = code_digest(reference), roles
        self._unavailable = {each.name: reason for each in features if (reason := why_unavailable(each))}
        self._features = [each for each in features if each.name not in self._unavailable]
        self.reads: list[Feature] = []
        self.derived: list[Feature] = []

    def _derive(self, raw: list[tf.Tensor]) -> list[tf.Tensor]:
        given = {each.name: argument(each, values) for each, values in zip(self.reads, raw, strict=True)}
        columns = {each.name: given[each.name] if each.name in given else _placeholder(each) for each in self._features}
        graph = tf.compat.v1.get_default_graph()
        earlier = len(graph.get_operations())
        new = self.function(columns, self._unavailable)
        origins = Origins(graph, columns, self._digest)
        self.derived = [self._describe(name, column, origins.of(column)) for name, column in new.items()]
        missing_rows = MissingRows(graph.get_operations()[earlier:], columns.values())
        return [_as_raw(column, missing_rows.of(column)) for column in new.values()]

    def _describe(self, name: str, column: Column, origin: Origin) -> Feature:
        place, sources = self.function.place_of_column(column), origin.sources
        if not sources:
            raise ModelError(
                f"{self.function.title} returns {name!r}, which is not computed from the columns.",
                found=place,
                fix="compute it from a column, or remove it",
            )
        for source in sorted(sources & self._roles.keys()):
            raise ModelError(
                f"{self.function.title} reads the {self._roles[source]} {source!r}, which a row to score lacks.",
                found=f"{name!r} is computed from it, at {place}",
                fix=f"compute {name!r} from other columns",
            )
        dtype = "int64" if column.dtype.is_integer else "float64" if column.dtype.is_floating else column.dtype.name
        shape = tuple(column.shape.as_list()[1:])
        if isinstance(column, tf.RaggedTensor):
            shape = (None, *shape[1:])
        derivation = Derivation(sources=tuple(sorted(sources)), place=place, digest=origin.digest)
        shape = () if shape == (1,) else shape
        return Feature(name=name, dtype=dtype, shape=shape, kind=kind_of_dtype(dtype), derived=derivation)

    def _traced(self) -> Any:
        with _resource.resource_tracker_scope(_TABLES):
            return tf.function(self._derive, autograph=False).get_concrete_function(list(map(raw_spec, self.reads)))

    def columns_read(self) -> set[str]:
        self._traced()
        return {name for feature in self.derived if feature.derived for name in feature.derived.sources}

    def save(self, folder: Path) -> None:
        sources = self.columns_read()
        self.reads = [feature for feature in self._features if feature.name in sources]
        module = tf.Module()
        # A concrete function is saved as it is. A tf.function would be traced again.
        module.derive = concrete = self._traced()
        module.resources = _resources_of(concrete)
        places = json.dumps({each.name: self.function.place_of(each) for each in concrete.graph.get_operations()})
        module.places = tf.function(lambda: tf.constant(places), input_signature=[], autograph=False)
        try:
            tf.saved_model.save(module, str(folder), signatures={})
        except (AssertionError, LookupError, ValueError, TypeError, tf.errors.OpError) as error:
            raise ModelError(
                f"{self.function.title} cannot be exported.",
                found=cause_of(error),
                fix="use only TensorFlow's own operations, constants and lookup tables",
            ) from error
