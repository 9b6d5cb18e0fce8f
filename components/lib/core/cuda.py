"""NVIDIA's driver and CUDA's libraries, asked directly: TensorFlow says that one is missing, but not which."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

_DRIVER = "libcuda.so.1"
_CUSOLVER = "libcusolver.so.11"
_LIBRARIES = (
    "libcudart.so.12",
    "libcublasLt.so.12",
    "libcublas.so.12",
    "libcufft.so.11",
    "libcusparse.so.12",
    _CUSOLVER,
)
"""TensorFlow uses no GPU unless all of these load, and cuDNN."""


def _in_wheels(library: str) -> Path | None:
    return next((file for folder in sys.path for file in Path(folder).glob(f"nvidia/*/lib/{library}")), None)


def _load(library: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(_in_wheels(library) or library))


def preload_cusolver() -> None:
    """TensorFlow 2.21 searches every wheel's folder but cuSOLVER's. It does find a library that is loaded already."""
    if driver_version() and (file := _in_wheels(_CUSOLVER)):
        with suppress(OSError):  # `library_failures` reports it, if a GPU is wanted.
            ctypes.CDLL(str(file))


def library_failures(cudnn_major: str) -> dict[str, str]:
    """Return the loader's message for each library that TensorFlow needs and that does not load."""
    failures = {}
    for library in (*_LIBRARIES, f"libcudnn.so.{cudnn_major}"):
        try:
            _load(library)
        except OSError as error:
            failures[library] = str(error)
    return failures


def cudnn_version(major: str) -> int:
    """Return the number of the cuDNN that loads, such as 91002 for 9.10.2."""
    return _load(f"libcudnn.so.{major}").cudnnGetVersion()


def driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver supports, or None if there is no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def has_nvml() -> bool:
    """Tell whether the driver's management library loads. Without it, TensorFlow 2.21 sees no GPU and says nothing."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def driver_failure() -> str:
    """Start the driver, and name its error, such as CUDA_ERROR_NO_DEVICE. Empty if it starts."""
    driver, name = ctypes.CDLL(_DRIVER), ctypes.c_char_p()
    if not (status := driver.cuInit(0)):
        return ""
    driver.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


def _ask_each_gpu(query: Callable[[Any], Any]) -> list[Any]:
    """Query each GPU that CUDA_VISIBLE_DEVICES leaves visible, which takes no GPU memory. Empty if NVML fails."""
    try:
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            gpus = [
                gpu
                for name in filter(None, map(str.strip, visible.split(",")))
                for index, gpu in enumerate(gpus)
                if name == str(index) or pynvml.nvmlDeviceGetUUID(gpu).startswith(name)
            ]
        return [query(gpu) for gpu in gpus]
    except pynvml.NVMLError:
        return []


def cards() -> list[tuple[str, tuple[int, int]]]:
    """Return the name and the compute capability of each visible GPU."""
    return _ask_each_gpu(lambda gpu: (pynvml.nvmlDeviceGetName(gpu), pynvml.nvmlDeviceGetCudaComputeCapability(gpu)))


def total_mebibytes() -> list[int]:
    """Return the memory of each visible GPU."""
    return _ask_each_gpu(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total >> 20)
