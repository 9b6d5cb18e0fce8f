"""What the tests of this folder run in the process that has the devices."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from unittest import mock

import numpy as np
from tensorflow.python.eager import context

from shapeline.components import load_model
from shapeline.components.lib.core import cuda
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families.networks.design import Design, FitConfig
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.train_step import TrainStep
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.options import GpuSettings, TrainOptions, TrainSettings
from shapeline.components.lib.training.training_data import open_training_data
from shapeline.components.search.settings import SearchSettings
from shapeline.components.search.step import search
from shapeline.components.train.step import train

ON_REAL_GPUS = os.environ.get("SHAPELINE_TEST_GPU") == "1"
GPU_SECTION = {"required": True} if ON_REAL_GPUS else {"count": 0}

_PLAIN = Design(width=16)
# 800 rows leave a last batch of one row, so a replica is idle.
_SHORT_FIT = FitConfig(epochs=6, batch_size=47, learning_rate=0.02, patience=9)


@dataclass(frozen=True)
class Compiled:
    """A network as it was trained."""

    devices: list[str]
    compute_dtypes: set[str]
    uses_cudnn: bool


@contextmanager
def _watching_networks():
    compiled, start = [], TrainStep.__init__

    def watched(step, network, *arguments):
        variable = network.model.weights[0].value
        copies = [tf.DeviceSpec.from_string(each.device) for each in getattr(variable, "values", [variable])]
        compiled.append(
            Compiled(
                devices=[f"{each.device_type}:{each.device_index}" for each in copies],
                compute_dtypes={layer.compute_dtype for layer in network.model._flatten_layers()},
                uses_cudnn=any(layer.use_cudnn for layer in network.cudnn_layers),
            )
        )
        start(step, network, *arguments)

    with mock.patch.object(TrainStep, "__init__", watched):
        yield compiled


def start_several_devices():
    """Name all the GPUs, if there are several. Otherwise split the one GPU, or the CPU, into two logical devices."""
    kind = "GPU" if ON_REAL_GPUS else "CPU"
    physical = tf.config.list_physical_devices(kind)
    if len(physical) == 1:
        half = tf.config.LogicalDeviceConfiguration(memory_limit=1024 if ON_REAL_GPUS else None)
        tf.config.set_logical_device_configuration(physical[0], [half, half])
    if not ON_REAL_GPUS:
        # Keras then traces cuDNN's kernel into recurrent layers, as it does beside any GPU.
        import_module("keras.src.backend.tensorflow.rnn")._is_gpu_available = lambda: True
    return [f"{kind}:{index}" for index in range(max(2, len(physical)))]


def _open(records, gpu):
    return open_training_data(records, TrainOptions(), GpuSettings(**GPU_SECTION, **gpu))


def fit_network(records, gpu, design=_PLAIN):
    """Give a small network's eval loss after each epoch, and how it was compiled."""
    with _open(records, gpu) as data, _watching_networks() as compiled:
        estimator = NetworkLearner(design, _SHORT_FIT).estimator(data, 0, None)
        return estimator.fit(data.prepared, Budget()).history.eval_loss, compiled[0]


def fit_in_float16(records):
    """Train as GPUs before Ampere do, with a scaled loss."""
    design = Design(width=16, dropout=0.05, numbers="piecewise", resolution=4)
    with mock.patch.object(devices, "precision_policy", lambda report: "mixed_float16"):
        return fit_network(records, {"mirror": True}, design)


def tensors_sent_to(device, records):
    """Name the tensors that a device receives in a mirrored step."""
    with _open(records, {"mirror": True}) as data:
        step = NetworkLearner(_PLAIN, _SHORT_FIT).estimator(data, 0, None)._step
        rows = {key: tf.constant(data.prepared.held_out[key]) for key in step.keys}
    context.enable_run_metadata()
    step.train(rows, 50, 0, np.ones(4), 0, 1)
    functions = context.export_run_metadata().function_graphs
    context.disable_run_metadata()
    nodes = (node for function in functions for graph in function.partition_graphs for node in graph.node)
    return [
        node.attr["tensor_name"].s.decode() for node in nodes if node.op == "_Recv" and node.device.endswith(device)
    ]


def train_and_search(records, trained, searched, gpu, train_section, search_section):
    """Run the two steps. Give the networks that each compiled."""
    gpu = GPU_SECTION | gpu
    with _watching_networks() as by_train:
        train(records, trained, TrainSettings(**train_section, gpu=gpu))
    with _watching_networks() as by_search:
        search(records, trained, searched, SearchSettings(**search_section, train=train_section, gpu=gpu))
    return by_train, by_search


def outputs(model, rows):
    loaded = load_model(model)
    return loaded.outputs(loaded.reader.table(rows))


def free_mebibytes():
    """Ask the driver, which also counts what TensorFlow has reserved and does not use."""
    return cuda._ask_each_gpu(lambda gpu: cuda.pynvml.nvmlDeviceGetMemoryInfo(gpu).free >> 20)


def can_allocate(mebibytes):
    try:
        with tf.device("GPU:0"):
            return tf.ones([mebibytes, 1 << 18], tf.float32).device.endswith("GPU:0")
    except tf.errors.ResourceExhaustedError:
        return False
