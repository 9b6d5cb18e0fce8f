import json
import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError
from tensorflow.python.eager import context

from shapeline.components import SpecError, load_model
from shapeline.components.lib.core import cuda
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import Machine, diagnose, why_no_gpu
from shapeline.components.lib.training.devices import configure, plan_gpus
from shapeline.components.lib.training.options import GpuSettings, TrainOptions

pytestmark = pytest.mark.slow

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))


@pytest.mark.parametrize(
    ("settings", "indices", "limits", "is_short"),
    [
        ({}, [0, 1], [None, None], False),
        ({"count": 0}, [], [], False),
        ({"count": 1, "memory": "4GiB"}, [0], [4096], False),
        ({"devices": [1], "memory": 0.25}, [1], [4000], False),
        ({"count": 3}, [0, 1], [None, None], True),
    ],
)
def test_the_plan_for_two_gpus(settings, indices, limits, is_short):
    plan = plan_gpus(GpuSettings(**settings), found=2, totals=[8000, 16000])
    assert (plan.indices, plan.limits, bool(plan.shortfall)) == (indices, limits, is_short)


@pytest.mark.parametrize(
    "settings", [{"memory": 4}, {"memory": "lots"}, {"count": 1, "devices": [0, 1]}, {"count": 0, "required": True}]
)
def test_contradictory_gpu_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        GpuSettings(**settings)


def test_durations_are_read_with_their_units():
    assert [TrainOptions(time_limit=text).time_limit for text in ("90s", "2m", "1h30m", 5)] == [90, 120, 5400, 5]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"system": "Darwin"}, "Darwin"),
        ({"visible_devices": "-1"}, "CUDA_VISIBLE_DEVICES"),
        ({"has_card": False, "driver": None}, "no NVIDIA card"),
        ({"driver": None}, "no libcuda.so.1"),
        ({"driver": (11, 4)}, "supports CUDA 11.4"),
        ({"driver_failure": "CUDA_ERROR_NO_DEVICE", "visible_devices": "3"}, "NO_DEVICE with CUDA_VISIBLE_DEVICES='3'"),
        ({"is_cuda_build": False}, "without CUDA"),
        ({"library_failures": {"libcufft.so.11": "no such file"}}, "libcufft.so.11 did not load (no such file)"),
        ({"has_nvml": False}, "libnvidia-ml.so.1"),
    ],
)
def test_the_first_missing_link_is_named(change, reason):
    assert reason in why_no_gpu(replace(Machine("Linux", True, (12, 4), "", None, True, {}, True), **change))


@pytest.fixture
def started_gpu(monkeypatch):
    """Put a made-up V100 into TensorFlow's own context, after that has started."""
    tf.constant(0)
    gpu, started = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU"), context.context()
    devices = [*tf.config.list_physical_devices("CPU"), gpu]
    monkeypatch.setattr(started, "_physical_devices", devices)
    monkeypatch.setattr(started, "_visible_device_list", devices)
    monkeypatch.setattr(started, "_memory_growth_map", {gpu: None})
    details = {"device_name": "Tesla V100", "compute_capability": (7, 0)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    monkeypatch.setattr(cuda, "cudnn_version", lambda _: 91002)


def test_a_gpu_that_has_started_may_grow_but_cannot_be_capped(started_gpu):
    assert configure.__wrapped__(GpuSettings(required=True)).memory == "grow"
    with pytest.raises(SpecError, match="already started"):
        configure.__wrapped__(GpuSettings(memory="4GiB"))


def test_a_gpu_that_the_installed_cudnn_has_dropped_is_named(started_gpu, monkeypatch):
    assert diagnose() == [("GPU 0", "Tesla V100")]
    monkeypatch.setattr(cuda, "cudnn_version", lambda _: 91100)
    assert "it has 7.0" in diagnose()[0][1]


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_a_gpu_that_is_missing_is_an_error_only_if_required():
    assert configure(GpuSettings(count=1)).devices == ["CPU:0"]
    with pytest.raises(SpecError, match="sees none"):
        configure(GpuSettings(required=True))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_training_on_the_gpu(rings, trained, mixed_precision):
    records, held_out = rings
    model = load_model(trained(records, epochs=30, gpu={"required": True, "mixed_precision": mixed_precision}))
    assert model.card.devices.devices[0] == "GPU:0"
    assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])
    assert (model.outputs(held_out).argmax(axis=1) == held_out["y"].to_numpy()).mean() > 0.85


TWO_DEVICES = """
import json, sys
import numpy as np
from shapeline.components.lib.core.frameworks import tf
from tensorflow.python.eager import context
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from shapeline.components.lib.core.storage import Location
from shapeline.components.search.placement import train_in_parallel
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.training_data import open_training_data
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.design import FitConfig
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.learner import Job
from shapeline.components.lib.training.jobs import MemberStore, train_job
from shapeline.components.lib.training.options import GpuSettings, TrainOptions
from shapeline.components.lib.families.networks.user_model import user_model_at
from shapeline.components.lib.families.networks.design import Design

store = MemberStore(Location(sys.argv[2]))
with open_training_data(Location(sys.argv[1]), TrainOptions(), GpuSettings(count=0, mirror=True)) as data:
    placed, build = [], NetworkLearner.build
    def recording(learner, data):
        network = build(learner, data)
        variable = network.model.weights[0].value
        placed.append([each.device[-5:] for each in getattr(variable, "values", [variable])])
        return network
    NetworkLearner.build = recording
    def job(source=Design(width=16), name="net"):
        # 800 rows leave a last batch of one row, so one replica is idle.
        config = FitConfig(epochs=6, batch_size=47, learning_rate=0.02, patience=9)
        return Job(name, NetworkLearner(source, config), 0, name)
    def curve(*arguments, device=None):
        outcome = train_job(data, job(*arguments), store, Budget(), device).outcome
        assert not outcome.failure, outcome.failure
        return outcome.history.eval_loss
    result = {"mirrored": curve(), "single": curve(device="CPU:0")}
    train_in_parallel(data, [job(name="a"), job(name="b")], store, "")
    result["placed"] = list(placed)
    placed.clear()
    data.mirror = None
    curve()
    result["by_default"] = placed[-1]
    data.mirror = True
    step = job().learner.estimator(data, 0, None)._step
    block = {key: tf.constant(data.prepared.held_out[key]) for key in step.keys}
    context.enable_run_metadata()
    step.train(block, 50, 0, np.ones(4), 0, 1)
    result["received"] = [
        node.attr["tensor_name"].s.decode()
        for function in context.export_run_metadata().function_graphs
        for graph in function.partition_graphs
        for node in graph.node
        if node.op == "_Recv" and node.device.endswith("CPU:1")
    ]
    result["normalised"] = curve(user_model_at(sys.argv[3]))
    for policy in ("mixed_float16", "mixed_bfloat16"):
        devices.precision_policy = lambda report: policy
        result[policy] = curve(Design(width=16, dropout=0.05, numbers="piecewise", resolution=4))
print(json.dumps(result))
"""


def test_two_logical_devices_mirror_one_model_and_share_out_candidates(rings, tmp_path, user_code):
    normalised = user_code("""
    from keras.layers import BatchNormalization, Dense, Dropout
    def build(inputs, outputs):
        return keras.Sequential([Dense(16, "relu"), BatchNormalization(momentum=0.8), Dropout(0.1), Dense(outputs)])
    """)
    command = [sys.executable, "-c", TWO_DEVICES, str(rings[0]), tmp_path / "store", normalised]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert result["placed"][:2] == [["CPU:0", "CPU:1"], ["CPU:0"]]
    assert sorted(result["placed"][2:]) == [["CPU:0"], ["CPU:1"]]
    assert result["by_default"] == ["CPU:0"], "so small a model gains nothing from a mirror"
    assert sum("strided_slice" in name for name in result["received"]) == 2, "its rows' features and their targets"
    assert result["mirrored"] == pytest.approx(result["single"], rel=1e-3)
    for name in ("mirrored", "normalised", "mixed_float16", "mixed_bfloat16"):
        assert result[name][-1] < 0.7, name
