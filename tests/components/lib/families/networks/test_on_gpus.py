"""What changes on a GPU. Keras and the estimator are told that there is one, and all else is real."""

import math
from importlib import import_module

import numpy as np
import pytest

from shapeline.components import ModelError
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.families.networks.design import Design, fit_config_for, scaled_for_gpus
from shapeline.components.lib.families.networks.hardware import multiplications_per_row, nodes_of, should_mirror
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.user_model import user_model_at
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.options import FitOptions

MODEL = """
from keras import layers as L

class Masked(L.Layer):
    def __init__(self):
        super().__init__()
        self.inner = L.GRU(4)
    def call(self, x):
        return self.inner(x, mask=x[..., 0] > 0)

def build(inputs, outputs):
    return keras.Sequential([L.Reshape((4, 1)), {}, L.Flatten(), L.Dense(outputs)])
"""


@pytest.fixture(scope="module")
def steps(make_records):
    values = np.random.default_rng(0).normal(size=(200, 4))
    return make_records({"v": values, "y": values[:, 3] > 0}, "binary", [False, True])


@pytest.fixture(scope="module")
def data(steps, open_data):
    with open_data(steps[0]) as opened:
        yield opened


@pytest.fixture
def keras_sees_a_gpu(monkeypatch):
    monkeypatch.setattr(import_module("keras.src.backend.tensorflow.rnn"), "_is_gpu_available", lambda: True)


@pytest.fixture
def trains_on_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "is_gpu", lambda device: True)


def traces_cudnn(network):
    traced = tf.function(lambda batch: network.logits(batch, training=True)).get_concrete_function(network.specs)
    return any(node.op == "CudnnRNNV3" for node in nodes_of(traced))


def test_nested_and_insistent_recurrent_layers_are_built_without_cudnn(data, user_code, keras_sees_a_gpu):
    layers = "L.Bidirectional(L.GRU(2, return_sequences=True)), L.LSTM(4, use_cudnn=True)"
    assert not traces_cudnn(NetworkLearner(user_model_at(user_code(MODEL.format(layers)))).build(data))


@pytest.mark.parametrize(
    ("layers", "uses_cudnn"),
    [
        ("L.LSTM(4)", True),
        ("L.LSTM(4, use_cudnn=False)", False),
        ("L.Masking(), L.LSTM(4)", False),
        ("Masked()", False),
    ],
)
def test_a_gpu_trains_with_cudnn_unless_there_is_a_mask(
    data, user_code, keras_sees_a_gpu, trains_on_a_gpu, layers, uses_cudnn, monkeypatch
):
    monkeypatch.setattr(data, "links", {})
    learner = NetworkLearner(user_model_at(user_code(MODEL.format(layers)))).configured(
        FitOptions(), data.summary, 0, 0
    )
    monkeypatch.setattr(DataSummary, "has_images", True)  # Or the step would be set up for one CPU core.
    assert traces_cudnn(learner.estimator(data, 0, None)._step.network) == uses_cudnn


def test_an_operation_that_only_a_gpu_has_is_refused(data, user_code):
    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow knows no GPU kernels")
    call = "tf.raw_ops.CudnnRNN(input=x, input_h=x, input_c=x, params=tf.zeros([9]))[0]"
    source = user_model_at(user_code(MODEL.format(f"L.Lambda(lambda x: {call}, output_shape=(4, 1), name='own')")))
    with pytest.raises(ModelError, match="layer 'own' runs only on a GPU"):
        NetworkLearner(source).checked_network(data)


def test_on_a_gpu_machine_the_check_runs_the_model_on_the_cpu_too(data, user_code, monkeypatch):
    source = """
    def fails_when_traced(x):
        return x if tf.executing_eagerly() else tf.debugging.check_numerics(x / 0, "not on a CPU")
    build = lambda inputs, n: keras.layers.Dense(n)(keras.layers.Lambda(fails_when_traced)(inputs["v"]))
    """
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: ["a GPU"])
    with pytest.raises(ModelError, match="would fail on a CPU"):
        NetworkLearner(user_model_at(user_code(source))).checked_network(data)


@pytest.mark.parametrize(
    ("rows", "options", "gpus", "batch_size"),
    [
        (1_000_000, {}, 0, 64),
        (1_000_000, {}, 1, 512),
        (1_000_000, {}, 2, 1024),
        (50_000, {"epochs": 6}, 4, 256),
        (4_096, {"epochs": 1000}, 1, 128),
        (1_000_000, {"batch_size": 64}, 1, 64),
        (1_000_000, {"learning_rate": 0.1}, 1, 64),
        (1_000_000, {"max_steps": 100_000}, 1, 64),
    ],
)
def test_a_batch_grows_with_the_gpus_while_enough_steps_remain(rows, options, gpus, batch_size):
    usual = fit_config_for(DataSummary(rows, (Modality.IMAGE,), 10, 3072), FitOptions(**options), Design(), 0, 0)
    grown = scaled_for_gpus(usual, rows, gpus)
    assert grown.batch_size == batch_size
    assert grown.learning_rate == pytest.approx(usual.learning_rate * math.sqrt(batch_size / 64))


def test_a_gpu_trains_on_the_larger_batch(make_records, open_data, trains_on_a_gpu):
    values = np.random.default_rng(0).normal(size=17_000)
    records, _ = make_records({"x": values, "y": values > 0}, "binary", [False, True], eval_rows=500)
    with open_data(records) as large:
        learner = NetworkLearner(Design(width=8)).configured(FitOptions(epochs=40, patience=1), large.summary, 0, 0)
        outcome = learner.estimator(large, 0, None).fit(large.prepared, Budget(seconds=2))
    assert (learner.config.batch_size, outcome.history.batch_size) == (256, 512)


def test_mirroring_pays_for_deep_convolutions_and_not_for_wide_dense_layers():
    layers = keras.layers
    small = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Conv2D(5, 3, strides=2), layers.Flatten(), layers.Dense(2)]
    )
    assert multiplications_per_row(small) == 3 * 3 * 3 * 5 * 16 + 45 * 2
    convolutions = keras.Sequential([keras.Input((64, 64, 3)), *(layers.Conv2D(64, 3) for _ in range(4))])
    dense = keras.Sequential([keras.Input((2048,)), layers.Dense(2048)])
    assert [should_mirror(model, 4096, 2) for model in (small, convolutions, dense)] == [False, True, False]
    assert not should_mirror(convolutions, 8, 2)
