"""Shapley values by antithetic permutation sampling, or by all permutations where there are few features.

A permutation turns a background row into the explained row one feature at a time, and credits each feature with the
change in the output. So the credits add up exactly, and a feature that changes nothing gets 0. With its reverse, one
permutation is exact for any model whose features interact only in pairs.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

_MOST_FOR_ALL_PERMUTATIONS = 6
_COALITIONS = 40
"""With more features, pairs of permutations are drawn while they pass no more coalitions than this; at least one."""


@dataclass(frozen=True)
class Permutations:
    """Orders of some features, and the distinct coalitions that they pass between the empty and the full one."""

    ranks: np.ndarray
    """[permutations, features]: when each feature joins."""
    coalitions: np.ndarray
    """[coalitions, 2]: a permutation, and how many of its features have joined."""
    steps: np.ndarray
    """[permutations, features + 1]: the coalition at each step, where the empty one is first and the full one last."""

    def masks(self, some: slice) -> np.ndarray:
        """Give [coalitions, features]: whether each of some coalitions has each feature."""
        return self.ranks[self.coalitions[some, 0]] < self.coalitions[some, 1:]

    def shapley_values(self, empty: float, outputs: np.ndarray, full: float) -> np.ndarray:
        """Give each feature's value, from the outputs of the coalitions."""
        changes = np.diff(np.concatenate([[empty], outputs, [full]])[self.steps], axis=1)
        return np.take_along_axis(changes, self.ranks, axis=1).mean(axis=0)


@functools.lru_cache(maxsize=1024)
def permutations(features: int, seed: int) -> Permutations:
    random = np.random.default_rng(seed)
    if features <= _MOST_FOR_ALL_PERMUTATIONS:
        orders = np.array(list(itertools.permutations(range(features))))
    else:
        pairs = max(1, _COALITIONS // (2 * (features - 1)))
        forward = random.permuted(np.tile(np.arange(features), (pairs, 1)), axis=1)
        orders = np.concatenate([forward, forward[:, ::-1]])
    # The sum of its features' random numbers identifies a coalition.
    keys = random.integers(2**64, size=features, dtype=np.uint64)[orders[:, :-1]].cumsum(axis=1)
    _, first, inverse = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    permutation, last_joined = np.divmod(first, max(1, features - 1))
    steps = np.pad(inverse.reshape(keys.shape) + 1, [(0, 0), (1, 1)], constant_values=(0, len(first) + 1))
    coalitions = np.stack([permutation, last_joined + 1], axis=1)
    return Permutations(*(each.astype(np.int32) for each in (orders.argsort(axis=1), coalitions, steps)))
