"""Tensors by name, of which those that are alike stay stacked, so that a wide table's graph has few operations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from shapeline.components.lib.core.frameworks import tf


class _InStack(NamedTuple):
    stack: tf.Tensor
    place: int


class Columns(MutableMapping[str, tf.Tensor]):
    """A column is cut out of its stack only when it is asked for by name."""

    def __init__(self, tensors: Mapping[str, tf.Tensor] | None = None) -> None:
        self._columns: dict[str, tf.Tensor | _InStack] = (
            tensors._columns.copy() if isinstance(tensors, Columns) else dict(tensors or {})
        )

    def __getitem__(self, name: str) -> tf.Tensor:
        column = self._columns[name]
        if not isinstance(column, _InStack):
            return column
        stack, place = column
        # Unlike gathering, dropping an axis copies nothing.
        return tf.squeeze(stack, 0) if stack.shape[0] == 1 else tf.gather(stack, place)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __setitem__(self, name: str, tensor: tf.Tensor) -> None:
        self._columns[name] = tensor

    def __delitem__(self, name: str) -> None:
        del self._columns[name]

    def set_stacked(self, names: Sequence[str], stack: tf.Tensor) -> None:
        """Set some columns from a tensor of [names, rows, ...]."""
        self._columns |= {name: _InStack(stack, place) for place, name in enumerate(names)}

    def stacked(self, names: Sequence[str]) -> tf.Tensor:
        """Give columns of one dtype and shape as [names, rows, ...]."""
        columns = [self._columns[name] for name in names]
        by_stack: dict[int | None, list[int]] = defaultdict(list)
        for index, column in enumerate(columns):
            by_stack[id(column.stack) if isinstance(column, _InStack) else None].append(index)
        parts = [_stack_of([columns[index] for index in indices]) for indices in by_stack.values()]
        joined = tf.concat(parts, axis=0) if len(parts) > 1 else parts[0]
        return _picked(joined, np.argsort(np.concatenate(list(by_stack.values()))).tolist())


def _stack_of(columns: Sequence[tf.Tensor | _InStack]) -> tf.Tensor:
    if isinstance(columns[0], _InStack):
        return _picked(columns[0].stack, [column.place for column in columns])
    return tf.stack(columns)


def _picked(stack: tf.Tensor, places: list[int]) -> tf.Tensor:
    return stack if places == list(range(stack.shape[0])) else tf.gather(stack, np.array(places, np.int32))
