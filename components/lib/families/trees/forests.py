"""Fitted trees as flat arrays, and the TensorFlow modules that predict with them. Neither walks a tree."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from shapeline.components.lib.core.frameworks import tf

MAX_DEPTH = 7
"""Of a symmetric tree. A leaf's number must fit in a byte, and leave the sign bit of the word that holds it alone."""
MAX_LEAVES = 31
"""Of a leaf-wise tree: one for each bit of an int32 but its sign."""
_SYMMETRIC_BLOCK, _LEAFWISE_BLOCK = 1 << 18, 1 << 15
"""How many values are computed at once. Few trees at a time keep a large batch's work within the CPU's cache."""
_ROWS_PER_WORD = 8


class SymmetricForest(NamedTuple):
    """All nodes on one level of a tree make the same comparison, so a row's leaf is a number with one bit per level."""

    columns: np.ndarray
    """int32 [comparisons]. Comparison i asks whether the value in columns[i] is above thresholds[i]."""
    thresholds: np.ndarray
    levels: np.ndarray
    """int32 [depth, trees]: each tree's comparisons, from the highest digit of its leaf's number."""
    leaves: np.ndarray
    """float32 [trees, 2 ** depth, logits]."""
    bias: np.ndarray

    @classmethod
    def from_catboost(cls, json_file: Path) -> Self:
        model = orjson.loads(json_file.read_bytes())
        trees, (scale, bias) = model["oblivious_trees"], model["scale_and_bias"]
        splits = [[(each["float_feature_index"], each["border"]) for each in tree["splits"] or ()] for tree in trees]
        depth = max(1, *map(len, splits))
        # A tree with fewer levels is padded with comparison 0, which no value passes.
        numbers = {(0, np.inf): 0}
        levels = np.zeros((depth, len(trees)), np.int32)
        leaves = np.zeros((len(trees), 2**depth, len(bias)), np.float32)
        for index, (tree, own) in enumerate(zip(trees, splits, strict=True)):
            levels[: len(own), index] = [numbers.setdefault(split, len(numbers)) for split in own]
            leaves[index, : 2 ** len(own)] = scale * np.reshape(tree["leaf_values"], (-1, len(bias)))
        columns, thresholds = zip(*numbers, strict=True)
        return cls(np.int32(columns), np.float32(thresholds), levels[::-1], leaves, np.float32(bias))  # type: ignore[arg-type]


class SymmetricModule(tf.Module):
    """Maps float32 [rows, columns] to logits."""

    def __init__(self, forest: SymmetricForest) -> None:
        super().__init__()
        self._columns, self._thresholds = tf.constant(forest.columns), tf.constant(forest.thresholds[:, None])
        self._levels, self._bias = tf.constant(forest.levels), tf.constant(forest.bias)
        self._leaves = tf.Variable(forest.leaves, trainable=False)

    def _compare(self, values: tf.Tensor) -> tf.Tensor:
        """Make every comparison once. Eight rows' results, a byte each, share an int64 and so each later addition."""
        padded = tf.pad(values, [[0, -tf.shape(values)[0] % _ROWS_PER_WORD], [0, 0]])
        results = tf.cast(tf.gather(tf.transpose(padded), self._columns) > self._thresholds, tf.uint8)
        words = tf.shape(padded)[0] // _ROWS_PER_WORD
        return tf.bitcast(tf.reshape(results, [len(self._columns), words, _ROWS_PER_WORD]), tf.int64)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        results, (trees, _, width) = self._compare(values), self._leaves.shape
        rows = _ROWS_PER_WORD * tf.shape(results)[1]
        block = tf.maximum(_SYMMETRIC_BLOCK // tf.maximum(rows * width, 1), 1)

        def add_block(start: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            chosen = tf.range(start, tf.minimum(start + block, trees))
            words, *lower = (tf.gather(results, level) for level in tf.unstack(tf.gather(self._levels, chosen, axis=1)))
            for digit in lower:
                words = tf.add_n([words, words, digit])
            numbers = tf.reshape(tf.bitcast(words, tf.uint8), [tf.size(chosen), rows])
            found = tf.gather(tf.gather(self._leaves, chosen), tf.cast(numbers, tf.int32), batch_dims=1)
            return start + block, total + tf.reduce_sum(found, axis=0)

        _, total = tf.while_loop(
            lambda start, _: start < trees,
            add_block,
            (0, tf.zeros([rows, width])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, width])),
            parallel_iterations=1,
        )
        return total[: tf.shape(values)[0]] + self._bias


class LeafwiseForest(NamedTuple):
    """Trees of any shape, as in QuickScorer (Lucchese et al.).

    Number a tree's leaves from the left. A comparison that sends a row right rules out the leaves on its left, whether
    or not the row gets that far, and the row ends in the first leaf that none rules out.
    """

    columns: np.ndarray
    """int32 [comparisons, trees]. A row goes right if its value in that column is above the threshold."""
    thresholds: np.ndarray
    on_the_left: np.ndarray
    """A bit for each leaf that going right rules out. A tree with fewer comparisons is padded with 0."""
    leaves: np.ndarray
    """float32 [trees, leaves]."""
    bias: np.ndarray

    @classmethod
    def from_scikit_learn(cls, trees: Sequence[np.ndarray], bias: float) -> Self:
        """Read its records of nodes. They list a parent before its left subtree, and that before its right one."""
        shape = max(1, *(len(nodes) // 2 for nodes in trees)), len(trees)
        columns, thresholds, on_the_left = np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape, np.int32)
        leaves = np.zeros((len(trees), shape[0] + 1), np.float32)
        for index, nodes in enumerate(trees):
            is_leaf = nodes["is_leaf"].astype(bool)
            branches, leaves_before = nodes[~is_leaf], np.cumsum(is_leaf) - is_leaf
            own = slice(len(branches)), index
            columns[own], thresholds[own] = branches["feature_idx"], branches["num_threshold"]
            on_the_left[own] = 2 ** leaves_before[branches["right"]] - 2 ** leaves_before[branches["left"]]
            leaves[index, : len(branches) + 1] = nodes["value"][is_leaf]
        # A float32 is above a threshold exactly when it is above that threshold rounded down.
        nearest = thresholds.astype(np.float32)
        rounded = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        return cls(columns, rounded, on_the_left, leaves, np.array([bias], np.float32))


class LeafwiseModule(tf.Module):
    """Maps float32 [rows, columns] to one logit."""

    def __init__(self, forest: LeafwiseForest) -> None:
        super().__init__()
        self._comparisons = forest.columns, forest.thresholds[..., None], forest.on_the_left[..., None]
        self._leaves, self._bias = tf.Variable(forest.leaves, trainable=False), tf.constant(forest.bias)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        by_column, rows, trees = tf.transpose(values), tf.shape(values)[0], self._leaves.shape[0]
        comparisons = [tf.constant(each) for each in self._comparisons]
        block = tf.maximum(_LEAFWISE_BLOCK // tf.maximum(rows, 1), 1)

        def add_block(start: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            chosen, ruled_out = tf.range(start, tf.minimum(start + block, trees)), tf.constant(0)
            parts = (tf.unstack(tf.gather(each, chosen, axis=1)) for each in comparisons)
            for column, threshold, on_the_left in zip(*parts, strict=True):
                goes_right = tf.cast(tf.gather(by_column, column) > threshold, tf.int32)
                ruled_out = tf.bitwise.bitwise_or(ruled_out, goes_right * on_the_left)
            # Adding 1 flips the bits up to the first that is 0.
            flipped = tf.raw_ops.PopulationCount(x=tf.bitwise.bitwise_xor(ruled_out, ruled_out + 1))
            found = tf.gather(tf.gather(self._leaves, chosen), tf.cast(flipped, tf.int32) - 1, batch_dims=1)
            return start + block, total + tf.reduce_sum(found, axis=0)

        _, total = tf.while_loop(
            lambda start, _: start < trees,
            add_block,
            (0, tf.zeros([rows])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
            parallel_iterations=1,
        )
        return total[:, None] + self._bias
