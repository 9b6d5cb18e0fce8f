"""Raw features as a few tensors. Each tensor that enters or leaves a function costs time, and a table has thousands."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .raw import from_arrow, raw_dtype, raw_shape


class Blocks:
    """The single values of one dtype make a block of [columns, rows]. Any other feature has one to itself."""

    def __init__(self, features: Sequence[Feature]) -> None:
        groups: dict[object, list[Feature]] = defaultdict(list)
        for feature in features:
            groups[feature if feature.shape else raw_dtype(feature)].append(feature)
        self._groups = list(groups.values())
        self.specs = [
            tf.TensorSpec([len(group), None, *raw_shape(group[0])], raw_dtype(group[0])) for group in self._groups
        ]

    def from_arrow(self, rows: pa.Table) -> list[tf.Tensor]:
        """Make the blocks of a feature table."""
        return [
            tf.constant(np.stack([from_arrow(feature, rows[feature.name]) for feature in group]), spec.dtype)
            for group, spec in zip(self._groups, self.specs, strict=True)
        ]

    def by_name(self, blocks: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Give each feature's raw tensor."""
        return {
            feature.name: column
            for group, block in zip(self._groups, blocks, strict=True)
            for feature, column in zip(group, tf.unstack(block, len(group)), strict=True)
        }
