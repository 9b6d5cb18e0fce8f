"""Our fused optimizer against Keras's AdamW, on the same weights and gradients."""

import numpy as np
import pytest

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.families.networks.train_step import AveragedAdamW

RATE, DECAY, MOMENTUM, STEPS = 0.01, 0.3, 0.8, 12


def new_model(constraint=None):
    start = keras.initializers.RandomNormal(stddev=1.0, seed=1)
    layer = keras.layers.Dense(3, kernel_initializer=start, bias_initializer="ones", kernel_constraint=constraint)
    return keras.Sequential([keras.Input([4]), layer])


def gradients(step):
    random = np.random.default_rng(step)
    return [tf.constant(random.normal(size=shape), tf.float32) for shape in ([4, 3], [3])]


@pytest.mark.parametrize("constraint", [None, keras.constraints.NonNeg()])
def test_steps_with_weight_decay_are_those_of_keras(constraint):
    ours, theirs = new_model(constraint), new_model(constraint)
    optimizer = AveragedAdamW(ours, tf.distribute.get_strategy())
    reference = keras.optimizers.AdamW(RATE, weight_decay=DECAY, beta_1=0.9, beta_2=0.99, epsilon=1e-7)
    reference.exclude_from_weight_decay(var_names=["bias"])
    for step in range(1, STEPS + 1):
        # Keras decays the weights before its step.
        optimizer.decay_and_average(ours.get_weights(), 1 - RATE * DECAY, 0.0)
        optimizer.swap_in_training_weights()
        optimizer.apply(gradients(step), RATE, float(step))
        reference.apply(gradients(step), theirs.trainable_weights)
    for found, expected, start in zip(ours.get_weights(), theirs.get_weights(), new_model().get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
        assert np.abs(found - start).max() > RATE


def test_the_averaged_weights_are_the_moving_average_of_keras():
    ours, theirs = new_model(), new_model()
    optimizer = AveragedAdamW(ours, tf.distribute.get_strategy())
    reference = keras.optimizers.Adam(RATE, beta_2=0.99, epsilon=1e-7, use_ema=True, ema_momentum=MOMENTUM)
    optimizer.reset()
    for step in range(1, STEPS + 1):
        averages = optimizer.swap_in_training_weights()
        optimizer.apply(gradients(step), RATE, float(step))
        optimizer.decay_and_average(averages, 1.0, 1.0 if step == 1 else 1 - MOMENTUM)
        reference.apply(gradients(step), theirs.trainable_weights)
    last = theirs.get_weights()
    reference.finalize_variable_values(theirs.trainable_weights)
    for found, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    optimizer.swap_in_training_weights()
    for found, expected in zip(ours.get_weights(), last, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
