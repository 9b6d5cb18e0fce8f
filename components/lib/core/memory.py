"""Keeping a process's memory, and the time that it spends on collecting garbage, small."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OWN_THRESHOLD = 100_000


def collect_seldom() -> None:
    """TensorFlow's import and its graphs make millions of lasting objects, which the collector would walk many times.

    Only a command may call this: a caller's process is not ours.
    """
    gc.set_threshold(_OWN_THRESHOLD)


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """After `collect_seldom`, keep the collector from ever walking the objects that exist by the end of this."""
    if gc.get_threshold()[0] != _OWN_THRESHOLD:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def return_freed_memory() -> None:
    """Allocators keep what was freed for the thread that freed it, where the next step's threads cannot use it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    # This trims the C library's heap, which NumPy and TensorFlow use too.
    pa.system_memory_pool().release_unused()
