import numpy as np
import pytest

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.families.networks.design import DILATED, Design
from shapeline.components.lib.families.networks.layers import Dropout, MaskedPooling
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.towers import TOWERS, Inputs
from shapeline.components.lib.features.arrays import SeriesEncoder
from shapeline.components.lib.training.options import FitOptions


def test_padding_does_not_reach_the_dilated_tower():
    rows = np.random.default_rng(0).normal(size=(4, 60, 2)).astype(np.float32)
    rows[:, 20:] = np.nan
    keras.utils.set_random_seed(0)
    outputs, weights = [], None
    for length in (20, 31):
        series = SeriesEncoder(Feature(name="x", kind="number", dtype="float32", shape=(length, 2)), [rows], "x", 0)
        inputs = Inputs({"x": tf.TensorSpec([None, length, 2])})
        model = keras.Model(inputs["x"], TOWERS[series.modality](series, Design(**DILATED), inputs)[0])
        model.set_weights(weights := weights or model.get_weights())
        outputs.append(model(series.encode(tf.constant(rows))))
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_a_dilated_network_finds_a_shape_anywhere_in_a_vector(make_records, open_data, exported):
    random = np.random.default_rng(0)
    vectors, is_rising = random.normal(0, 0.3, (300, 130)).astype(np.float32), random.random(300) < 0.5
    for vector, start, flag in zip(vectors, random.integers(120, size=300), is_rising, strict=True):
        vector[start : start + 10] += np.linspace(-2, 2, 10) * (1 if flag else -1)
    records, held_out = make_records({"x": vectors, "y": is_rising}, "binary", [False, True])
    with open_data(records) as data:
        learner = NetworkLearner(Design(**DILATED)).configured(FitOptions(epochs=15), data.summary, 0, 0)
        member, model = exported(data, learner)
    np.testing.assert_allclose(model.logits(held_out), member.held_out_logits(), atol=1e-3)
    assert ((model.logits(held_out)[:, 0] > 0) == is_rising[-60:]).mean() > 0.95


def test_dropout_drops_its_share_anew_each_step_and_only_in_training():
    layer, ones = Dropout(0.25), tf.ones((200, 100))
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.25, 1), abs=0.03)
    assert (first != second).any()
    assert (layer(ones).numpy() == 1).all()


def test_pooling_ignores_padding():
    steps, present = tf.constant([[[-1.0], [-3.0], [99.0]]]), tf.constant([[True, True, False]])
    np.testing.assert_allclose(MaskedPooling()(steps, present), [[-2, -1, np.log(3) / 2]], rtol=1e-6)
