"""Reading off a traced graph which raw columns each tensor is computed from, and which make it missing."""

from collections.abc import Mapping
from typing import NamedTuple

from shapeline.components.lib.core.frameworks import tf

from .arguments import Column


class Dependencies(NamedTuple):
    sources: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()
    """The sources that every branch of each `tf.where` on the way uses."""
    tested: frozenset[str] = frozenset()
    """The sources whose blanks the function looks for, and so handles itself."""

    @property
    def missing_with(self) -> frozenset[str]:
        """The sources whose blanks make the tensor blank."""
        return self.needed - self.tested


def _union(parts: list[Dependencies]) -> Dependencies:
    return Dependencies(*(frozenset().union(*names) for names in zip(*parts, strict=True)))


def _tests_for_blanks(operation: tf.Operation) -> bool:
    if operation.type in ("Equal", "NotEqual"):
        constants = (each.op.get_attr("value") for each in operation.inputs if each.op.type == "Const")
        return any(constant.string_val == [b""] for constant in constants)
    return operation.type in ("IsNan", "IsFinite")


class DependencyGraph:
    def __init__(self, graph: tf.Graph, columns: Mapping[str, Column]) -> None:
        self._by_operation = {
            tensor.op: Dependencies(frozenset([name]), frozenset([name]))
            for name, column in columns.items()
            for tensor in tf.nest.flatten(column, expand_composites=True)
        }
        # Operations are listed in the order that they were made, so each follows its inputs.
        for operation in graph.get_operations():
            if operation not in self._by_operation:
                self._by_operation[operation] = self._of_operation(operation)

    def _of_operation(self, operation: tf.Operation) -> Dependencies:
        inputs = [self.of(tensor) for tensor in operation.inputs]
        joined = _union(inputs)
        if _tests_for_blanks(operation):
            return joined._replace(tested=joined.sources)
        if operation.type in ("Select", "SelectV2"):
            condition, if_true, if_false = inputs
            return joined._replace(needed=condition.needed | (if_true.needed & if_false.needed))
        return joined

    def of(self, column: Column) -> Dependencies:
        tensors = tf.nest.flatten(column, expand_composites=True)
        # A tensor that was made outside the function is no part of the graph.
        return _union([self._by_operation[each.op] for each in tensors if tf.is_symbolic_tensor(each)])
