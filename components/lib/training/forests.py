"""Fitted trees as flat arrays, and the TensorFlow modules that predict with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from shapeline.components.lib.core.frameworks import tf

MAX_DEPTH = 7
"""Of a symmetric tree. A leaf's number must fit in a byte, and leave the sign bit of the word that holds it alone."""
MAX_LEAVES = 31
"""Of a leaf-wise tree."""
_SYMMETRIC_BLOCK, _LEAFWISE_ROWS = 1 << 18, 1024
"""How many values, or rows, are computed at once. That keeps a large batch's work within the CPU's cache."""
_ROWS_PER_WORD = 8
_LOWEST_BITS = 0x0101_0101_0101_0101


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


def _compare(values: tf.Tensor, columns: np.ndarray, thresholds: np.ndarray, words: tf.Tensor) -> tf.Tensor:
    """Make every comparison once. Eight rows' results, a byte each, share an int64 and so each later operation."""
    padded = tf.pad(values, [[0, words * _ROWS_PER_WORD - tf.shape(values)[0]], [0, 0]])
    results = tf.cast(tf.gather(tf.transpose(padded), columns) > thresholds, tf.uint8)
    return tf.bitcast(tf.reshape(results, [len(columns), words, _ROWS_PER_WORD]), tf.int64)


def _sum_leaves(leaves: tf.Tensor, trees: tf.Tensor, digits: Sequence[tf.Tensor]) -> tf.Tensor:
    """Give [rows, logits] for some trees, from each binary digit of their leaves' numbers, the highest first."""
    words, *lower = digits
    for digit in lower:
        words = tf.add_n([words, words, digit])
    numbers = tf.cast(tf.reshape(tf.bitcast(words, tf.uint8), [tf.size(trees), -1]), tf.int32)
    _, count, width = leaves.shape
    # This takes half the time of a gather with batch dimensions.
    found = tf.gather_nd(tf.reshape(leaves, [-1, width]), (numbers + count * trees[:, None])[..., None])
    return tf.reduce_sum(found, axis=0)


def _parts(count: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    """Count the parts of a size that hold so many items, and at least 1."""
    return tf.maximum(-(-count // size), 1)


class SymmetricModule(tf.Module):
    """Maps float32 [rows, columns] to logits."""

    def __init__(self, forest: SymmetricForest) -> None:
        super().__init__()
        self._columns, self._thresholds = forest.columns, forest.thresholds[:, None]
        self._levels, self._bias = forest.levels, forest.bias
        self._leaves = tf.Variable(forest.leaves, trainable=False)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        words, (trees, _, width) = _parts(tf.shape(values)[0], _ROWS_PER_WORD), self._leaves.shape
        results, rows = _compare(values, self._columns, self._thresholds, words), _ROWS_PER_WORD * words
        block = tf.maximum(_SYMMETRIC_BLOCK // (rows * width), 1)

        def add_block(start: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            chosen = tf.range(start, tf.minimum(start + block, trees))
            digits = [tf.gather(results, level) for level in tf.unstack(tf.gather(self._levels, chosen, axis=1))]
            return start + block, total + _sum_leaves(self._leaves, chosen, digits)

        _, total = tf.while_loop(
            lambda start, _: start < trees,
            add_block,
            (0, tf.zeros([rows, width])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, width])),
            parallel_iterations=1,
        )
        return total[: tf.shape(values)[0]] + self._bias


class LeafwiseForest(NamedTuple):
    """Trees of any shape. The nodes of all trees are listed level by level, from the roots.

    A level holds the left children of the branches above it, in their order, and then the right ones.
    """

    columns: np.ndarray
    """int32 [comparisons]. A row goes right if its value in columns[i] is above thresholds[i]."""
    thresholds: np.ndarray
    nodes: np.ndarray
    """int32 [nodes]: each branch's comparison, and -1 for a leaf."""
    leaf_nodes: np.ndarray
    """int32 [trees, leaves]: each leaf's place among the nodes. A smaller tree is padded with the place after them."""
    leaves: np.ndarray
    """float32 [trees, leaves, logits]. The number of leaves is a power of 2."""
    bias: np.ndarray

    @classmethod
    def from_xgboost(cls, json_text: bytes, bias: np.ndarray) -> Self:
        """Read its JSON format, in which each tree serves one logit and lists its own nodes."""
        model = orjson.loads(json_text)["learner"]["gradient_booster"]["model"]
        left, right, features, conditions = (
            np.concatenate([tree[key] for tree in model["trees"]])
            for key in ("left_children", "right_children", "split_indices", "split_conditions")
        )
        sizes = [len(tree["left_children"]) for tree in model["trees"]]
        roots, is_leaf = np.cumsum([0, *sizes[:-1]]), left < 0
        children = np.stack([left, right]) + np.repeat(roots, sizes)
        levels = [roots]
        while len(levels[-1]):
            levels.append(children[:, levels[-1][~is_leaf[levels[-1]]]].ravel())
        order = np.concatenate(levels)

        # A row goes right from the condition on, which is to be above the float32 before it. TensorFlow takes a
        # subnormal number for 0, so the one before 0 must not be that.
        conditions = conditions.astype(np.float32)
        before = np.minimum(np.nextafter(conditions, np.float32(-np.inf)), conditions - np.finfo(np.float32).tiny)
        pairs = np.column_stack([features, before])[order]
        distinct, numbers = np.unique(np.where(is_leaf[order, None], 0, pairs), axis=0, return_inverse=True)
        nodes = np.where(is_leaf[order], -1, numbers.ravel())

        counts = np.add.reduceat(is_leaf.astype(int), roots)
        is_filled = np.arange(max(2, 1 << int(counts.max() - 1).bit_length())) < counts[:, None]
        leaf_nodes, values = np.full(is_filled.shape, len(nodes), np.int32), np.zeros(is_filled.shape, np.float32)
        # A leaf's value stands in the place of its condition.
        leaf_nodes[is_filled], values[is_filled] = np.argsort(order)[is_leaf], conditions[is_leaf]
        leaves = values[:, :, None] * np.eye(len(bias), dtype=np.float32)[model["tree_info"], None]
        columns, thresholds = distinct[:, 0].astype(np.int32), distinct[:, 1].astype(np.float32)
        return cls(columns, thresholds, nodes.astype(np.int32), leaf_nodes, leaves, bias.astype(np.float32))


class LeafwiseModule(tf.Module):
    """Maps float32 [rows, columns] to logits.

    Each node has a bit for each row, which says whether the row reaches it. So one operation moves 64 rows a level.
    """

    def __init__(self, forest: LeafwiseForest) -> None:
        super().__init__()
        self._columns, self._thresholds = forest.columns, forest.thresholds[:, None]
        self._leaf_nodes, self._bias = forest.leaf_nodes.T, forest.bias
        self._leaves = tf.Variable(forest.leaves, trainable=False)
        self._levels = []
        level, below = np.split(forest.nodes, [len(forest.leaves)])
        while len(branches := np.flatnonzero(level >= 0).astype(np.int32)):
            self._levels.append((branches, level[branches]))
            level, below = np.split(below, [2 * len(branches)])

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(values)[0]
        blocks = _parts(rows, _LEAFWISE_ROWS)
        size = _parts(rows, blocks)
        padded = tf.reshape(tf.pad(values, [[0, blocks * size - rows], [0, 0]]), [blocks, size, values.shape[1]])
        totals = tf.map_fn(self._score_block, padded, parallel_iterations=1)
        return tf.reshape(totals, [-1, len(self._bias)])[:rows] + self._bias

    def _score_block(self, values: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(values)[0]
        words = _parts(rows, 64)
        # A word of bits is made of up to eight words of bytes, each shifted by one more.
        shifts = tf.range(_parts(rows, words * _ROWS_PER_WORD), dtype=tf.int64)[:, None]
        as_bytes = _compare(values, self._columns, self._thresholds, tf.size(shifts) * words)
        as_bytes = tf.reshape(as_bytes, [len(self._columns), -1, words])
        in_leaf, digits = self._reached_leaves(tf.reduce_sum(tf.bitwise.left_shift(as_bytes, shifts), axis=1)), []
        while in_leaf.shape[0] > 1:
            lower, upper = tf.split(in_leaf, 2)
            digit = tf.reduce_sum(upper, axis=0)[:, None]
            digits.append(tf.bitwise.right_shift(digit, shifts) & _LOWEST_BITS)
            in_leaf = lower | upper
        return _sum_leaves(self._leaves, tf.range(self._leaves.shape[0]), digits)[:rows]

    def _reached_leaves(self, goes_right: tf.Tensor) -> tf.Tensor:
        """Turn the bits of [comparisons, words] into those of [leaves, trees, words]."""
        words = tf.shape(goes_right)[1]
        reached = [tf.fill([self._leaves.shape[0], words], tf.constant(-1, tf.int64))]
        for branches, comparisons in self._levels:
            here = tf.gather(reached[-1], branches)
            right = here & tf.gather(goes_right, comparisons)
            reached.append(tf.concat([here ^ right, right], axis=0))
        return tf.gather(tf.concat([*reached, tf.zeros([1, words], tf.int64)], axis=0), self._leaf_nodes)
