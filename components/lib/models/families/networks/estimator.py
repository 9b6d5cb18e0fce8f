"""A network built and compiled on its devices, which every fold then reuses."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.digests import derive_seed
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base import devices
from shapeline.components.lib.models.base.row_store import Batch
from shapeline.components.lib.models.data.training_data import Splits, TrainingData
from shapeline.components.lib.models.learners.learner import Budget
from shapeline.components.lib.models.learners.outcome import Outcome

from .fit import fit
from .network import Network, seeded
from .one_core import on_one_core, on_plain_kernels
from .recipe import Recipe, on_gpus, useful_epochs
from .recurrent import turn_cudnn_on_unless_masked
from .train_step import Compile, TrainStep, on_all_threads
from .work import is_light, is_tiny, mirroring_pays


def _is_mirrored(build: Callable[[], Network], recipe: Recipe, data: TrainingData) -> bool:
    replicas, asked = len(data.device_report.devices), data.device_report.mirror
    if replicas == 1:
        return False
    if asked is not None:
        return asked
    with seeded(0):
        model = build().model
    return mirroring_pays(model, on_gpus(recipe, data.scale.rows, replicas).batch_size, replicas)


def _compiler(network: Network, batch_size: int, data: TrainingData, is_built_in: bool) -> Compile:
    if data.device_report.devices != ["CPU:0"] or data.scale.has_images or not is_light(network, batch_size):
        return on_all_threads
    is_dense = is_built_in and data.scale.is_tabular
    return on_plain_kernels if is_dense and is_tiny(network, batch_size) else on_one_core


class NetworkEstimator:
    """Trains on one device. With none named, it is mirrored on all if that pays or is asked for."""

    def __init__(
        self,
        build: Callable[[], Network],
        recipe: Recipe,
        data: TrainingData,
        seed: int,
        device: str | None,
        is_built_in: bool = False,
    ) -> None:
        available, policy = data.device_report.devices, devices.precision_policy(data.device_report)
        if device is None and _is_mirrored(build, recipe, data):
            progress.say(f"Mirroring the model on {', '.join(available)}.")
            # The default, collective operations, aborts when a process makes a second strategy.
            strategy = tf.distribute.MirroredStrategy(available, tf.distribute.ReductionToOneDevice())
        else:
            strategy, device = tf.distribute.get_strategy(), device or available[0]
        gpus = strategy.num_replicas_in_sync if devices.is_gpu(device or available[0]) else 0
        recipe = on_gpus(recipe, data.scale.rows, gpus)
        # Tracing is seeded too, since a user's layer may draw random numbers then.
        with tf.device(device), seeded(seed, policy, is_built_in):
            with strategy.scope():
                network = build()
            if gpus:
                turn_cudnn_on_unless_masked(network)
            compile_ = _compiler(network, recipe.batch_size, data, is_built_in)
            self._step = TrainStep(network, data.head, strategy, policy == "mixed_float16", compile_)
        self._model, self._initial_weights = network.model, network.model.get_weights()
        self._recipe, self._device, self._batch_size = recipe, device, recipe.batch_size
        self._build, self._seed, self._policy, self._is_built_in = build, seed, policy, is_built_in

    def _fresh_weights(self, fold: int) -> list[np.ndarray]:
        """Draw other initial weights for a fold, as a mean of fits gains from their differences."""
        with seeded(derive_seed(self._seed, fold), self._policy, self._is_built_in):
            fresh = self._build().model
        # The variables include the state of dropout's generators, which earlier fits have moved on.
        for own, new in zip(self._model.variables, fresh.variables, strict=True):
            own.assign(new.value)
        return fresh.get_weights()

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        recipe = self._recipe
        if budget.first_fit:
            recipe = replace(recipe, epochs=min(recipe.epochs, useful_epochs(budget.first_fit)))
        with tf.device(self._device):
            weights = self._fresh_weights(splits.fold) if splits.fold else self._initial_weights
            outcome = fit(self._step, weights, splits, recipe, budget)
        self._batch_size = outcome.history.batch_size
        return outcome

    def logits(self, rows: Batch) -> np.ndarray:
        with tf.device(self._device):
            return self._step.logits(rows, 4 * self._batch_size)

    def state(self) -> list[np.ndarray]:
        return self._model.get_weights()
