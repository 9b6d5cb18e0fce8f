"""The fit loop: epochs, the learning-rate schedule, early stopping, the clock, and running out of memory."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.gpu_diagnosis import cause_of, is_launch_failure
from shapeline.components.lib.models.base.row_store import TARGET, WEIGHT, Batch, RowStore, size_of
from shapeline.components.lib.models.data.training_data import Splits
from shapeline.components.lib.models.features.preprocessor import values_per_row
from shapeline.components.lib.models.learners.learner import Budget, TrainingFailed
from shapeline.components.lib.models.learners.outcome import TIME_IS_UP, Outcome, StopCause

from .recipe import Recipe
from .train_step import TrainStep

_BLOCK_STEPS = 16
_WARM_UP = 0.03
_AVERAGED_SHARE = 0.15
"""The moving average of the weights spans about this share of the steps so far."""
_SMALLEST_GAIN = 1e-4
_STATISTICS_BATCHES = 16


def _passes(rows: RowStore, keys: list[str], recipe: Recipe, total: int, block_steps: int) -> Iterator[Iterator[Batch]]:
    """Cut `total` steps of the stream into its epochs, and those into blocks."""
    per_epoch = math.ceil(rows.count / recipe.batch_size)
    number, offset = divmod(recipe.first_step, per_epoch)

    def limited(blocks: Iterator[Batch], room: int) -> Iterator[Batch]:
        for block in blocks:
            yield {key: values[:room] for key, values in block.items()}
            if (room := room - size_of(block)) <= 0:
                return

    while total > 0:
        steps = min(total, per_epoch - offset)
        blocks = rows.epoch(
            recipe.order_seed, number, block_steps * recipe.batch_size, keys, offset * recipe.batch_size
        )
        yield limited(blocks, steps * recipe.batch_size)
        total, number, offset = total - steps, number + 1, 0


class _Attempt:
    """One attempt at training a network from its initial weights."""

    def __init__(self, step: TrainStep, splits: Splits, recipe: Recipe, budget: Budget) -> None:
        self.step, self.recipe, self.budget = step, recipe, budget
        self.rows, self.held_out = splits.train, splits.held_out
        self.total = min(recipe.epochs * math.ceil(self.rows.count / recipe.batch_size), recipe.max_steps or 1 << 62)
        self.history = History(batch_size=recipe.batch_size)
        self.started = time.monotonic()
        self.best_weights: list[np.ndarray] = []
        self.best_loss = math.inf

    def _share_of_time(self) -> float:
        return (time.monotonic() - self.started) / max(self.budget.seconds, 1e-9)

    def _rates(self, steps: int) -> np.ndarray:
        done = (self.history.steps + np.arange(steps) + 0.5) / self.total
        # When time will run out before the steps do, the schedule follows the clock, so that it still cools down.
        if (by_clock := self._share_of_time()) > 0.2:
            done = np.maximum(done, min(1.0, (by_clock - 0.2) / 0.8))
        warm_up = np.minimum(1, (self.history.steps + np.arange(steps) + 1) / min(200, 1 + _WARM_UP * self.total))
        return self.recipe.learning_rate * warm_up * (0.01 + 0.99 * (1 + np.cos(np.pi * done)) / 2)

    def _train_pass(self, blocks: Iterator[Batch]) -> float:
        loss = weight = 0.0
        for block in blocks:
            if self.budget.cancelled and self.budget.cancelled.is_set():
                raise KeyboardInterrupt
            steps, before = math.ceil(size_of(block) / self.recipe.batch_size), self.history.steps
            average_rate = min(1.0, steps / (_AVERAGED_SHARE * (before + steps)))
            rates = self._rates(steps)
            loss += self.step.train(
                block, self.recipe.batch_size, before, rates, self.recipe.weight_decay, average_rate
            )
            weight += float(block[WEIGHT].sum())
            self.history.steps += steps
            self.budget.on_progress(min(1.0, max(self.history.steps / self.total, self._share_of_time())))
            if not math.isfinite(loss) or self._share_of_time() >= 1:
                break
        return loss / (weight or 1)

    def _measure_statistics(self) -> None:
        size, keys = self.recipe.batch_size, list(self.step.network.specs)
        rows = next(self.rows.epoch(self.recipe.order_seed, 0, _STATISTICS_BATCHES * size, keys, 0))
        self.step.statistics.measure(rows, size)

    def _eval_loss_of_averages(self) -> float:
        if self.step.statistics.weights:
            self._measure_statistics()
        logits = self.step.logits(self.held_out, 4 * self.recipe.batch_size)
        with np.errstate(all="ignore"):
            loss, _ = self.step.head.loss_and_slope(logits, self.held_out[TARGET], self.held_out[WEIGHT])
        if loss < self.best_loss * (1 - _SMALLEST_GAIN) or (self.recipe.kept_epoch and math.isfinite(loss)):
            self.best_loss, self.best_weights = loss, self.step.network.model.get_weights()
            self.history.best_epoch = len(self.history.eval_loss) + 1
        return loss

    def _run_epochs(self) -> tuple[StopCause, str]:
        history, recipe = self.history, self.recipe
        # Short blocks keep the clock and Ctrl-C prompt where a step is slow, and the average fine where steps are few.
        row_values = values_per_row(self.step.network.specs)
        block_steps = max(1, min(_BLOCK_STEPS, self.total // 20, (4 << 20) // (row_values * recipe.batch_size)))
        for blocks in _passes(self.rows, self.step.keys, recipe, self.total, block_steps):
            train_loss = self._train_pass(blocks)
            eval_loss = self._eval_loss_of_averages()
            if not math.isfinite(train_loss + eval_loss):
                return StopCause.DIVERGED, f"the loss diverged in epoch {len(history.eval_loss) + 1}"
            history.train_loss.append(train_loss)
            history.eval_loss.append(eval_loss)
            if len(history.eval_loss) == recipe.kept_epoch:
                break
            if history.steps < self.total and self._share_of_time() >= 1:
                return StopCause.TIME_LIMIT, TIME_IS_UP
            if history.steps < self.total and len(history.eval_loss) - history.best_epoch >= recipe.patience:
                return StopCause.NO_GAIN, f"stopped early: no gain in {recipe.patience} epochs"
        return StopCause.FINISHED, "reached max_steps" if self.total == recipe.max_steps else "ran all its epochs"

    def finish(self) -> Outcome:
        head, held_out = self.step.head, self.held_out
        self.step.optimizer.reset()
        stop_cause, self.history.stop_reason = self._run_epochs()
        prior = np.tile(head.prior_logits(), (size_of(held_out), 1))
        trivial_loss, _ = head.loss_and_slope(prior, held_out[TARGET], held_out[WEIGHT])
        if self.best_loss > 100 * (1 + trivial_loss) or not self.history.eval_loss:
            raise TrainingFailed(
                "The loss diverged.",
                found=f"a best loss of {self.best_loss:.3g}, where guessing gives {trivial_loss:.3g}",
                fix=f"lower the learning rate from {self.recipe.learning_rate:g}",
            )
        model = self.step.network.model
        model.set_weights(self.best_weights)
        self.history.seconds = time.monotonic() - self.started
        matrices = sum(len(weight.shape) > 1 for weight in model.trainable_weights)
        return Outcome(
            history=self.history, stop_cause=stop_cause, parameters=model.count_params(), depth=max(0, matrices - 1)
        )


def explain_op_error(error: Exception) -> ModelError:
    """Put TensorFlow's failure in plain words."""
    cause = cause_of(error)
    # A refused argument, such as a mask that cuDNN cannot take, is the model's fault even if it names a library.
    if is_launch_failure(cause) and not isinstance(error, tf.errors.InvalidArgumentError):
        return ModelError(
            "The GPU could not start cuBLAS or cuDNN. Nearly always its memory is full; the model is not at fault.",
            found=cause,
            fix="stop other programs that nvidia-smi lists, and leave gpu.memory at grow or lower its cap;\n"
            "if the GPU is idle, reinstall the gpu extra, as the CUDA libraries may not match TensorFlow",
        )
    return TrainingFailed("The model failed while it trained.", found=cause, fix="mend the layer that raises this")


def fit(step: TrainStep, initial_weights: list[np.ndarray], splits: Splits, recipe: Recipe, budget: Budget) -> Outcome:
    """Train the network, and leave in it the averaged weights of its best epoch."""
    started = time.monotonic()
    while True:
        step.network.model.set_weights(initial_weights)
        try:
            left = budget.seconds - (time.monotonic() - started)
            return _Attempt(step, splits, recipe, replace(budget, seconds=left)).finish()
        except tf.errors.ResourceExhaustedError as error:
            if recipe.batch_size == 1:
                raise TrainingFailed(
                    "The model does not fit in memory, even one row at a time.",
                    fix="make it smaller, lower train.image_size, or raise gpu.memory",
                ) from error
            steps = recipe.max_steps and 2 * recipe.max_steps
            recipe = replace(
                recipe, batch_size=recipe.batch_size // 2, max_steps=steps, first_step=2 * recipe.first_step
            )
            progress.warn(f"Out of memory; starting again with batches of {recipe.batch_size}.")
        except tf.errors.OpError as error:
            raise explain_op_error(error) from error
