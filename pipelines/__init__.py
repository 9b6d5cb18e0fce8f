"""The spec, the graph, its runners and the command line. Each public name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# For editors, which cannot follow `__getattr__`.
if TYPE_CHECKING:
    from .graph.build import build_pipeline
    from .runners.estimators import ShapelineClassifier, ShapelineRegressor
    from .runners.fit import fit
    from .runners.run import run
    from .spec.load import load_spec

_MODULES = {
    "ShapelineClassifier": ".runners.estimators",
    "ShapelineRegressor": ".runners.estimators",
    "build_pipeline": ".graph.build",
    "fit": ".runners.fit",
    "run": ".runners.run",
    "load_spec": ".spec.load",
}

__all__ = ["ShapelineClassifier", "ShapelineRegressor", "build_pipeline", "fit", "load_spec", "run"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
