"""Shapeline's public functions, errors, extension points and KFP components.

Each name is imported on first use, so that importing this package loads neither TensorFlow nor KFP.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .api.catalog import EXPORTED_STEPS, load_step
from .lib.core.errors import DataError, ModelError, ShapelineError, SpecError, StorageError

# For editors, which cannot follow `__getattr__`.
if TYPE_CHECKING:
    from shapeline.components.lib.training.learner import Learner

    from .api.check_family import check_family
    from .api.load_dataset import load_dataset
    from .api.write_records import write_records
    from .lib.models.load import TrainedModel, load_model
    from .lib.sources.formats.plugin import Format
    from .search.candidates import Candidate, SearchState

_MODULES = {
    "check_family": ".api.check_family",
    "load_dataset": ".api.load_dataset",
    "write_records": ".api.write_records",
    "Learner": ".lib.training.learner",
    "load_model": ".lib.models.load",
    "Format": ".lib.sources.formats.plugin",
    "Candidate": ".search.candidates",
    "SearchState": ".search.candidates",
}

# The components carry KFP's customary suffix because the steps' own names are those of the folders here.
_COMPONENTS = [f"{name}_op" for name in EXPORTED_STEPS]

__all__ = [
    "Candidate",
    "DataError",
    "Format",
    "Learner",
    "ModelError",
    "SearchState",
    "ShapelineError",
    "SpecError",
    "StorageError",
    "check_family",
    "load_dataset",
    "load_model",
    "write_records",
]
__all__ += _COMPONENTS


def _load_pyfunc(path: str) -> "TrainedModel":
    """MLflow calls this, by this name, to load a version that a tracked push has registered."""
    from .lib.models.load import load_model

    return load_model(path)


def __getattr__(name: str) -> Any:
    if name in _COMPONENTS:
        from .lib.step_api.kfp_component import StepComponent

        return globals().setdefault(name, StepComponent(load_step(name.removesuffix("_op"))))
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
