"""Fitting a linear model on feature maps within a budget of time and memory, and the module that exports it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget, Outcome, StopCause, TrainingFailed
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, RowStore, join, size_of, slices, take
from shapeline.components.lib.training.training_data import Splits

from .feature_maps import FeatureMap
from .solvers import Dataset, Matrix, Solution, Tuned, fit_ridge, refit_lbfgs, tune_lbfgs

MAX_VALUES = 1 << 26
"""Of 4 bytes each, in the matrix of one fit. Past this, or _MAX_ROWS, the model is fitted on a sample."""
_MAX_ROWS = 200_000
_MAX_RIDGE_ROWS = 3000
_RIDGE_SECONDS = 10
"""On that many rows. It cannot be cut short, and its time grows with their cube."""
_VALUES_PER_PART = 1 << 21


def _sample(rows: RowStore, limit: int, seed: int) -> Batch:
    """Draw rows that have weight, in a random order. Each bucket is itself a uniform sample."""
    random, parts = np.random.default_rng(seed), []
    for load in rows.buckets:
        bucket = load()
        parts.append(take(bucket, random.permutation(np.flatnonzero(bucket[WEIGHT] > 0))[:limit]))
        limit -= size_of(parts[-1])
        if not limit:
            break
    return join(parts)


def _dense_first(maps: Sequence[FeatureMap]) -> list[FeatureMap]:
    return sorted(maps, key=lambda feature_map: feature_map.is_sparse)


class LinearEstimator:
    """Given hyperparameters that an earlier fit tuned, here or in the budget, it never reads the held-out rows."""

    def __init__(self, maps: Sequence[FeatureMap], head: Head, seed: int, tuned: Tuned | None) -> None:
        self._maps, self._head, self._seed, self._tuned = _dense_first(maps), head, seed, tuned
        # A sparse value comes with its column, and the loss keeps several float64 copies of the logits.
        per_row = sum(each.values_per_row * (2 if each.is_sparse else 1) for each in maps) + 8 * head.width
        self._max_rows = int(np.clip(MAX_VALUES // per_row, 100, _MAX_ROWS))
        self._rows_per_part = max(32, _VALUES_PER_PART // per_row)

    def _has_used(self, share_of_time: float, share_done: float) -> bool:
        self._budget.report(share_done)
        has_used = self._budget.share_used > share_of_time
        self._ran_out_of_time |= has_used
        return has_used

    def _must_stop(self, share_solved: float) -> bool:
        return self._has_used(0.9, (1 + share_solved) / 2)

    def _matrix(self, rows: Batch) -> Matrix:
        dense = [np.zeros((size_of(rows), 0), np.float32)]
        sparse_parts: list[sparse.csr_array] = []
        with tf.device("CPU:0"):
            for feature_map in self._maps:
                (sparse_parts if feature_map.is_sparse else dense).append(feature_map.transform(rows))
        return Matrix(np.hstack(dense), sparse.hstack(sparse_parts or [sparse.csr_array(dense[0])], format="csr"))

    def _dataset(self, rows: Batch, share_of_time: float) -> Dataset:
        """Compute the columns of all rows, or of as many as there is time for."""
        width = sum(feature_map.width for feature_map in self._maps if not feature_map.is_sparse)
        dense, sparse_parts, done = np.empty((size_of(rows), width), np.float32), [], 0
        for part in map(self._matrix, slices(rows, self._rows_per_part)):
            dense[done : done + len(part.dense)] = part.dense
            sparse_parts.append(part.sparse)
            done += len(part.dense)
            if done < len(dense) and self._has_used(share_of_time, share_of_time * done / len(dense)):
                break
        # In CSC format, both of the solver's products take two thirds of the time.
        matrix = Matrix(dense[:done], sparse.vstack(sparse_parts, format="csr").tocsc())
        return Dataset(matrix, rows[TARGET][:done], rows[WEIGHT][:done])

    def _standardise(self, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centre the columns in place, and scale each map's to a total variance of 1. Return the mean and factors."""
        mean = dense.mean(axis=0, dtype=np.float64).astype(np.float32)
        dense -= mean
        deviation = np.sqrt(np.einsum("rc,rc->c", dense, dense) / len(dense))
        factors, start = np.zeros_like(mean), 0
        for feature_map in (each for each in self._maps if not each.is_sparse):
            own = deviation[start : start + feature_map.width]
            if own.max() > 1e-6:
                # The floor keeps a column that hardly varies in these rows from exploding on others.
                floored = own + 0.1 * own.mean()
                factors[start : start + feature_map.width] = 1 / floored / np.linalg.norm(own / floored)
            start += feature_map.width
        dense *= factors
        return mean, factors

    def _solve(self, train: Dataset, held_out: Batch, tuned: Tuned | None) -> Solution:
        mean, factors = self._standardise(train.matrix.dense)
        rows, columns = train.matrix.shape
        has_time = _RIDGE_SECONDS * (rows / _MAX_RIDGE_ROWS) ** 3 <= self._budget.seconds
        # Ridge predicts the targets' mean, and no rescaling turns that into its logarithm or into a quantile.
        suits_loss = self._head.loss.is_least_squares or self._head.task.is_classification
        suits_ridge = suits_loss and has_time and rows <= min(_MAX_RIDGE_ROWS, 2 * columns)
        if tuned.leave_one_out if tuned else suits_ridge:
            solution = fit_ridge(self._head, train)
        elif tuned:
            solution = refit_lbfgs(self._head, train, tuned, self._must_stop)
        else:
            validation = self._dataset(_sample(RowStore.of(held_out), self._max_rows // 4, self._seed), 0.6)
            np.multiply(validation.matrix.dense - mean, factors, out=validation.matrix.dense)
            solution = tune_lbfgs(self._head, train, validation, self._must_stop)
        of_dense = solution.coefficients[: len(mean)]
        of_dense *= factors[:, None]
        return dataclasses.replace(solution, bias=solution.bias - mean @ of_dense)

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        self._budget, self._ran_out_of_time = budget, False
        rows = _sample(splits.train, self._max_rows, self._seed)
        tuned = Tuned.from_outcome(budget.first_fit.chosen) if budget.first_fit else self._tuned
        if not self._maps:
            raise TrainingFailed("no feature suits a linear model")
        if size_of(rows) < 2 or not (tuned or splits.held_out[WEIGHT].any()):
            raise TrainingFailed("too few rows have any weight")
        with tf.device("CPU:0"):
            for feature_map in self._maps:
                feature_map.fit(rows)
        train = self._dataset(rows, 0.5)
        self._solution = self._solve(train, splits.held_out, tuned)
        used = len(train.targets)
        is_sample = used < size_of(rows) or used == self._max_rows < splits.train.count
        return Outcome(
            history=History(stop_reason=TIME_IS_UP if self._ran_out_of_time else ""),
            sampled_rows=used if is_sample else 0,
            stop_cause=StopCause.TIME_LIMIT if self._ran_out_of_time else StopCause.FINISHED,
            parameters=self._solution.coefficients.size + self._head.width,
            chosen={name: float(value) for name, value in dataclasses.asdict(self._solution.tuned).items()},
        )

    def logits(self, rows: Batch) -> np.ndarray:
        return np.concatenate([self._solution.logits(self._matrix(part)) for part in slices(rows, self._rows_per_part)])

    def state(self) -> list[np.ndarray]:
        of_maps = [array for feature_map in self._maps for array in feature_map.state]
        return [self._solution.coefficients, self._solution.bias, *of_maps]


class LinearModule(tf.Module):
    def __init__(self, maps: Sequence[FeatureMap], state: Sequence[np.ndarray]) -> None:
        super().__init__()
        coefficients, self._bias, *rest = state
        self._maps, self.coefficients = _dense_first(maps), []
        for feature_map in self._maps:
            feature_map.restore(rest[: feature_map.state_size])
            self.coefficients.append(tf.Variable(coefficients[: feature_map.width], trainable=False))
            rest, coefficients = rest[feature_map.state_size :], coefficients[feature_map.width :]

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        logits = tf.constant(self._bias)
        with tf.device("CPU:0"):
            for feature_map, coefficients in zip(self._maps, self.coefficients, strict=True):
                multiply = tf.sparse.sparse_dense_matmul if feature_map.is_sparse else tf.matmul
                logits += multiply(feature_map(tensors), coefficients)
        return tf.ensure_shape(logits, [None, len(self._bias)])
