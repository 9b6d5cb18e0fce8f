"""Fitting a network: its hyperparameters, the learning-rate schedule, early stopping, and running out of memory."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of, is_launch_failure
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.features.preprocessor import values_per_row
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget, Outcome, StopCause, TrainingFailed
from shapeline.components.lib.training.options import FitOptions
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, RowStore, size_of
from shapeline.components.lib.training.training_data import Splits

from .design import Design
from .train_step import TrainStep

_USER_LEARNING_RATE = 2e-3
_MAX_EPOCHS = 100
_MIN_EPOCHS = 2
_STEPS_PER_EPOCH = 32
_TRAINING_ROWS = {
    Modality.IMAGE: (360_000, 784),
    Modality.TOKENS: (200_000, 64),
    Modality.SERIES: (250_000, 128),
    Modality.EMBEDDING: (400_000, 1024),
    Modality.VECTOR: (400_000, 1024),
    Modality.NUMBERS: (700_000, 512),
    Modality.CATEGORIES: (700_000, 512),
}
"""How many rows a network trains on over all epochs, and the row size beyond which it gets fewer."""
_MAX_GROWTH_PER_GPU = 8
_MIN_STEPS_ON_A_GPU = 1000

_STEPS_PER_CHUNK = 16
_WARMUP = 0.03
_AVERAGING_WINDOW = 0.15
"""The moving average of the weights spans about this share of the steps so far."""
_MIN_IMPROVEMENT = 1e-4
_BATCH_NORM_BATCHES = 16


@dataclass(frozen=True)
class FitConfig:
    """How long and how fast a network trains."""

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int
    weight_decay: float = 0.0
    max_steps: int | None = None
    first_step: int = 0
    """Where in the endless stream of shuffled epochs to start."""
    order_seed: int = 0
    kept_epoch: int | None = None
    """The epoch to stop at and keep, whatever the held-out rows say."""
    batch_may_grow: bool = False
    """Whether the spec set none of the batch size, the learning rate and the number of steps."""


def scaled_for_gpus(config: FitConfig, rows: int, gpus: int) -> FitConfig:
    """Double the batch size while enough steps remain, since a small step takes a GPU as long as a large one.

    This is not part of a job's key: a task without a GPU must find what a task with one has trained.
    """
    if not config.batch_may_grow or not gpus:
        return config
    headroom = min(rows / _STEPS_PER_EPOCH, rows * config.epochs / _MIN_STEPS_ON_A_GPU) / config.batch_size
    growth = 2 ** int(math.log2(np.clip(headroom, 1, _MAX_GROWTH_PER_GPU * gpus)))
    # Adam's learning rate scales with the square root of the batch size. So does the decay, to stay the same per row.
    return replace(
        config,
        batch_size=config.batch_size * growth,
        learning_rate=config.learning_rate * math.sqrt(growth),
        weight_decay=config.weight_decay * math.sqrt(growth),
    )


def useful_epochs(outcome: Outcome) -> int:
    """Return the length of a schedule that ends about where a fit began to overfit."""
    return round(1.5 * outcome.history.best_epoch) + 2


def _default_batch_size(summary: DataSummary) -> int:
    largest = 64 if summary.has_images else 128
    if summary.is_tabular:
        largest = 1024 if summary.rows >= 200_000 else 256
    return int(np.clip(2 ** round(math.log2(summary.rows / _STEPS_PER_EPOCH)), 32, largest))


def default_epochs(summary: DataSummary, duration: float) -> int:
    rows, row_size = _TRAINING_ROWS[summary.main_modality]
    rows_to_see = rows * min(1, row_size / summary.values) ** 0.75
    epochs = int(np.clip(round(rows_to_see / summary.rows), _MIN_EPOCHS, _MAX_EPOCHS))
    return max(_MIN_EPOCHS, round(epochs * duration))


def fit_config_for(
    summary: DataSummary, options: FitOptions, design: Design | None, order_seed: int, earlier_iterations: int
) -> FitConfig:
    """Fill in defaults for what the options do not set. `design` is None for a user's model."""
    batch_size = options.batch_size or _default_batch_size(summary)
    if options.max_steps and not options.epochs:
        epochs = math.ceil(options.max_steps / math.ceil(summary.rows / batch_size))
    else:
        epochs = options.epochs or default_epochs(summary, design.duration if design else 1)
    return FitConfig(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=options.learning_rate or (design.learning_rate if design else _USER_LEARNING_RATE),
        patience=options.patience or int(np.clip(epochs // 5, 3, 20)),
        weight_decay=design.weight_decay if design else 0.0,
        max_steps=options.max_steps,
        first_step=earlier_iterations * (options.max_steps or 0),
        order_seed=order_seed,
        batch_may_grow=not (options.batch_size or options.learning_rate or options.max_steps),
    )


def _epochs(
    rows: RowStore, keys: list[str], config: FitConfig, total: int, chunk_steps: int
) -> Iterator[Iterator[Batch]]:
    """Cut `total` steps of the stream into its epochs, and those into chunks."""
    per_epoch = math.ceil(rows.count / config.batch_size)
    number, offset = divmod(config.first_step, per_epoch)

    def limited(chunks: Iterator[Batch], room: int) -> Iterator[Batch]:
        for chunk in chunks:
            yield {key: values[:room] for key, values in chunk.items()}
            if (room := room - size_of(chunk)) <= 0:
                return

    while total > 0:
        steps = min(total, per_epoch - offset)
        chunks = rows.epoch(
            config.order_seed, number, chunk_steps * config.batch_size, keys, offset * config.batch_size
        )
        yield limited(chunks, steps * config.batch_size)
        total, number, offset = total - steps, number + 1, 0


class _Training:
    """One run of training from the initial weights."""

    def __init__(self, step: TrainStep, splits: Splits, config: FitConfig, budget: Budget) -> None:
        self.step, self.config, self.budget = step, config, budget
        self.rows, self.held_out = splits.train, splits.held_out
        self.total = min(config.epochs * math.ceil(self.rows.count / config.batch_size), config.max_steps or 1 << 62)
        self.history = History(batch_size=config.batch_size)
        self.started = time.monotonic()
        self.best_weights: list[np.ndarray] = []
        self.best_loss = math.inf

    def _time_used(self) -> float:
        """Return the share of the time limit that has passed."""
        return (time.monotonic() - self.started) / max(self.budget.seconds, 1e-9)

    def _learning_rates(self, steps: int) -> np.ndarray:
        done = (self.history.steps + np.arange(steps) + 0.5) / self.total
        # When time will run out before the steps do, the schedule follows the clock, so that it still anneals.
        if (by_clock := self._time_used()) > 0.2:
            done = np.maximum(done, min(1.0, (by_clock - 0.2) / 0.8))
        warmup = np.minimum(1, (self.history.steps + np.arange(steps) + 1) / min(200, 1 + _WARMUP * self.total))
        return self.config.learning_rate * warmup * (0.01 + 0.99 * (1 + np.cos(np.pi * done)) / 2)

    def _train_epoch(self, chunks: Iterator[Batch]) -> float:
        loss = weight = 0.0
        for chunk in chunks:
            if self.budget.cancelled and self.budget.cancelled.is_set():
                raise KeyboardInterrupt
            steps, before = math.ceil(size_of(chunk) / self.config.batch_size), self.history.steps
            average_rate = min(1.0, steps / (_AVERAGING_WINDOW * (before + steps)))
            rates = self._learning_rates(steps)
            loss += self.step.train(
                chunk, self.config.batch_size, before, rates, self.config.weight_decay, average_rate
            )
            weight += float(chunk[WEIGHT].sum())
            self.history.steps += steps
            self.budget.on_progress(min(1.0, max(self.history.steps / self.total, self._time_used())))
            if not math.isfinite(loss) or self._time_used() >= 1:
                break
        return loss / (weight or 1)

    def _recompute_batch_norm(self) -> None:
        size, keys = self.config.batch_size, list(self.step.network.specs)
        rows = next(self.rows.epoch(self.config.order_seed, 0, _BATCH_NORM_BATCHES * size, keys, 0))
        self.step.batch_norm.recompute(rows, size)

    def _evaluate(self) -> float:
        """Return the held-out loss of the averaged weights, and keep them if they are the best so far."""
        if self.step.batch_norm.weights:
            self._recompute_batch_norm()
        logits = self.step.logits(self.held_out, 4 * self.config.batch_size)
        with np.errstate(all="ignore"):
            loss, _ = self.step.head.loss_and_gradient(logits, self.held_out[TARGET], self.held_out[WEIGHT])
        if loss < self.best_loss * (1 - _MIN_IMPROVEMENT) or (self.config.kept_epoch and math.isfinite(loss)):
            self.best_loss, self.best_weights = loss, self.step.network.model.get_weights()
            self.history.best_epoch = len(self.history.eval_loss) + 1
        return loss

    def _run_epochs(self) -> tuple[StopCause, str]:
        history, config = self.history, self.config
        # Chunks are short where a step is slow, to check the time limit and Ctrl-C often, and where steps are few,
        # to update the moving average often.
        row_values = values_per_row(self.step.network.specs)
        chunk_steps = max(1, min(_STEPS_PER_CHUNK, self.total // 20, (4 << 20) // (row_values * config.batch_size)))
        for chunks in _epochs(self.rows, self.step.keys, config, self.total, chunk_steps):
            train_loss = self._train_epoch(chunks)
            eval_loss = self._evaluate()
            if not math.isfinite(train_loss + eval_loss):
                return StopCause.DIVERGED, f"the loss diverged in epoch {len(history.eval_loss) + 1}"
            history.train_loss.append(train_loss)
            history.eval_loss.append(eval_loss)
            if len(history.eval_loss) == config.kept_epoch:
                break
            if history.steps < self.total and self._time_used() >= 1:
                return StopCause.TIME_LIMIT, TIME_IS_UP
            if history.steps < self.total and len(history.eval_loss) - history.best_epoch >= config.patience:
                return StopCause.NO_GAIN, f"stopped early: no gain in {config.patience} epochs"
        return StopCause.FINISHED, "reached max_steps" if self.total == config.max_steps else "ran all its epochs"

    def run(self) -> Outcome:
        head, held_out = self.step.head, self.held_out
        self.step.optimizer.reset()
        stop_cause, self.history.stop_reason = self._run_epochs()
        prior = np.tile(head.prior_logits(), (size_of(held_out), 1))
        prior_loss, _ = head.loss_and_gradient(prior, held_out[TARGET], held_out[WEIGHT])
        if self.best_loss > 100 * (1 + prior_loss) or not self.history.eval_loss:
            raise TrainingFailed(
                "The loss diverged.",
                found=f"a best loss of {self.best_loss:.3g}, where guessing gives {prior_loss:.3g}",
                fix=f"lower the learning rate from {self.config.learning_rate:g}",
            )
        model = self.step.network.model
        model.set_weights(self.best_weights)
        self.history.seconds = time.monotonic() - self.started
        matrices = sum(len(weight.shape) > 1 for weight in model.trainable_weights)
        return Outcome(
            history=self.history, stop_cause=stop_cause, parameters=model.count_params(), depth=max(0, matrices - 1)
        )


def explain_op_error(error: Exception) -> ModelError:
    """Turn a TensorFlow error into one that says what to do."""
    cause = cause_of(error)
    # A refused argument, such as a mask that cuDNN cannot take, is the model's fault even if it names a library.
    if is_launch_failure(cause) and not isinstance(error, tf.errors.InvalidArgumentError):
        return ModelError(
            "The GPU could not start cuBLAS or cuDNN. Nearly always its memory is full; the model is not at fault.",
            found=cause,
            fix="stop other programs that nvidia-smi lists, and leave gpu.memory at grow or lower its cap;\n"
            "if the GPU is idle, reinstall the gpu extra, as the CUDA libraries may not match TensorFlow",
        )
    return TrainingFailed("The model failed while it trained.", found=cause, fix="fix the layer that raises this")


def fit(
    step: TrainStep, initial_weights: list[np.ndarray], splits: Splits, config: FitConfig, budget: Budget
) -> Outcome:
    """Train the network, and leave in it the averaged weights of its best epoch."""
    started = time.monotonic()
    while True:
        step.network.model.set_weights(initial_weights)
        try:
            left = budget.seconds - (time.monotonic() - started)
            return _Training(step, splits, config, replace(budget, seconds=left)).run()
        except tf.errors.ResourceExhaustedError as error:
            if config.batch_size == 1:
                raise TrainingFailed(
                    "The model does not fit in memory, even one row at a time.",
                    fix="make it smaller, lower train.image_size, or raise gpu.memory",
                ) from error
            steps = config.max_steps and 2 * config.max_steps
            config = replace(
                config, batch_size=config.batch_size // 2, max_steps=steps, first_step=2 * config.first_step
            )
            progress.warn(f"Out of memory; starting again with batches of {config.batch_size}.")
        except tf.errors.OpError as error:
            raise explain_op_error(error) from error
