"""Boosted trees that predict the size of a regression's error, by which each row's interval is scaled."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapeline.components.lib.artifacts.versions import private_folder
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.tasks.regression_losses import Tweedie
from shapeline.components.lib.training.forests import SymmetricForest, SymmetricModule
from shapeline.components.lib.training.target_encoding import fit_target_encoding, look_up

from .noise_columns import NoiseSample

_FILE = "error_models.npz"
_LOSS = Tweedie()
"""Judges the out-of-fold predictions."""
_TREES = {
    # Nearly the gamma deviance, under which quiet rows count as much as noisy ones, but it takes errors of 0.
    "loss_function": "Tweedie:variance_power=1.9",
    "depth": 6,
    "learning_rate": 0.1,
    "l2_leaf_reg": 20,
    "border_count": 64,
    "use_best_model": False,
    "thread_count": 1,
    "logging_level": "Silent",
    "allow_writing_files": False,
}
_MAX_TREES = 200
_MIN_ROWS = 100
_SIGNIFICANT_Z = 2.0
_MAX_LOG_SCALE = 5.0


class ErrorModel(NamedTuple):
    """Of one target. Its trees split on the numbers, the categories and their mean errors, and the prediction."""

    means: np.ndarray
    starts: np.ndarray
    forest: SymmetricForest


class _Fit:
    def __init__(self, sample: NoiseSample, outputs: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> None:
        self._sample, self._outputs, self._errors, self._weights = sample, outputs, errors, weights

    def _pool(self, rows: np.ndarray, encoded: np.ndarray) -> Any:
        import catboost

        parts = [self._sample.numbers[rows], self._sample.categories[rows], encoded, self._outputs[rows]]
        columns = np.column_stack(parts).astype(np.float32)
        return catboost.Pool(columns, self._errors[rows], weight=self._weights[rows], thread_count=1)

    def boost(self, rows: np.ndarray, trees: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """Give CatBoost's model, and the table of the categories' means with each column's start in it."""
        import catboost

        centred = self._errors[rows, None] - 1
        means, starts, encoded = fit_target_encoding(self._sample.categories[rows], centred, self._weights[rows], 0)
        return catboost.CatBoost(_TREES | {"iterations": trees}).fit(self._pool(rows, encoded)), means, starts

    def out_of_fold(self, step: int) -> np.ndarray:
        """Give [stages, rows] of predicted errors, with a stage after every `step` trees."""
        staged = np.empty((_MAX_TREES // step, len(self._errors)))
        for fold in np.unique(self._sample.folds):
            held = self._sample.folds == fold
            model, means, starts = self.boost(~held, _MAX_TREES)
            pool = self._pool(held, look_up(tf.constant(self._sample.categories[held]), means, starts).numpy())
            staged[:, held] = list(model.staged_predict(pool, "RawFormulaVal", eval_period=step, thread_count=1))
        return np.exp(staged.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))


def fit_error_model(
    sample: NoiseSample, outputs: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> tuple[ErrorModel, np.ndarray] | None:
    """Give the model and each row's out-of-fold scale, whose mean is 1; or None if errors are no clearer for it."""
    from catboost import CatBoostError

    if len(errors) < _MIN_ROWS or not errors.any() or not np.ptp(sample.folds):
        return None
    errors, weights, step = errors / np.average(errors, weights=weights), weights / weights.mean(), 10
    fit = _Fit(sample, outputs, errors, weights)
    try:
        staged = fit.out_of_fold(step)
    except CatBoostError:  # A fold's columns or errors are all constant.
        return None
    gains = weights * (_LOSS.errors(np.ones(1), errors) - _LOSS.errors(staged, errors))
    best = int(gains.sum(axis=1).argmax())
    if gains[best].sum() <= _SIGNIFICANT_Z * np.linalg.norm(np.bincount(sample.groups, gains[best])):
        return None
    model, means, starts = fit.boost(np.ones(len(errors), bool), step * (best + 1))
    with tempfile.TemporaryDirectory(prefix="shapeline-") as folder:
        model.save_model(f"{folder}/trees.json", format="json")
        forest = SymmetricForest.from_catboost(Path(folder, "trees.json"))
    mean = np.average(staged[best], weights=weights)
    return ErrorModel(means, starts, forest._replace(bias=forest.bias - np.float32(np.log(mean)))), staged[best] / mean


def write_error_models(models: Mapping[int, ErrorModel], folder: Location) -> None:
    """Keep them, by their targets' indices, for the model's refit."""
    arrays = {
        f"{target}/{index}": array
        for target, model in models.items()
        for index, array in enumerate((model.means, model.starts, *model.forest))
    }
    with (private_folder(folder) / _FILE).open_write() as stream:
        np.savez(stream, format_version=1, targets=list(models), **arrays)


def read_error_models(folder: Location) -> dict[int, ErrorModel]:
    models = {}
    with np.load(io.BytesIO((private_folder(folder) / _FILE).read_bytes()), allow_pickle=False) as arrays:
        for target in arrays["targets"].tolist():
            means, starts, *forest = (arrays[f"{target}/{index}"] for index in range(2 + len(SymmetricForest._fields)))
            models[target] = ErrorModel(means, starts, SymmetricForest(*forest))
    return models


class ErrorScales(tf.Module):
    """Maps `noise_columns` and a model's outputs to float64 [rows, targets]. A target with no error model gets 1."""

    def __init__(self, models: Mapping[int, ErrorModel]) -> None:
        super().__init__()
        self.forests = {str(target): SymmetricModule(model.forest) for target, model in models.items()}
        # A closure keeps tf.Module from wrapping the arrays' containers in its own types.
        self._encode = lambda target, categories: look_up(categories, models[target].means, models[target].starts)

    def __call__(self, numbers: tf.Tensor, categories: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        logs = []
        for target, output in enumerate(tf.split(tf.cast(outputs, tf.float32), outputs.shape[1], axis=1)):
            if forest := self.forests.get(str(target)):
                parts = [numbers, tf.cast(categories, tf.float32), self._encode(target, categories), output]
                logs.append(forest(tf.concat(parts, axis=1)))
            else:
                logs.append(tf.zeros_like(output))
        return tf.exp(tf.clip_by_value(tf.cast(tf.concat(logs, axis=1), tf.float64), -_MAX_LOG_SCALE, _MAX_LOG_SCALE))
