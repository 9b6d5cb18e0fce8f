"""Shapeline's public functions, errors, search extension points and KFP components.

Each name is imported on first use, so that importing this package loads neither TensorFlow nor KFP.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "ShapelineError": ".core.errors",
    "SpecError": ".core.errors",
    "ModelError": ".core.errors",
    "DataError": ".core.errors",
    "load_dataset": ".write_tfrecords.dataset",
    "write_records": ".write_tfrecords.in_memory",
    "load_model": ".train.model",
    "Candidate": ".search.candidates",
    "SearchState": ".search.candidates",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
