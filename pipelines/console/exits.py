"""How a command ends: a short message and an exit status, and a traceback only for a bug of our own."""

import errno
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from shapeline.components.lib.core.errors import ShapelineError, explain
from shapeline.components.lib.core.process import configure_own_process, is_verbose
from shapeline.components.lib.core.wording import printable

from .events import events_wanted, write_event
from .library_logs import libraries_quiet

_OS_FIXES = {
    errno.ENOSPC: "free some disk space and run it again; finished steps are kept",
    errno.EDQUOT: "free some disk space and run it again; finished steps are kept",
    errno.EFBIG: "raise the limit on a file's size (ulimit -f)",
    errno.EACCES: "check its permissions, or choose another path",
    errno.EROFS: "choose a path that can be written",
}


def _print_to_stderr(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _describe_os_error(error: OSError) -> str:
    subject = f"Cannot use {error.filename}." if error.filename else "A file could not be read or written."
    fix = _OS_FIXES.get(error.errno or 0, "check the path; for object storage, also the endpoint and the credentials")
    return explain(subject, found=error.strerror or str(error), fix=fix)


def status_and_message(error: BaseException) -> tuple[int, str]:
    if isinstance(error, ShapelineError):
        return error.exit_status, str(error)
    if isinstance(error, OSError):
        return 2, _describe_os_error(error)
    if isinstance(error, MemoryError):
        return 2, explain("This machine ran out of memory.", fix="close other programs, or use a larger machine")
    return 1, "This is a bug in Shapeline. Please report it with the traceback and the output of `shapeline doctor`."


@contextmanager
def exiting_on_error(verbose: bool = False, when_stopped: str = "") -> Iterator[None]:
    """Run a command's body, and turn whatever ends it early into a message and the documented exit status."""
    if verbose:
        os.environ["SHAPELINE_VERBOSE"] = "1"
    configure_own_process()
    signals: list[int] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with libraries_quiet():
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (Exception, KeyboardInterrupt) as error:
        # Beam and TensorFlow wrap an interrupt in errors of their own, so the signal decides, not the error's type.
        if signals:
            _print_to_stderr(f"Stopped. {when_stopped}".strip())
            # Their worker threads would keep an orderly exit waiting.
            os._exit(128 + signals[0])
        status, message = status_and_message(error)
        if status == 1 or is_verbose():
            traceback.print_exception(error)
        text = "\n".join([message, *getattr(error, "__notes__", ())])
        if events_wanted():
            write_event("error", text=text)
        else:
            _print_to_stderr(f"error: {text}")
        raise SystemExit(status) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
