"""A network built and compiled on its devices, which every fold then reuses."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.hashing import derive_seed
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.estimator import Budget, Outcome
from shapeline.components.lib.training.row_store import Batch
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .fit import FitConfig, fit, scaled_for_gpus, useful_epochs
from .hardware import is_faster_on_one_core, on_all_threads, on_one_core, should_mirror, turn_cudnn_on_unless_masked
from .network import Network, seeded
from .train_step import TrainStep


def _uses_mirroring(build: Callable[[], Network], config: FitConfig, data: TrainingData) -> bool:
    replicas, mirror = len(data.device_report.devices), data.device_report.mirror
    if replicas == 1:
        return False
    if mirror is not None:
        return mirror
    with seeded(0):
        model = build().model
    return should_mirror(model, scaled_for_gpus(config, data.summary.rows, replicas).batch_size, replicas)


class NetworkEstimator:
    """Trains on one device. If none is named, it is mirrored on all when that is faster or the spec asks."""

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
        self._config, self._device, self._batch_size = config, device, config.batch_size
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
            outcome = fit(self._step, weights, splits, config, budget)
        self._batch_size = outcome.history.batch_size
        return outcome

    def logits(self, rows: Batch) -> np.ndarray:
        with tf.device(self._device):
            return self._step.logits(rows, 4 * self._batch_size)

    def state(self) -> list[np.ndarray]:
        return self._model.get_weights()
