"""Imports of TensorFlow and its relatives without their start-up noise. SHAPELINE_VERBOSE=1 lets it through."""

import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .memory import making_lasting_objects

_NOISY_LOGGERS = ("tensorflow", "apache_beam")
_IMPORTING = threading.RLock()
"""Two threads would put back each other's stderr, and these libraries' modules import one another in circles."""


def is_verbose() -> bool:
    return os.environ.get("SHAPELINE_VERBOSE", "") not in ("", "0")


@contextmanager
def _native_stderr_dropped() -> Iterator[None]:
    # TensorFlow's C++ libraries write to the descriptor while they load, before any log level applies.
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def import_quietly(name: str) -> Any:
    """Import a noisy library: `tf = import_quietly("tensorflow")`. What it logs after the import is left alone."""
    # Whatever starts a GPU first, it must not reserve all of its memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with _IMPORTING:
        if name in sys.modules or is_verbose():
            return importlib.import_module(name)
        with _native_stderr_dropped(), warnings.catch_warnings(action="ignore"), making_lasting_objects():
            return importlib.import_module(name)


def configure_own_process() -> None:
    """Choose Keras's backend and Arrow's allocator, and silence logs. Only a command may: a caller's is not ours."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Arrow's own allocator would keep what the data steps free from TensorFlow and NumPy.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if not is_verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        for logger in _NOISY_LOGGERS:
            logging.getLogger(logger).setLevel(logging.CRITICAL)
