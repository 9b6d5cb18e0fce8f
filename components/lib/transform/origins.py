"""Reading off a traced graph what each column is computed from, and how."""

from collections.abc import Mapping
from typing import NamedTuple

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.hashing import digest

from .arguments import Column, tensors_of


class Origin(NamedTuple):
    sources: frozenset[str]
    """The raw columns."""
    digest: str
    """Of the operations, so that it outlasts an edit to another column's code."""


class Origins:
    def __init__(self, graph: tf.Graph, columns: Mapping[str, Column], code_digest: str) -> None:
        self._code_digest = code_digest
        self._by_operation = {
            tensor.op: Origin(frozenset([name]), name) for name, each in columns.items() for tensor in tensors_of(each)
        }
        # Operations are listed in the order that they were made, so each follows its inputs.
        for operation in graph.get_operations():
            if operation not in self._by_operation:
                self._by_operation[operation] = self._joined(list(operation.inputs), self._described(operation))

    def of(self, column: Column) -> Origin:
        return self._joined(tensors_of(column), "")

    def _joined(self, tensors: list[tf.Tensor], step: str) -> Origin:
        parts = [self._by_operation[tensor.op] for tensor in tensors]
        sources = frozenset().union(*(part.sources for part in parts))
        return Origin(sources, digest(step, [part.digest for part in parts], [each.value_index for each in tensors]))

    def _described(self, operation: tf.Operation) -> str:
        attributes = [value for key, value in sorted(operation.node_def.attr.items()) if not key.startswith("_")]
        # A lookup table, a variable or a loop's body is outside the graph, so any edit may have changed it.
        if operation.type == "Placeholder" or any(each.HasField("func") or each.list.func for each in attributes):
            return self._code_digest
        return digest(operation.type, [each.SerializeToString(deterministic=True).hex() for each in attributes])
