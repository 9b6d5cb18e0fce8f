"""Fitting a network: compiling it, the learning-rate schedule, early stopping, and running out of memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of, is_launch_failure
from shapeline.components.lib.core.hashing import derive_seed
from shapeline.components.lib.features.preprocessor import values_per_row
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget, Outcome, StopCause, TrainingFailed
from shapeline.components.lib.training.row_store import WEIGHT, Batch, RowStore, size_of
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .design import FitConfig, scaled_for_gpus, useful_epochs
from .hardware import is_faster_on_one_core, on_all_threads, on_one_core, should_mirror, turn_cudnn_on_unless_masked
from .network import Network, seeded
from .train_step import TrainStep

_STEPS_PER_CHUNK = 16
_WARMUP = 0.03
_AVERAGING_WINDOW = 0.15
"""The moving average of the weights spans about this share of the steps so far."""
_MIN_IMPROVEMENT = 1e-4
_BATCH_NORM_BATCHES = 16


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
        self.best_weights: list[np.ndarray] = []
        self.best_loss = math.inf

    def _learning_rates(self, steps: int) -> np.ndarray:
        done = (self.history.steps + np.arange(steps) + 0.5) / self.total
        # When time will run out before the steps do, the schedule follows the clock, so that it still anneals.
        if (by_clock := self.budget.share_used) > 0.2:
            done = np.maximum(done, min(1.0, (by_clock - 0.2) / 0.8))
        warmup = np.minimum(1, (self.history.steps + np.arange(steps) + 1) / min(200, 1 + _WARMUP * self.total))
        return self.config.learning_rate * warmup * (0.01 + 0.99 * (1 + np.cos(np.pi * done)) / 2)

    def _train_epoch(self, chunks: Iterator[Batch]) -> float:
        loss = weight = 0.0
        for chunk in chunks:
            steps, before = math.ceil(size_of(chunk) / self.config.batch_size), self.history.steps
            average_rate = min(1.0, steps / (_AVERAGING_WINDOW * (before + steps)))
            rates = self._learning_rates(steps)
            loss += self.step.train(
                chunk, self.config.batch_size, before, rates, self.config.weight_decay, average_rate
            )
            weight += float(chunk[WEIGHT].sum())
            self.history.steps += steps
            self.budget.report(min(1.0, max(self.history.steps / self.total, self.budget.share_used)))
            if not math.isfinite(loss) or self.budget.share_used >= 1:
                break
        return loss / (weight or 1)

    def _evaluate(self) -> float:
        """Return the held-out loss of the averaged weights, and keep them if they are the best so far."""
        step, size = self.step, self.config.batch_size
        if step.batch_norm.weights:
            rows = next(self.rows.epoch(self.config.order_seed, 0, _BATCH_NORM_BATCHES * size, step.network.specs))
            step.batch_norm.recompute(rows, size)
        logits = step.logits(self.held_out, 4 * size)
        with np.errstate(all="ignore"):
            loss = step.head.mean_loss(logits, self.held_out)
        if loss < self.best_loss * (1 - _MIN_IMPROVEMENT) or (self.config.kept_epoch and math.isfinite(loss)):
            self.best_loss, self.best_weights = loss, step.network.model.get_weights()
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
            if history.steps < self.total and self.budget.share_used >= 1:
                return StopCause.TIME_LIMIT, TIME_IS_UP
            if history.steps < self.total and len(history.eval_loss) - history.best_epoch >= config.patience:
                return StopCause.NO_GAIN, f"stopped early: no gain in {config.patience} epochs"
        return StopCause.FINISHED, "reached max_steps" if self.total == config.max_steps else "ran all its epochs"

    def run(self) -> Outcome:
        """Train the network, and leave in it the averaged weights of its best epoch."""
        self.step.optimizer.reset()
        stop_cause, self.history.stop_reason = self._run_epochs()
        prior_loss = self.step.head.prior_loss(self.held_out)
        if self.best_loss > 100 * (1 + prior_loss) or not self.history.eval_loss:
            raise TrainingFailed(
                "The loss diverged.",
                found=f"a best loss of {self.best_loss:.3g}, where guessing gives {prior_loss:.3g}",
                fix=f"lower the learning rate from {self.config.learning_rate:g}",
            )
        model = self.step.network.model
        model.set_weights(self.best_weights)
        self.history.seconds = self.budget.elapsed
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


def _with_half_the_batch(config: FitConfig, out_of_memory: Exception) -> FitConfig:
    if config.batch_size == 1:
        raise TrainingFailed(
            "The model does not fit in memory, even one row at a time.",
            fix="make it smaller, lower train.image_size, or raise gpu.memory",
        ) from out_of_memory
    progress.warn(f"Out of memory; starting again with batches of {config.batch_size // 2}.")
    steps = config.max_steps and 2 * config.max_steps
    return replace(config, batch_size=config.batch_size // 2, max_steps=steps, first_step=2 * config.first_step)


def _uses_mirroring(build: Callable[[], Network], config: FitConfig, data: TrainingData) -> bool:
    replicas = len(data.device_report.devices)
    if replicas == 1 or data.mirror is not None:
        return replicas > 1 and bool(data.mirror)
    with seeded(0):
        model = build().model
    return should_mirror(model, scaled_for_gpus(config, data.summary.rows, replicas).batch_size, replicas)


class NetworkEstimator:
    """Compiled once for all folds. With no device named, it is mirrored on all if that is faster or the spec asks."""

    def __init__(
        self,
        build: Callable[[], Network],
        config: FitConfig,
        data: TrainingData,
        seed: int,
        device: str | None,
        is_built_in: bool = False,
    ) -> None:
        available, policy = data.device_report.devices, devices.precision_policy(data.device_report)
        if device is None and _uses_mirroring(build, config, data):
            progress.say(f"Mirroring the model on {', '.join(available)}.")
            # The default, collective operations, aborts when a process makes a second strategy.
            strategy = tf.distribute.MirroredStrategy(available, tf.distribute.ReductionToOneDevice())
        else:
            strategy, device = tf.distribute.get_strategy(), device or available[0]
        gpus = strategy.num_replicas_in_sync if devices.is_gpu(device or available[0]) else 0
        config = scaled_for_gpus(config, data.summary.rows, gpus)
        # Tracing is seeded too, since a user's layer may draw random numbers then.
        with tf.device(device), seeded(seed, policy, is_built_in):
            with strategy.scope():
                network = build()
            if gpus:
                turn_cudnn_on_unless_masked(network)
            is_small = not data.summary.has_images and is_faster_on_one_core(network.model, config.batch_size)
            compile_ = on_one_core if available == ["CPU:0"] and is_small else on_all_threads
            self._step = TrainStep(network, data.head, strategy, policy == "mixed_float16", compile_)
        self._model, self._initial_weights = network.model, network.model.get_weights()
        self._config, self._device = config, device
        self._build, self._seed, self._policy, self._is_built_in = build, seed, policy, is_built_in

    def _fresh_weights(self, fold: int) -> list[np.ndarray]:
        """Draw new initial weights for a fold, since an average of fits gains from their differences."""
        with seeded(derive_seed(self._seed, fold), self._policy, self._is_built_in):
            fresh = self._build().model
        # The variables include the state of dropout's generators, which earlier fits have advanced.
        for own, new in zip(self._model.variables, fresh.variables, strict=True):
            own.assign(new.value)
        return fresh.get_weights()

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        config = self._config
        if budget.first_fit:
            config = replace(config, epochs=min(config.epochs, useful_epochs(budget.first_fit)))
        with tf.device(self._device):
            weights = self._fresh_weights(splits.fold) if splits.fold else self._initial_weights
            while True:
                self._model.set_weights(weights)
                self._batch_size = config.batch_size
                try:
                    return _Training(self._step, splits, config, budget.remaining()).run()
                except tf.errors.ResourceExhaustedError as error:
                    config = _with_half_the_batch(config, error)
                except tf.errors.OpError as error:
                    raise explain_op_error(error) from error

    def logits(self, rows: Batch) -> np.ndarray:
        with tf.device(self._device):
            return self._step.logits(rows, 4 * self._batch_size)

    def state(self) -> list[np.ndarray]:
        return self._model.get_weights()
