"""TensorFlow and Keras, imported quietly. Only training asks for `keras`, so a model loads under any Keras backend."""

import atexit
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from .cuda import preload_cusolver
from .errors import SpecError
from .process import import_quietly

__all__ = ["keras", "tf"]

if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    preload_cusolver()
    tf = import_quietly("tensorflow")


@atexit.register
def _hide_teardown_errors() -> None:
    """TensorFlow prints a traceback for a model that outlives its modules, as a script's global variable can."""
    show = sys.unraisablehook

    def hook(error: "sys.UnraisableHookArgs") -> None:
        if getattr(error.object, "__qualname__", "") != "AtomicFunction.__del__":
            show(error)

    sys.unraisablehook = hook


def __getattr__(name: str) -> ModuleType:
    if name != "keras":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    problem = "Training needs Keras on TensorFlow, and this process has set it to another backend."
    fix = "set KERAS_BACKEND=tensorflow before Python starts, or use the shapeline command"
    try:
        module = import_quietly("keras")
    except ImportError as error:
        raise SpecError(problem, found=str(error), fix=fix) from error
    if (backend := module.config.backend()) != "tensorflow":
        raise SpecError(problem, found=backend, fix=fix)
    return module
