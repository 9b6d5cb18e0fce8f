from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import ValidationError
from tensorflow.python.eager import context

from shapeline.components import SpecError, load_model
from shapeline.components.lib.core import cuda
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import Machine, diagnose, why_no_gpu
from shapeline.components.lib.training.devices import configure, plan_gpus, precision_policy
from shapeline.components.lib.training.options import GpuSettings, TrainOptions

pytestmark = pytest.mark.slow

STORED_MODEL = Path(__file__).parents[3] / "promises/version_2/model"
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


@pytest.mark.parametrize(
    ("settings", "visible", "grows", "caps"),
    [
        ({}, "0,1", True, []),
        ({"devices": [1]}, "1", True, []),
        ({"devices": [1], "memory": 0.25}, "1", False, [[4000]]),
        ({"memory": "2GiB"}, "0,1", False, [[2048], [2048]]),
    ],
)
def test_tensorflow_is_told_which_gpus_to_start_and_with_what_memory(monkeypatch, settings, visible, grows, caps):
    gpus, new = (
        [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in (0, 1)],
        context.Context(),
    )
    new._pluggable_devices, new._physical_devices = [], [*tf.config.list_physical_devices("CPU"), *gpus]
    new._visible_device_list, new._memory_growth_map = list(new._physical_devices), dict.fromkeys(gpus)
    with monkeypatch.context() as patch:
        patch.setattr(context, "context", lambda: new)
        patch.setattr(tf.config, "list_logical_devices", lambda kind: [])
        patch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {})
        patch.setattr(cuda, "total_mebibytes", lambda: [8000, 16000])
        configure.__wrapped__(GpuSettings(**settings))
    options = new.config.gpu_options
    assert (options.visible_device_list, options.allow_growth) == (visible, grows)
    assert [list(each.memory_limit_mb) for each in options.experimental.virtual_devices] == caps


@pytest.mark.parametrize(("capability", "policy"), [((7, 0), "mixed_float16"), ((8, 0), "mixed_bfloat16")])
def test_mixed_precision_is_bfloat16_from_ampere_on(started_gpu, monkeypatch, capability, policy):
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {"compute_capability": capability})
    assert precision_policy(configure.__wrapped__(GpuSettings(mixed_precision=True))) == policy


def test_training_and_loading_a_model_turn_tensor_float_32_off():
    for start in (lambda: configure.__wrapped__(GpuSettings()), lambda: load_model(STORED_MODEL)):
        tf.config.experimental.enable_tensor_float_32_execution(True)
        start()
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
