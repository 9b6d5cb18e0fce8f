"""Telling a fault of the machine from a model's own failure. Only the second is a result, to be stored and reused."""

import errno
import os
import traceback

from shapeline.components.lib.core.errors import ShapelineError

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)
_OF_THE_PROCESS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN)
_OUT_OF_MEMORY = ("MemoryError", "ResourceExhaustedError", "bad_alloc", os.strerror(errno.ENOMEM))


def raise_if_machine_fault(error: Exception, model: str) -> None:
    """Libraries wrap such faults in their own errors, and keep only the text."""
    causes, cause = [], error.__cause__ or error.__context__
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    for text in ("".join(traceback.format_exception_only(each)).strip() for each in causes):
        if any(os.strerror(number) in text for number in (*_OF_THE_DISK, *_OF_THE_PROCESS)):
            fix = "check the disks, TMPDIR and the limits on processes and open files, and run it again"
            raise ShapelineError(f"The machine failed while {model} was trained.", found=text, fix=fix) from error
        if any(sign in text for sign in _OUT_OF_MEMORY):
            fix = "give the step more memory (gpu.memory on a GPU), or make the model or train.image_size smaller"
            raise ShapelineError(f"Memory ran out while {model} was trained.", found=text[:300], fix=fix) from error
