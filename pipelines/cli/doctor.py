"""`shapeline doctor`: what is installed, what it runs on, and what is missing."""

import os
import platform
import shutil
import sys
from importlib.resources import files

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.gpu_diagnosis import describe_driver, diagnose
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.wording import aligned
from shapeline.components.lib.schema import tfdv
from shapeline.pipelines.run_folder.record import installed_versions

_MODULES = {
    "numpy": "numpy",
    "pyarrow": "pyarrow",
    "kfp": "kfp",
    "apache-beam": "apache_beam",
    "tensorflow": "shapeline.components.lib.core.frameworks",
    "keras": "keras",
    "catboost": "catboost",
    "xgboost": "xgboost",
    "tensorflow-data-validation": "tensorflow_data_validation",
}


def _import_failure(module: str) -> str:
    try:
        import_quietly(module)
    except Exception as error:
        return f"{type(error).__name__}: {error}".partition("\n")[0]
    return ""


def _machine() -> list[tuple[str, str]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    system = " ".join([platform.system(), platform.machine(), *platform.libc_ver()]).strip()
    return [
        ("shapeline", str(installed_versions()["shapeline"])),
        ("python", f"{platform.python_version()} ({sys.executable})"),
        ("platform", f"{system}, {cores} cores, {memory:.0f} GiB"),
        ("the spec's JSON Schema", str(files("shapeline.pipelines") / "spec.schema.json")),
    ]


def show_installation() -> None:
    """Print the findings. A library that is needed and does not load is an error; the rest is advice."""
    rows, broken = _machine(), []
    for name, module in _MODULES.items():
        version = installed_versions()[name]
        if name == "tensorflow-data-validation" and version is None:
            lost = "The data is still validated, without charts and a curated schema's constraints on whole columns."
            rows.append((name, f"missing: {tfdv.UNAVAILABLE}. {lost}"))
        elif failure := _import_failure(module):
            rows.append((name, f"{version or 'missing'}, does not load: {failure}"))
            broken.append(name)
        else:
            rows.append((name, str(version)))
    rows += describe_driver()
    if "tensorflow" not in broken:
        rows += diagnose()
    engines = ", ".join(filter(None, map(shutil.which, ("docker", "podman"))))
    rows.append(("containers", engines or "no docker or podman command; only --runner docker and the images need one"))
    print(*aligned(rows), sep="\n")
    if broken:
        raise SpecError(f"{' and '.join(broken)} will not load.", fix="install Shapeline in a new virtual environment")
