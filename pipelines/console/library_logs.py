"""Which warnings and log records a command shows: those of the user's own code, and not the libraries'."""

import inspect
import logging
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.process import is_verbose


def _is_installed(file: str) -> bool:
    path = Path(file)
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _called_by_users_code() -> bool:
    """Say whether a file that was not installed lies on the stack, between here and Shapeline's nearest frame.

    A warning's own file would not do: Keras warns of the user's layer from a file of Keras's.
    """
    modules = (frame.f_globals for frame, _ in traceback.walk_stack(inspect.currentframe()))
    for module in modules:
        if module is globals():
            continue
        if (module.get("__package__") or "").startswith("shapeline."):
            return False
        if (file := module.get("__file__")) and not _is_installed(file):
            return True
    return False


def _show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
    if _called_by_users_code():
        progress.warn(f"{category.__name__} at {Path(filename).name}, line {lineno}: {message}")


class _UsersRecords(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.CRITICAL or _called_by_users_code():
            progress.warn(self.format(record))


@contextmanager
def libraries_quiet() -> Iterator[None]:
    """Pass on the warnings that the user's code causes, as the step's own. With --verbose, let everything through."""
    if is_verbose():
        logging.basicConfig(level=logging.INFO)
        yield
        return
    # Beam and TFDV log through the root logger, and Beam resets that logger's level, so the handler has to choose.
    handler = _UsersRecords(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            yield
    finally:
        logging.root.removeHandler(handler)
