"""The compiled part of training: the optimizer, and a chunk of steps in one call, on one device or several."""

from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, size_of, slices

from .hardware import Compile
from .network import Network

Gradients = list[tf.Tensor | None]
_SCHEDULE = "schedule"
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-7


def _zeros_like(variable: tf.Variable) -> tf.Variable:
    return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)


class AveragedAdamW:
    """AdamW with a moving average of the weights, in one fused operation per variable and step.

    Keras's optimizers spend a dozen small operations on each variable, which costs more than a small network's matmuls.
    Create it in the strategy's scope, and call it outside `strategy.run`, with gradients already summed.
    Between chunks of steps the model holds the averages, ready to evaluate, and the training weights are kept aside.
    """

    def __init__(self, model: keras.Model, strategy: tf.distribute.Strategy) -> None:
        self._update = strategy.extended.update
        self.trainable = [weight.value for weight in model.trainable_weights]
        self._moments = [(_zeros_like(variable), _zeros_like(variable)) for variable in self.trainable]
        self._constraints = [weight.constraint for weight in model.trainable_weights]
        # State that a layer updates by itself is averaged too, so that it matches the averaged weights.
        averaged = [weight for weight in model.weights if tf.as_dtype(weight.dtype).is_floating]
        self._averaged = [weight.value for weight in averaged]
        self._training_weights = [_zeros_like(variable) for variable in self._averaged]
        self._average_constraints = [weight.constraint if weight.trainable else None for weight in averaged]

    def reset(self) -> None:
        """Start from the model's weights."""
        for variable, training in zip(self._averaged, self._training_weights, strict=True):
            training.assign(variable)
        for pair in self._moments:
            for moment in pair:
                moment.assign(tf.zeros(moment.shape, moment.dtype))

    def swap_in_training_weights(self) -> list[tf.Tensor]:
        """Before a chunk of steps, put the training weights into the model. Return the averages that it held."""
        averages = [tf.identity(variable) for variable in self._averaged]
        for variable, training in zip(self._averaged, self._training_weights, strict=True):
            variable.assign(training)
        return averages

    def apply(self, gradients: Sequence[tf.Tensor | None], learning_rate: tf.Tensor, step: tf.Tensor) -> None:
        """Take step number `step`, counted from 1."""
        powers = tf.pow(_BETA_1, step), tf.pow(_BETA_2, step)

        def adam(
            variable: tf.Variable,
            first: tf.Variable,
            second: tf.Variable,
            gradient: tf.Tensor,
            constraint: keras.constraints.Constraint | None,
        ) -> None:
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle, m=first.handle, v=second.handle, grad=gradient, lr=learning_rate,
                beta1_power=powers[0], beta2_power=powers[1], beta1=_BETA_1, beta2=_BETA_2, epsilon=_EPSILON,
            )  # fmt: skip
            if constraint:
                variable.assign(constraint(variable))

        for variable, moments, gradient, constraint in zip(
            self.trainable, self._moments, gradients, self._constraints, strict=True
        ):
            if gradient is not None:
                self._update(variable, adam, args=(*moments, gradient, constraint))

    def decay_and_average(
        self, averages: Sequence[tf.Tensor], decay_factor: tf.Tensor, average_rate: tf.Tensor
    ) -> None:
        """After a chunk of steps, multiply the matrices by `decay_factor`, and put the new averages into the model."""
        for variable in self.trainable:
            if len(variable.shape) > 1:
                variable.assign(variable * decay_factor)
        for variable, training, average, constraint in zip(
            self._averaged, self._training_weights, averages, self._average_constraints, strict=True
        ):
            current = tf.identity(variable)
            training.assign(current)
            mixed = average * (1 - average_rate) + current * average_rate
            # The mean of weights that meet a constraint, such as a norm of 1, need not meet it.
            variable.assign(constraint(mixed) if constraint else mixed)


class BatchNormStatistics:
    """Recomputes the statistics of every unfrozen layer that has a `momentum`, for the weights about to be evaluated.

    Moving averages trail the weights by 1 / (1 - momentum) steps: 1,000 in MobileNet, which is longer than many runs.
    """

    def __init__(self, network: Network) -> None:
        layers = [
            layer
            for layer in network.model._flatten_layers()
            if layer.trainable and isinstance(getattr(layer, "momentum", None), float)
        ]
        self.weights = [weight for layer in layers for weight in layer.non_trainable_weights if "float" in weight.dtype]
        if not self.weights:
            return

        def of_batch(batch: Tensors) -> list[tf.Tensor]:
            network.logits(batch, training=True)
            return [tf.convert_to_tensor(weight.value) for weight in self.weights]

        # Traced with no momentum, a layer keeps the statistics of the last batch alone.
        momenta = [layer.momentum for layer in layers]
        try:
            for layer in layers:
                layer.momentum = 0.0
            self._of_batch = tf.function(of_batch, autograph=False).get_concrete_function(network.specs)
        finally:
            for layer, momentum in zip(layers, momenta, strict=True):
                layer.momentum = momentum

    def recompute(self, rows: Batch, batch_size: int) -> None:
        """Set the statistics to their mean over the batches of some train rows."""
        batches = list(slices(rows, batch_size))
        measured = [self._of_batch({key: tf.constant(values) for key, values in batch.items()}) for batch in batches]
        sizes = [size_of(batch) for batch in batches]
        for weight, values in zip(self.weights, zip(*measured, strict=True), strict=True):
            weight.assign(np.average(values, axis=0, weights=sizes))


class TrainStep:
    def __init__(
        self, network: Network, head: Head, strategy: tf.distribute.Strategy, scales_loss: bool, compile_: Compile
    ) -> None:
        self.network, self.head, self._strategy = network, head, strategy
        with strategy.scope():
            self.optimizer = AveragedAdamW(network.model, strategy)
        self._loss_scale = tf.Variable(2.0**15, trainable=False) if scales_loss else None
        specs = network.specs | {TARGET: head.target_spec, WEIGHT: tf.TensorSpec([None])}
        self.keys = list(specs)
        self._run_chunk = compile_(self._train_chunk, specs | {_SCHEDULE: tf.TensorSpec([6])})
        self._logits = compile_(network.logits, network.specs)
        self.batch_norm = BatchNormStatistics(network)

    def _shard(self, chunk: Tensors, start: tf.Tensor, stop: tf.Tensor, replica: int) -> Tensors:
        """Slice a replica's rows on the device that holds the chunk, so that only they are copied."""
        replicas, rows = self._strategy.num_replicas_in_sync, stop - start
        start, stop = start + rows * replica // replicas, start + rows * (replica + 1) // replicas
        with tf.device(self._strategy.extended.worker_devices[0]):
            # Batch normalisation gives NaN on an empty batch, so an idle replica repeats a row with no weight.
            shard = {key: chunk[key][start : tf.maximum(stop, start + 1)] for key in self.keys}
            return shard | {WEIGHT: shard[WEIGHT] * tf.cast(stop > start, tf.float32)}

    def _replica_gradients(self, batch: Tensors, size: tf.Tensor) -> tuple[tf.Tensor, Gradients]:
        """On one replica, return its part of the batch's loss and gradients."""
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

    def _total_gradients(
        self, chunk: Tensors, start: tf.Tensor, stop: tf.Tensor, size: tf.Tensor
    ) -> tuple[tf.Tensor, Gradients]:
        if self._strategy.num_replicas_in_sync == 1:
            return self._replica_gradients({key: chunk[key][start:stop] for key in self.keys}, size)
        shards = self._strategy.experimental_distribute_values_from_function(
            lambda context: self._shard(chunk, start, stop, context.replica_id_in_sync_group)
        )
        total, gradients = self._strategy.run(
            tf.autograph.experimental.do_not_convert(lambda *each: self._replica_gradients(*each)), (shards, size)
        )
        pairs = [pair for pair in zip(gradients, self.optimizer.trainable, strict=True) if pair[0] is not None]
        summed = iter(self._strategy.extended.batch_reduce_to("SUM", pairs))
        gradients = [None if each is None else next(summed) for each in gradients]
        return self._strategy.reduce("SUM", total, axis=None), gradients

    def _unscaled(self, gradients: Gradients, scale: tf.Variable) -> Gradients:
        """Undo float16's loss scaling. An overflow zeroes the step and halves the scale, which otherwise grows slowly.

        Keras's LossScaleOptimizer wraps only Keras's own optimizers, and so cannot serve the fused one.
        """
        local = [None if each is None else self._strategy.experimental_local_results(each)[0] for each in gradients]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in local if each is not None])
        unscaled = [None if each is None else tf.where(finite, each / scale, 0.0) for each in local]
        scale.assign(scale * tf.where(finite, 1.0005, 0.5))
        return unscaled

    def _train_chunk(self, chunk: Tensors) -> tf.Tensor:
        size, steps_before, first_rate, rate_change, decay_factor, average_rate = tf.unstack(chunk[_SCHEDULE])
        rows, batch_size = tf.shape(chunk[WEIGHT])[0], tf.cast(size, tf.int32)

        def step(start: tf.Tensor, done: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, ...]:
            stop = tf.minimum(start + batch_size, rows)
            total, gradients = self._total_gradients(chunk, start, stop, size)
            if self._loss_scale is not None:
                gradients = self._unscaled(gradients, self._loss_scale)
            self.optimizer.apply(gradients, first_rate + rate_change * done, steps_before + done + 1)
            return stop, done + 1, loss + total

        averages = self.optimizer.swap_in_training_weights()
        *_, loss = tf.while_loop(lambda start, *_: start < rows, step, (0, 0.0, 0.0), parallel_iterations=1)
        self.optimizer.decay_and_average(averages, decay_factor, average_rate)
        return loss

    def train(
        self, chunk: Batch, batch_size: int, steps_before: int, rates: np.ndarray, decay: float, average_rate: float
    ) -> float:
        """Take one step per learning rate, and return the sum of the rows' weighted losses."""
        change = (rates[-1] - rates[0]) / max(len(rates) - 1, 1)
        numbers = [batch_size, steps_before, rates[0], change, np.exp(-decay * rates.sum()), average_rate]
        return float(self._run_chunk(chunk | {_SCHEDULE: np.array(numbers, np.float32)}))

    def logits(self, rows: Batch, batch_size: int) -> np.ndarray:
        inputs = {key: rows[key] for key in self.network.specs}
        return np.concatenate([self._logits(part) for part in slices(inputs, batch_size)])
