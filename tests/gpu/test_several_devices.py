"""Mirroring, placement, mixed precision and the export, on all the GPUs or on two logical devices."""

from types import SimpleNamespace

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from shapeline.components import load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.core.frameworks import tf
from tests.gpu import on_devices
from tests.gpu.on_devices import ON_REAL_GPUS

pytestmark = pytest.mark.slow

# Each layer has a kernel of cuDNN's, or state that the replicas must agree on.
MODEL = """
import keras
from keras import layers

def build(inputs, outputs):
    steps = [layers.Reshape((2, 1)), layers.Conv1D(16, 2, padding="same", activation="relu")]
    recurrent = [layers.BatchNormalization(momentum=0.8), layers.Dropout(0.1), layers.LSTM(8)]
    return keras.Sequential([*steps, *recurrent, layers.Dense(outputs)])
"""
LEARNT = 0.7
"""Guessing the rings has a loss of 1.1."""


@pytest.fixture(scope="module")
def machine(new_process):
    with new_process() as call:
        yield SimpleNamespace(call=call, devices=call(on_devices.start_several_devices))


def test_a_mirrored_model_learns_what_it_does_on_one_device(machine, rings):
    mirrored, on_all = machine.call(on_devices.fit_network, rings[0], {"mirror": True})
    single, by_default = machine.call(on_devices.fit_network, rings[0], {})
    assert on_all.devices == machine.devices
    assert by_default.devices == machine.devices[:1], "so small a model gains nothing from a mirror"
    # A GPU adds in no fixed order.
    assert mirrored == pytest.approx(single, rel=2e-2 if ON_REAL_GPUS else 1e-3)
    assert mirrored[-1] < LEARNT


@pytest.mark.skipif(ON_REAL_GPUS, reason="a GPU's graph is partitioned differently, as integers stay on the host")
def test_a_replica_is_sent_only_its_own_rows(machine, rings):
    received = machine.call(on_devices.tensors_sent_to, machine.devices[1], rings[0])
    assert sum("strided_slice" in name for name in received) == 2, "its rows' features and their targets"


def test_float16_learns_with_a_scaled_loss(machine, rings):
    losses, network = machine.call(on_devices.fit_in_float16, rings[0])
    assert "float16" in network.compute_dtypes and network.devices == machine.devices
    assert losses[-1] < LEARNT


@pytest.fixture(scope="module")
def ran(machine, rings, tmp_path_factory):
    """Train a user's model and search from it, in mixed precision."""
    folder = tmp_path_factory.mktemp("devices")
    (folder / "models.py").write_text(MODEL)
    trained, searched = Model(folder / "trained"), Model(folder / "searched")
    fit = {"epochs": 6, "batch_size": 47, "learning_rate": 0.02}
    [first], candidates = machine.call(
        on_devices.train_and_search,
        rings[0],
        trained,
        searched,
        {"mirror": True, "mixed_precision": True},
        fit | {"model": f"{folder}/models.py:build"},
        fit | {"iterations": 1, "folds": 1, "families": ["networks"], "strategies": ["all"], "mixture": "mean"}
        | {"force_growth": True},
    )  # fmt: skip
    return SimpleNamespace(model=searched, first=first, candidates=candidates, board=Leaderboard.read(searched))


def test_train_mirrors_and_the_search_gives_each_device_a_candidate(machine, ran):
    assert ran.first.devices == machine.devices and ran.first.uses_cudnn == ON_REAL_GPUS
    assert {tuple(each.devices) for each in ran.candidates} == {(device,) for device in machine.devices}
    assert load_model(ran.model).card.devices.devices == machine.devices


def test_every_network_learns_in_16_bits(ran):
    assert all(each.compute_dtypes & {"float16", "bfloat16"} for each in (ran.first, *ran.candidates))
    assert [(each.name, each.reason) for each in ran.board.entries if (each.loss or 9) > LEARNT] == []


def test_the_export_is_float32_and_names_no_device_and_no_cudnn(ran):
    graph = SavedModel.FromString((ran.model / "saved_model/saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert {tf.as_dtype(node.attr["T"].type) for node in nodes if node.op in ("MatMul", "Conv2D")} == {tf.float32}
    assert {node.device.rpartition("device:")[2] for node in nodes} <= {"", "CPU:0", "CPU:*"}
    assert [node.op for node in nodes if node.op.startswith("Cudnn")] == []


def test_a_cpu_predicts_what_the_devices_do(machine, ran, rings):
    rows, model = rings[1], load_model(ran.model)
    assert "train" in model.members and len(model.members) > len(machine.devices)
    on_cpu = model.outputs(rows)
    np.testing.assert_allclose(machine.call(on_devices.outputs, ran.model, rows), on_cpu, atol=1e-4)
    assert (on_cpu.argmax(axis=1) == rows["y"].to_numpy()).mean() > 0.8
