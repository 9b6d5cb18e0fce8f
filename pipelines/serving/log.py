"""The server's log, which never holds a feature's value."""

import faulthandler
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from .answers import Answer, RequestError

log = logging.getLogger("shapeline.serve")


@contextmanager
def log_opened() -> Iterator[None]:
    """Write `log` to a copy of stderr, which `libraries_muted` leaves alone."""
    with open(os.dup(2), "w", errors="backslashreplace") as stream:
        formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        formatter.converter = time.gmtime
        handler = logging.StreamHandler(stream)
        handler.setFormatter(formatter)
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            yield
        finally:
            log.removeHandler(handler)


@contextmanager
def libraries_muted() -> Iterator[None]:
    """Drop all that is written to stderr, where TensorFlow, its decoders and `tf.print` quote their input.

    No log level reaches all of them. A crash still shows its Python frames.
    """
    sys.stderr.flush()
    stderr = os.dup(2)
    with open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), 2)
    faulthandler.enable(stderr)
    try:
        yield
    finally:
        faulthandler.disable()
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)


def answer_to(error: Exception) -> Answer:
    """An unexpected error is logged by its type and frames. Its message is left out, as it may quote a request."""
    if isinstance(error, RequestError):
        return error.answer
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("A request failed with %s, at:\n%s", type(error).__name__, frames)
    return RequestError(
        "The server failed on this request.",
        status=500,
        found=type(error).__name__,
        fix="unless the server is short of memory, this is a bug in Shapeline: please report it with the server's log",
    ).answer
