"""Loading TensorFlow Data Validation (TFDV), which is slow to import and has no wheel for some platforms."""

import importlib.util
from types import ModuleType

from shapeline.components.lib.core.process import import_quietly

UNAVAILABLE = "TensorFlow Data Validation is not installed (it has no wheel for some platforms, such as Linux on Arm)"


def is_available() -> bool:
    return importlib.util.find_spec("tensorflow_data_validation") is not None


def load(module: str = "") -> ModuleType:
    """Import TFDV, or one of its modules."""
    return import_quietly(f"tensorflow_data_validation.{module}".rstrip("."))
