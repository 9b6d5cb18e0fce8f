"""Calling the user's function on symbolic tensors, and saying on which of its lines something is wrong."""

import re
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN
from shapeline.components.lib.core.contract import format_shape
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.user_code import code_files, load_function, split_reference
from shapeline.components.lib.core.wording import shorten

from .arguments import Column, Columns, tensors_of
from .clock import clock_reading

_ONE_ANSWER = "The same row would get another prediction each time"
_AS_A_COLUMN = "put the time that matters, such as that of the application, in a column"
_IN_TENSORFLOW = "write it in TensorFlow operations, such as tf.math.log, tf.where and tf.strings.split"
_REFUSED_OPERATIONS = {
    "(Eager)?PyFunc.*": ("cannot be exported: it calls Python, which a SavedModel does not hold", _IN_TENSORFLOW),
    "Random.*|.*TruncatedNormal|Multinomial|Rng.*": (f"is random. {_ONE_ANSWER}", "remove the randomness"),
    "Timestamp": (f"reads the clock. {_ONE_ANSWER}", _AS_A_COLUMN),
    "Assign.*|ResourceScatter.*|LookupTable(Insert|Remove).*": (f"keeps state. {_ONE_ANSWER}", "use constants"),
    "ReadFile|WriteFile|InitializeTableFromTextFile.*": (
        "cannot be exported: it uses a file, which does not travel with the model",
        "put the values in a Python module beside it",
    ),
}
_FIXES = {
    "as a Python `bool`": "a column holds many rows, so write tf.where(condition, a, b) for `if`, and &, |, ~ for "
    "and, or, not",
    "(?i)numpy|'SymbolicTensor' object|not '?SymbolicTensor|symbolic": f"a column is a tensor, so {_IN_TENSORFLOW}",
    "SelectV2": "tf.where takes its type from its first value, so put the tensor first: tf.where(x > 0, x, np.nan)",
    "float32|int32|int64|bool": "numbers come as float64, so tf.cast other tensors to tf.float64",
    "string": "text comes as tf.string, and numbers and dates as float64; features.NAME.kind or dtype changes which",
}
"""By a pattern of TensorFlow's error."""


class UserFunction:
    def __init__(self, reference: str) -> None:
        self._function = load_function(reference)
        self._files = [file.name for file in code_files(reference)]
        self.title = f"The transform {self._files[0]}:{split_reference(reference)[1]}"
        if place := clock_reading(reference):
            raise ModelError(
                f"{self.title} reads the clock. The model would keep the day of its training for ever.",
                found=place,
                fix=_AS_A_COLUMN,
            )

    def _place_among(self, frames: Iterable[traceback.FrameSummary]) -> str | None:
        """Give the innermost of the user's lines."""
        libraries = (Path(__file__).parents[2], Path(tf.__file__).parents[1])
        own = [(Path(frame.filename), frame.lineno) for frame in frames if Path(frame.filename).name in self._files]
        own = [(file, line) for file, line in own if not any(map(file.is_relative_to, libraries))]
        return f"{own[-1][0].name}, line {own[-1][1]}" if own else None

    def place_of(self, operation: tf.Operation) -> str:
        return self._place_among(operation.traceback) or self._files[0]

    def place_of_column(self, column: Column) -> str:
        return self.place_of(tensors_of(column)[0].op)

    def __call__(self, columns: dict[str, Column], unavailable: dict[str, str]) -> dict[str, Column]:
        """Give the new columns. The raw ones may be returned too, unchanged."""
        ran_eagerly = tf.config.functions_run_eagerly()
        # The user's own tf.functions then add their operations to this graph, where their inputs can be followed.
        tf.config.run_functions_eagerly(True)
        try:
            returned = self._function(Columns(columns, unavailable))
        except Exception as error:
            raise self._failure(error) from error
        finally:
            tf.config.run_functions_eagerly(ran_eagerly)
        self._check_operations(tf.compat.v1.get_default_graph())
        if isinstance(returned, Mapping):
            new = {name: value for name, value in returned.items() if name not in columns or value is not columns[name]}
        if not isinstance(returned, Mapping) or not new:
            raise ModelError(
                f"{self.title} returns no new column.",
                expected="a dict from the new columns' names to tensors",
                found="none but the raw columns" if isinstance(returned, Mapping) else type(returned).__name__,
                fix='end it as in: return {"ratio": columns["a"] / columns["b"]}',
            )
        for name, value in new.items():
            self._check_column(name, value, [*columns, *unavailable, FILE_COLUMN, ROW_COLUMN])
        return new

    def _failure(self, error: Exception) -> ModelError:
        place = self._place_among(traceback.extract_tb(error.__traceback__)) or self._files[0]
        if isinstance(error, ModelError):
            return ModelError(f"{self.title} failed at {place}. {error}")
        message = f"{type(error).__name__}: {str(error).strip()}"
        fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, message)), "correct that line")
        first_sentence = re.split(r"\n|(?<=[a-z])[.:] (?=AutoGraph|This error|You can)", message)[0]
        return ModelError(f"{self.title} failed at {place}.", found=shorten(first_sentence, 300), fix=fix)

    def _check_operations(self, graph: tf.Graph) -> None:
        # The bodies of tf.map_fn and tf.cond are functions in the graph's library.
        nested = [node.op for function in graph.as_graph_def().library.function for node in function.node_def]
        operations = dict.fromkeys(nested) | {each.type: each for each in graph.get_operations()}
        for name, operation in operations.items():
            for pattern, (problem, fix) in _REFUSED_OPERATIONS.items():
                if re.fullmatch(pattern, name):
                    place = self.place_of(operation) if operation else self._files[0]
                    raise ModelError(f"{self.title} {problem}.", found=f"{place}: the operation {name}", fix=fix)

    def _check_column(self, name: object, value: object, taken: list[str]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ModelError(f"{self.title} returns a column named {name!r}.", fix="name each column with a string")
        if not isinstance(value, Column) or not tensors_of(value):
            raise ModelError(
                f"{self.title} returns {name!r}, which is not computed from the columns.",
                expected="a tensor with a value for each row",
                found=shorten(type(value).__name__),
                fix="compute it from a column; to make a vector of several, use tf.stack([a, b], axis=1)",
            )
        place = self.place_of_column(value)
        if name in taken:
            raise ModelError(
                f"{self.title} changes {name!r}, which is a column of the data.",
                found=place,
                fix=f"give the new column another name; to keep the old one from the model, set "
                f"features.{name}.kind: ignore",
            )
        is_ragged = isinstance(value, tf.RaggedTensor)
        shape = None if value.shape.rank is None else tuple(value.shape.as_list())
        if not shape or shape[0] is not None or None in shape[2 if is_ragged else 1 :] or 0 in shape:
            raise ModelError(
                f"{self.title} returns {name!r} in a shape that is no column's.",
                expected="[rows], [rows, size], or a RaggedTensor of a list for each row",
                found=f"{'an unknown shape' if shape is None else format_shape(shape)} at {place}",
                fix="reduce over axis=1 and never over the rows; state a shape that is unknown with tf.ensure_shape",
            )
        if not (value.dtype.is_floating or value.dtype.is_integer or value.dtype in (tf.bool, tf.string)):
            raise ModelError(
                f"{self.title} returns {name!r} as {value.dtype.name}.", found=place, fix="give numbers or strings"
            )
