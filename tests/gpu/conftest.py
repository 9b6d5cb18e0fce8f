"""`make test-gpu` runs this folder on real GPUs. `make test` runs it on two logical CPU devices."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import inspect_machine, why_no_gpu
from tests.gpu.on_devices import ON_REAL_GPUS


@pytest.fixture(autouse=True, scope="session")
def _gpus_left_to_other_processes():
    """This process stands for a server without a GPU."""
    if not ON_REAL_GPUS:
        return
    if not tf.config.list_physical_devices("GPU"):
        pytest.exit(f"TensorFlow sees no GPU: {why_no_gpu(inspect_machine())}.", returncode=1)
    tf.config.set_visible_devices([], "GPU")


@pytest.fixture(scope="session")
def new_process():
    """Give a context in which `call(function, *arguments)` runs in a new Python: TensorFlow sets devices up once."""

    @contextmanager
    def start():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield lambda function, *arguments: pool.submit(function, *arguments).result()

    return start
