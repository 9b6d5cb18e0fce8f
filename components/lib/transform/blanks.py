"""Blanks that reach an operation which has no answer for one. NaN cast to an integer is an arbitrary number.

Such an operation is given zeros in their place, and what is computed from its result is missing in those rows.
"""

import functools
import re
from collections.abc import Iterable

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.derived import is_blank

from .arguments import Column, tensors_of

_ZEROS = "0" * 30
"""Long enough for tf.strings.substr to take a code apart, and short enough for tf.strings.to_number."""
_READS_ONLY_SHAPES = ("Shape", "Size", "ZerosLike", "OnesLike")
_GIVES_ITEMS = re.compile("StringSplit.*|UnicodeDecode.*|Ragged(?!TensorToTensor).*|Unique.*|Where")
_GIVES_ROWS = re.compile("RaggedTensorToTensor|.*Segment.*")


def _either(masks: Iterable[tf.Tensor | None]) -> tf.Tensor | None:
    given = {mask.ref(): mask for mask in masks if mask is not None}
    return functools.reduce(tf.logical_or, given.values()) if given else None


def _any_in_row(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(flags, axis=list(range(1, len(flags.shape))))


def _gives_items(operation: tf.Operation) -> bool:
    if operation.type == "Reshape":
        before, after = (each.shape[1:].num_elements() for each in (operation.inputs[0], operation.outputs[0]))
        return bool(before and after and after < before)
    return bool(_GIVES_ITEMS.fullmatch(operation.type))


def _fails_on_blanks(operation: tf.Operation) -> bool:
    if operation.type == "Cast":
        return operation.inputs[0].dtype.is_floating and operation.outputs[0].dtype.is_integer
    if operation.type == "Substr":
        start = tf.get_static_value(operation.inputs[1])
        return start is None or bool(start.any())
    return operation.type == "StringToNumber"


def _bucketized(operation: tf.Operation) -> tf.Tensor | None:
    """Give the numbers that an operation puts in buckets. NaN would land in the first or the last."""
    if operation.type in ("LowerBound", "UpperBound") and operation.inputs[1].op.type == "Reshape":
        # tf.searchsorted has made a matrix of them.
        return operation.inputs[1].op.inputs[0]
    return operation.inputs[0] if operation.type == "Bucketize" else None


class MissingRows:
    """Adds to a traced graph, for each tensor that needs one, a mask of the rows in which it is missing."""

    def __init__(self, operations: Iterable[tf.Operation], columns: Iterable[Column]) -> None:
        """`operations` are those that the user's function made from `columns`, in order."""
        self._masks: dict[tf.Operation, tf.Tensor | None] = {}
        self._of_items = {each.flat_values.op for each in columns if isinstance(each, tf.RaggedTensor)}
        """The operations whose first axis is the items of lists, and not the rows."""
        for operation in operations:
            if operation.type not in _READS_ONLY_SHAPES:
                self._note_items(operation)
                self._masks[operation] = self._mask_of(operation)

    def of(self, column: Column) -> tf.Tensor | None:
        return _either(self._masks.get(tensor.op) for tensor in tensors_of(column))

    def _note_items(self, operation: tf.Operation) -> None:
        takes_items = any(tensor.op in self._of_items for tensor in operation.inputs)
        if _gives_items(operation) or (takes_items and not _GIVES_ROWS.fullmatch(operation.type)):
            self._of_items.add(operation)

    def _is_by_row(self, tensor: tf.Tensor) -> bool:
        return bool(tensor.shape.rank) and tensor.shape[0] is None and tensor.op not in self._of_items

    def _mask_of(self, operation: tf.Operation) -> tf.Tensor | None:
        masks = [self.of(tensor) for tensor in operation.inputs]
        if operation.type in ("Select", "SelectV2") and self._is_by_row(condition := operation.inputs[0]):
            if masks[1] is not None:
                masks[1] &= _any_in_row(condition)
            if masks[2] is not None:
                masks[2] &= _any_in_row(~condition)
        elif _fails_on_blanks(operation) and self._is_by_row(values := operation.inputs[0]):
            is_text = values.dtype == tf.string
            blanks = is_blank(values) if is_text else ~tf.math.is_finite(values)
            operation._update_input(0, tf.where(blanks, _ZEROS if is_text else tf.zeros_like(values), values))
            masks.append(_any_in_row(blanks))
        elif (values := _bucketized(operation)) is not None and values.dtype.is_floating and self._is_by_row(values):
            masks.append(_any_in_row(is_blank(values)))
        return _either(masks)
