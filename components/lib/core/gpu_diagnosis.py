"""Why TensorFlow sees no GPU, and what its GPU errors mean."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapeline.components.lib.core import cuda

_NVIDIA_VENDOR_ID = "0x10de"
_INSTALL = "install Shapeline's gpu extra (pip install '.[gpu]' in its checkout)"
_CUDNN_WITHOUT_OLD_GPUS, _MIN_CAPABILITY = 91100, (7, 5)
_LAUNCH_FAILURES = ("cublas", "cudnn", "blas gemm launch failed", "blas xgemm", "dnn library", "convolution algorithm")


@dataclass(frozen=True)
class Machine:
    """What stands between a card and TensorFlow, from the hardware up."""

    system: str
    has_card: bool
    driver: tuple[int, int] | None
    """The newest CUDA that it supports."""
    driver_failure: str
    visible_devices: str | None
    is_cuda_build: bool
    library_failures: Mapping[str, str]
    has_nvml: bool


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _build_info() -> Mapping[str, Any]:
    from shapeline.components.lib.core.frameworks import tf

    return tf.sysconfig.get_build_info()


def inspect_machine() -> Machine:
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    driver, build = cuda.driver_version(), _build_info()
    is_cuda_build = bool(build.get("is_cuda_build"))
    return Machine(
        system=platform.system(),
        has_card=bool(driver) or any(vendor.read_text().strip() == _NVIDIA_VENDOR_ID for vendor in vendors),
        driver=driver,
        driver_failure=cuda.driver_failure() if driver else "",
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        is_cuda_build=is_cuda_build,
        library_failures=cuda.library_failures(build["cudnn_version"]) if driver and is_cuda_build else {},
        has_nvml=cuda.has_nvml(),
    )


def why_no_gpu(machine: Machine) -> str:
    """Name the first thing that is missing, and how to fix it."""
    if machine.system != "Linux":
        return f"TensorFlow has no CUDA support on {machine.system}; use Linux, or WSL2 on Windows"
    if machine.visible_devices in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={machine.visible_devices!r} hides every GPU; unset it"
    if not machine.has_card:
        return "this machine has no NVIDIA card"
    if not machine.driver:
        return "there is an NVIDIA card but no libcuda.so.1; install its driver, or start the container with --gpus all"
    if machine.driver < (12, 0):
        return f"the driver supports CUDA {_dotted(machine.driver)}, and TensorFlow needs 12; install 525 or later"
    if machine.driver_failure:
        hidden = f" with CUDA_VISIBLE_DEVICES={machine.visible_devices!r}" if machine.visible_devices else ""
        return f"the driver answers {machine.driver_failure}{hidden}; see what nvidia-smi lists"
    if not machine.is_cuda_build:
        return "this TensorFlow was built without CUDA; install tensorflow, not tensorflow-cpu, on x86-64"
    if failures := machine.library_failures:
        return f"{', '.join(failures)} did not load ({next(iter(failures.values()))}); {_INSTALL}"
    if not machine.has_nvml:
        return (
            "the driver's libnvidia-ml.so.1 did not load; install the package that has nvidia-smi, "
            "or start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        )
    return (
        "the driver and CUDA's libraries load, so the card may be too old, or TensorFlow looked for GPUs before "
        "Shapeline was imported; SHAPELINE_VERBOSE=1 shows its log"
    )


def why_too_old(details: Mapping[str, Any]) -> str:
    """Say why the installed cuDNN cannot use the GPU that TensorFlow gives these details of. Empty if it can."""
    if (capability := details.get("compute_capability", _MIN_CAPABILITY)) >= _MIN_CAPABILITY:
        return ""
    if cuda.cudnn_version(_build_info()["cudnn_version"]) < _CUDNN_WITHOUT_OLD_GPUS:
        return ""
    return (
        f"cuDNN 9.11 and later need compute capability 7.5, and it has {_dotted(capability)}, "
        "so convolutions and recurrent layers will fail; pip install 'nvidia-cudnn-cu12<9.11'"
    )


def is_launch_failure(message: str) -> bool:
    return any(sign in message.lower() for sign in _LAUNCH_FAILURES)


def cause_of(error: Exception) -> str:
    """Pick, from the stack and the node names of a TensorFlow error, the line that says what went wrong."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip() and "[[" not in line[:4]]
    cause = next((line for line in reversed(lines) if is_launch_failure(line)), lines[-1] if lines else "")
    return re.sub(r"^\{\{function_node .*?\}\} ", "", cause)[:400]


def describe_driver() -> list[tuple[str, str]]:
    """Say what the driver offers, whether or not TensorFlow can use it. Empty if there is no driver."""
    if not (version := cuda.driver_version()):
        return []
    cards = [f"{name} (compute capability {_dotted(capability)})" for name, capability in cuda.cards()]
    with_cards = f", with {', '.join(cards) or 'no card'}" if cuda.has_nvml() else ""
    return [("NVIDIA driver", f"CUDA {_dotted(version)}{with_cards}")]


def diagnose() -> list[tuple[str, str]]:
    """Describe each GPU that TensorFlow sees, or say why it sees none."""
    from shapeline.components.lib.core.frameworks import tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return [("GPU", f"none: {why_no_gpu(inspect_machine())}")]
    rows = []
    for index, gpu in enumerate(gpus):
        details = tf.config.experimental.get_device_details(gpu)
        name, problem = details.get("device_name", "unnamed"), why_too_old(details)
        rows.append((f"GPU {index}", f"{name}: {problem}" if problem else name))
    return rows
