"""Applying the `gpu` section before TensorFlow starts a device."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from shapeline.components.lib.artifacts.model_card import DeviceReport
from shapeline.components.lib.core import cuda, progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.gpu_diagnosis import inspect_machine, why_no_gpu, why_too_old

from .options import GpuSettings, mebibytes


def is_gpu(device: str) -> bool:
    return device.startswith("GPU:")


@dataclass(frozen=True)
class GpuPlan:
    indices: list[int]
    limits: list[int | None]
    """In MiB, for each of those GPUs; None lets memory grow."""
    shortfall: str = ""


def plan_gpus(settings: GpuSettings, found: int, totals: Sequence[int] = ()) -> GpuPlan:
    """Decide which of `found` GPUs to use. `totals` is each one's memory in MiB, which only a fraction needs."""
    count = max(found, settings.requested) if settings.count is None else settings.count
    wanted = list(range(count) if settings.devices is None else settings.devices)
    indices = [index for index in wanted if index < found]
    shortfall = ""
    if indices != wanted:
        shortfall = f"The spec asks for GPU {', '.join(map(str, wanted))}, and TensorFlow sees {found or 'none'}."
    if isinstance(settings.memory, str):
        limit = None if settings.memory == "grow" else mebibytes(settings.memory)
        return GpuPlan(indices, [limit] * len(indices), shortfall)
    if indices and len(totals) != found:
        raise SpecError("The driver did not say how much memory the GPUs have.", fix="give gpu.memory as a size: 4GiB")
    return GpuPlan(indices, [int(totals[index] * settings.memory) for index in indices], shortfall)


def use_full_float32() -> None:
    """From Ampere on, TensorFlow rounds a float32 product's inputs to 10 bits, so a CPU would predict otherwise."""
    from shapeline.components.lib.core.frameworks import tf

    tf.config.experimental.enable_tensor_float_32_execution(False)


@functools.cache
def configure(settings: GpuSettings) -> DeviceReport:
    """Make TensorFlow use the GPUs and the memory that the settings give, and report what it will use."""
    # CUDA otherwise numbers the GPUs by speed, and nvidia-smi by bus.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    # The thread that calls oneDNN otherwise only waits for others to wake up and do all of the work.
    os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "true")
    from shapeline.components.lib.core.frameworks import tf

    use_full_float32()
    gpus = tf.config.list_physical_devices("GPU")
    plan = plan_gpus(settings, len(gpus), cuda.total_mebibytes() if gpus and isinstance(settings.memory, float) else ())
    if plan.shortfall:
        reason = "" if gpus else why_no_gpu(inspect_machine())
        if settings.required:
            raise SpecError(plan.shortfall, found=reason, fix="fix that, ask for fewer, or set gpu.required to false")
        fallback = f"{len(plan.indices)} of them" if plan.indices else "the CPU"
        progress.warn(f"{plan.shortfall} Training on {fallback}" + (f" ({reason})." if reason else "."))
    try:
        if gpus:
            tf.config.set_visible_devices([gpus[index] for index in plan.indices], "GPU")
        for index, limit in zip(plan.indices, plan.limits, strict=True):
            if limit is None:
                # A GPU that has started, as `load_dataset` starts one, already grows by TF_FORCE_GPU_ALLOW_GROWTH,
                # and one that the caller has capped keeps its cap.
                with suppress(RuntimeError, ValueError):
                    tf.config.experimental.set_memory_growth(gpus[index], True)
            else:
                tf.config.set_logical_device_configuration(gpus[index], [tf.config.LogicalDeviceConfiguration(limit)])
    except RuntimeError as error:
        raise SpecError(
            "TensorFlow has already started its GPUs in this process, with other settings than the gpu section's.",
            fix="leave out gpu.count, gpu.devices and gpu.memory, or run the pipeline before any other use of\n"
            "TensorFlow, `load_dataset` and `load_model` included",
        ) from error
    for index in plan.indices:
        if problem := why_too_old(tf.config.experimental.get_device_details(gpus[index])):
            progress.warn(f"GPU {index}: {problem}.")
    in_use = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return DeviceReport(
        devices=[device.name.removeprefix("/device:") for device in in_use],
        memory=str(settings.memory),
        mixed_precision=settings.mixed_precision,
    )


def precision_policy(report: DeviceReport) -> str:
    """Name the Keras policy to train in. bfloat16 needs no loss scaling, but GPUs before Ampere lack it."""
    from shapeline.components.lib.core.frameworks import tf

    if not report.mixed_precision:
        return "float32"
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    has_bfloat16 = all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    return "mixed_bfloat16" if has_bfloat16 else "mixed_float16"


def cuda_device(settings: GpuSettings) -> str | None:
    """Name the first GPU in use as other libraries do. None if its memory is capped, since they would not heed that."""
    from shapeline.components.lib.core.frameworks import tf

    gpus = tf.config.get_visible_devices("GPU")
    return f"cuda:{gpus[0].name.rpartition(':')[2]}" if gpus and settings.memory == "grow" else None
