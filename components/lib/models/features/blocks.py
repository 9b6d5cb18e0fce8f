"""Raw features as a few tensors. Each tensor that enters or leaves a function costs time, and a table has thousands."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_columns import Columns

from .raw import Tensors, from_arrow, raw_dtype, raw_spec


class Blocks:
    """The single values of one dtype make a block of [columns, rows]. Any other feature is a block by itself.

    A SavedModel has functions that take its inputs' blocks, so their order is part of its format.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        groups: dict[object, list[Feature]] = defaultdict(list)
        for feature in features:
            groups[feature if feature.shape else raw_dtype(feature)].append(feature)
        self._groups = list(groups.values())
        self.specs = [
            raw_spec(group[0]) if group[0].shape else tf.TensorSpec([len(group), None], raw_dtype(group[0]))
            for group in self._groups
        ]

    def from_arrow(self, rows: pa.Table) -> list[tf.Tensor]:
        """Make the blocks of a feature table."""
        blocks = []
        for group, spec in zip(self._groups, self.specs, strict=True):
            columns = [from_arrow(feature, rows[feature.name]) for feature in group]
            blocks.append(tf.constant(columns[0] if group[0].shape else np.stack(columns), spec.dtype))
        return blocks

    def of(self, raw: Tensors) -> list[tf.Tensor]:
        columns = Columns(raw)
        return [
            columns[group[0].name] if group[0].shape else columns.stacked([feature.name for feature in group])
            for group in self._groups
        ]

    def by_name(self, blocks: Sequence[tf.Tensor]) -> Columns:
        columns = Columns()
        for group, block in zip(self._groups, blocks, strict=True):
            if group[0].shape:
                columns[group[0].name] = block
            else:
                columns.set_stacked([feature.name for feature in group], block)
        return columns
