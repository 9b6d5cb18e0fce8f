"""AdamW with a moving average of the weights, in one fused operation per variable and step.

Keras's optimizers spend a dozen small operations on each variable, which costs more than a small network's matmuls.
"""

from collections.abc import Sequence

from shapeline.components.lib.core.frameworks import keras, tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-7


def _zeros_like(variable: tf.Variable) -> tf.Variable:
    return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)


class AveragedAdamW:
    """Create it in the strategy's scope, and call it outside `strategy.run`, with gradients already summed.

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
