"""Stub libraries, laid out as NVIDIA's wheels are, meet the real loader in a process of their own."""

import json
import shutil
import subprocess
import sys

import pytest

from shapeline.components.lib.core import cuda

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc") or bool(cuda.driver_version()),
    reason="needs Linux, a C compiler and no real driver",
)

DRIVER = """
#include <stdlib.h>
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuInit(int flags) { return getenv("CUDA_VISIBLE_DEVICES") ? 100 : 0; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
"""
NVML = """
#include <string.h>
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetUUID(long gpu, char *id, int size) { strncpy(id, gpu == 1 ? "GPU-aa" : "GPU-bb", size); return 0; }
int nvmlDeviceGetName(long gpu, char *name, int size) { strncpy(name, "Tesla V100", size); return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) { *major = 7; *minor = 0; return 0; }
int nvmlDeviceGetMemoryInfo(long gpu, long *total) { *total = gpu * 8000 << 20; return 0; }
"""
PROBE = """
import ctypes, json, os, sys
from shapeline.components.lib.core import cuda
from shapeline.components.lib.core.gpu_diagnosis import describe_driver
sys.path[:] = [sys.argv[1]]
ctypes.CDLL(sys.argv[1] + "/libcuda.so.1")
cuda.preload_cusolver()
without_nvml = describe_driver()
ctypes.CDLL(sys.argv[1] + "/libnvidia-ml.so.1")
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
memory = [cuda.total_mebibytes()]
os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-b,0"
memory.append(cuda.total_mebibytes())
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
offered = describe_driver()
os.environ["CUDA_VISIBLE_DEVICES"] = "3"
print(json.dumps({
    "by_name": ctypes.CDLL("libcusolver.so.11").stub(),
    "drivers": offered + describe_driver() + without_nvml,
    "memory": memory,
    "failures": cuda.library_failures("9"),
    "versions": [cuda.cudnn_version("9"), cuda.driver_version(), cuda.driver_failure()],
}))
"""


def compile_library(file, source="int stub() { return 7; }"):
    file.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{file.name}", "-o", file, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    wheels = site / "nvidia"
    compile_library(site / "libcuda.so.1", DRIVER)
    compile_library(site / "libnvidia-ml.so.1", NVML)
    compile_library(wheels / "cudnn/lib/libcudnn.so.9", "long cudnnGetVersion() { return 91002; }")
    compile_library(wheels / "cuda_runtime/lib/libcudart.so.12")
    for name in ("cublas.so.12", "cublasLt.so.12", "cusolver.so.11", "cusparse.so.12", "cufft.so.11"):
        compile_library(wheels / name.partition(".")[0].removesuffix("Lt") / "lib" / f"lib{name}")
    (wheels / "cufft/lib/libcufft.so.11").write_bytes(b"cut")
    return json.loads(subprocess.run([sys.executable, "-c", PROBE, site], capture_output=True, check=True).stdout)


def test_cusolver_is_found_by_its_name_alone_as_tensorflow_asks_for_it(found):
    assert found["by_name"] == 7


def test_the_library_that_does_not_load_is_named_with_the_loaders_reason(found):
    assert list(found["failures"]) == ["libcufft.so.11"]
    assert "too short" in found["failures"]["libcufft.so.11"]


def test_cudnn_and_the_driver_give_their_versions(found):
    assert found["versions"] == [91002, [12, 4], "CUDA_ERROR_NO_DEVICE"]


def test_the_drivers_cards_are_listed_without_tensorflow(found):
    assert [text for _, text in found["drivers"]] == [
        "CUDA 12.4, with Tesla V100 (compute capability 7.0)",
        "CUDA 12.4, with no card",
        "CUDA 12.4",
    ]


def test_memory_totals_follow_cuda_visible_devices(found):
    assert found["memory"] == [[8000, 16000], [16000, 8000]]
