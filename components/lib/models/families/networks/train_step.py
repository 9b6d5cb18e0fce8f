"""The compiled part of training: a block of steps in one call, on one device or several."""

from collections.abc import Callable

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.heads import Head
from shapeline.components.lib.models.base.row_store import TARGET, WEIGHT, Batch, slices
from shapeline.components.lib.models.features.raw import Specs, Tensors

from .network import Network
from .optimizer import AveragedAdamW
from .running_statistics import RunningStatistics

Gradients = list[tf.Tensor | None]
Compile = Callable[[Callable[[Tensors], tf.Tensor], Specs], Callable[[Batch], tf.Tensor]]
"""Traces a function of a dict of tensors, and returns the means to call it."""

_SCHEDULE = "schedule"


def on_all_threads(function: Callable[[Tensors], tf.Tensor], specs: Specs) -> Callable[[Batch], tf.Tensor]:
    traced = tf.function(lambda tensors: function(tensors), autograph=False).get_concrete_function(specs)
    return lambda arguments: traced({key: tf.constant(arguments[key]) for key in specs})


class TrainStep:
    def __init__(
        self, network: Network, head: Head, strategy: tf.distribute.Strategy, scales_loss: bool, compile_: Compile
    ) -> None:
        self.network, self.head, self._strategy = network, head, strategy
        with strategy.scope():
            self.optimizer = AveragedAdamW(network.model, strategy)
        self._loss_scale = tf.Variable(2.0**15, trainable=False) if scales_loss else None
        target = tf.TensorSpec([None], tf.int32) if head.task == "multiclass" else tf.TensorSpec([None, head.width])
        specs = network.specs | {TARGET: target, WEIGHT: tf.TensorSpec([None])}
        self.keys = list(specs)
        self._block = compile_(self._train_block, specs | {_SCHEDULE: tf.TensorSpec([6])})
        self._logits = compile_(network.logits, network.specs)
        self.statistics = RunningStatistics(network)

    def _share(self, block: Tensors, start: tf.Tensor, stop: tf.Tensor, replica: int) -> Tensors:
        """Cut a replica's rows out of the block where it lies, so that only they travel."""
        replicas, rows = self._strategy.num_replicas_in_sync, stop - start
        start, stop = start + rows * replica // replicas, start + rows * (replica + 1) // replicas
        with tf.device(self._strategy.extended.worker_devices[0]):
            # Batch normalisation gives NaN on an empty batch, so an idle replica repeats a row with no weight.
            share = {key: block[key][start : tf.maximum(stop, start + 1)] for key in self.keys}
            return share | {WEIGHT: share[WEIGHT] * tf.cast(stop > start, tf.float32)}

    def _gradients(self, batch: Tensors, size: tf.Tensor) -> tuple[tf.Tensor, Gradients]:
        """On one replica, give its share of the batch's loss and gradients."""
        replicas = self._strategy.num_replicas_in_sync
        with tf.GradientTape() as tape:
            losses = self.head.row_losses(self.network.logits(batch, training=True), batch[TARGET])
            total = tf.reduce_sum(losses * batch[WEIGHT])
            # Dividing by the full batch size keeps a short last batch from counting for more than its rows.
            objective = total / size
            for penalty in self.network.model.losses:
                objective += tf.cast(tf.reduce_sum(penalty), tf.float32) / replicas
            if self._loss_scale is not None:
                objective *= self._loss_scale
        gradients = tape.gradient(objective, self.optimizer.trainable)
        return total, [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]

    def _summed(
        self, block: Tensors, start: tf.Tensor, stop: tf.Tensor, size: tf.Tensor
    ) -> tuple[tf.Tensor, Gradients]:
        if self._strategy.num_replicas_in_sync == 1:
            return self._gradients({key: block[key][start:stop] for key in self.keys}, size)
        shares = self._strategy.experimental_distribute_values_from_function(
            lambda context: self._share(block, start, stop, context.replica_id_in_sync_group)
        )
        total, gradients = self._strategy.run(
            tf.autograph.experimental.do_not_convert(lambda *each: self._gradients(*each)), (shares, size)
        )
        pairs = [pair for pair in zip(gradients, self.optimizer.trainable, strict=True) if pair[0] is not None]
        summed = iter(self._strategy.extended.batch_reduce_to("SUM", pairs))
        return self._strategy.reduce("SUM", total, axis=None), [
            None if each is None else next(summed) for each in gradients
        ]

    def _unscaled(self, gradients: Gradients, scale: tf.Variable) -> Gradients:
        """Undo float16's loss scaling. An overflow zeroes the step and halves the scale, which otherwise creeps up.

        Keras's LossScaleOptimizer wraps only Keras's own optimizers, and so cannot serve the fused one.
        """
        local = [None if each is None else self._strategy.experimental_local_results(each)[0] for each in gradients]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in local if each is not None])
        unscaled = [None if each is None else tf.where(finite, each / scale, 0.0) for each in local]
        scale.assign(scale * tf.where(finite, 1.0005, 0.5))
        return unscaled

    def _train_block(self, block: Tensors) -> tf.Tensor:
        size, steps_before, first_rate, rate_change, decay_factor, average_rate = tf.unstack(block[_SCHEDULE])
        rows, batch_size = tf.shape(block[WEIGHT])[0], tf.cast(size, tf.int32)

        def step(start: tf.Tensor, done: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, ...]:
            stop = tf.minimum(start + batch_size, rows)
            total, gradients = self._summed(block, start, stop, size)
            if self._loss_scale is not None:
                gradients = self._unscaled(gradients, self._loss_scale)
            self.optimizer.apply(gradients, first_rate + rate_change * done, steps_before + done + 1)
            return stop, done + 1, loss + total

        averages = self.optimizer.resume()
        *_, loss = tf.while_loop(lambda start, *_: start < rows, step, (0, 0.0, 0.0), parallel_iterations=1)
        self.optimizer.decay_and_average(averages, decay_factor, average_rate)
        return loss

    def train(
        self, block: Batch, batch_size: int, steps_before: int, rates: np.ndarray, decay: float, average_rate: float
    ) -> float:
        """Take one step per learning rate, and return the sum of the rows' weighted losses."""
        change = (rates[-1] - rates[0]) / max(len(rates) - 1, 1)
        numbers = [batch_size, steps_before, rates[0], change, np.exp(-decay * rates.sum()), average_rate]
        return float(self._block(block | {_SCHEDULE: np.array(numbers, np.float32)}))

    def logits(self, rows: Batch, batch_size: int) -> np.ndarray:
        inputs = {key: rows[key] for key in self.network.specs}
        return np.concatenate([self._logits(part) for part in slices(inputs, batch_size)])
