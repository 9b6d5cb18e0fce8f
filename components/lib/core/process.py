"""This process: its threads and its memory, and quiet imports of TensorFlow and its relatives."""

import gc
import importlib
import logging
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16
_MAX_THREADS = 8
"""Each holds a piece of the data in memory, and more would mostly wait for the GIL."""

_GC_THRESHOLD = 100_000

_NOISY_LOGGERS = ("tensorflow", "apache_beam")
_IMPORTING = threading.RLock()
"""Two threads would restore each other's stderr, and these libraries have circular imports."""


def working_threads() -> int:
    """Give a thread to each core within the container's CPU quota. Arrow, NumPy and Pillow release the GIL."""
    import joblib

    return min(joblib.cpu_count(), _MAX_THREADS)


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield the results in order, working only a little ahead of the caller. An error is raised in its turn."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    # Threads that each change the warning filters for a while can restore one another's.
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def raise_gc_threshold() -> None:
    """Collect garbage less often: TensorFlow makes millions of long-lived objects, which each collection would scan.

    Only the command line may call this, never a library function.
    """
    gc.set_threshold(_GC_THRESHOLD)


@contextmanager
def gc_frozen_afterwards() -> Iterator[None]:
    """After `raise_gc_threshold`, exempt from collection the objects that exist when the block ends."""
    if gc.get_threshold()[0] != _GC_THRESHOLD:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release_unused_memory() -> None:
    """Allocators keep what was freed for the thread that freed it, where the next step's threads cannot use it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    # This trims the C library's heap, which NumPy and TensorFlow use too.
    pa.system_memory_pool().release_unused()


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
        with _native_stderr_dropped(), warnings.catch_warnings(action="ignore"), gc_frozen_afterwards():
            return importlib.import_module(name)


def configure_own_process() -> None:
    """Choose Keras's backend and Arrow's allocator, and silence logs. Only the command line may call this."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Arrow's own allocator would keep what the data steps free from TensorFlow and NumPy.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if not is_verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        for logger in _NOISY_LOGGERS:
            logging.getLogger(logger).setLevel(logging.CRITICAL)


@contextmanager
def process_state_restored() -> Iterator[None]:
    """Undo changes to the environment, the root logger and the warning filters, which TensorFlow and Beam all make.

    Beam calls `logging.basicConfig`, for one, after which the caller's own call of it would do nothing.
    """
    environment, level, handlers = dict(os.environ), logging.root.level, list(logging.root.handlers)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        logging.root.setLevel(level)
        logging.root.handlers = handlers
