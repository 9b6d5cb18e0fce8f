import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.models.base.options import FitOptions
from shapeline.components.lib.models.families.networks.design import DILATED, Design
from shapeline.components.lib.models.families.networks.learner import NetworkLearner
from shapeline.components.lib.models.families.networks.towers import TOWERS, Inputs
from shapeline.components.lib.models.features.series import SeriesEncoder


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
        learner = NetworkLearner(Design(**DILATED)).configured(FitOptions(epochs=15), data.scale, 0, 0)
        member, model = exported(data, learner)
    np.testing.assert_allclose(model.logits(held_out), member.held_out_logits(), atol=1e-3)
    assert ((model.logits(held_out)[:, 0] > 0) == is_rising[-60:]).mean() > 0.95
