"""One push or rollback at a time in a folder of versions."""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import StorageError
from shapeline.components.lib.core.storage import Location

STAGING = ".staging"

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 6
_LONGEST_WAIT_SECONDS = 1800


class PushLock:
    """The right to change a folder of versions."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.staging = folder / STAGING / uuid.uuid4().hex
        """Where the holder prepares a version. The next holder deletes it, so one that lost its lease cannot commit."""

    def confirm(self) -> None:
        """Raise unless the lock is still held. One that the kernel keeps cannot be lost."""


class _Lease(PushLock):
    """An object that its holder keeps rewriting. It lapses if the holder is killed."""

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self._file = folder / ".leases" / self.staging.name

    def try_to_take(self) -> bool:
        """Write the lease, then list all. S3 and GCS list all that was written before, so at most one is alone."""
        self._file.write_text("")
        # These are the store's own times, so the clocks of the machines do not matter.
        written = {file: nanoseconds / 1e9 for file, (_, nanoseconds) in self._file.parent.listed_stamps().items()}
        now = written.pop(self._file, None)
        if now is None or any(now - then <= LEASE_SECONDS for then in written.values()):
            self._file.remove()
            return False
        for lapsed in written:
            lapsed.remove()
        return True

    def keep_renewing(self, ended: threading.Event) -> None:
        while not ended.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OSError, StorageError):
                if not self._file.is_file():
                    return
                self._file.write_text("")

    def confirm(self) -> None:
        if not self._file.is_file():
            raise StorageError(
                f"Another push has taken over {self.folder}, so this one stopped.",
                found=f"this one did not renew its lease for {LEASE_SECONDS:.0f} s, as when a machine sleeps",
                fix="run it again",
            )

    def release(self) -> None:
        with suppress(OSError, StorageError):
            self._file.remove()


def locked(folder: Location) -> AbstractContextManager[PushLock]:
    return _leased(folder) if folder.is_remote else _held_by_the_kernel(folder)


def _attempts(folder: Location) -> Iterator[None]:
    """Yield once for each attempt to take the lock, with a pause between two."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    yield
    lapse = f" If it was killed, its lease lapses within {LEASE_SECONDS:.0f} s." if folder.is_remote else ""
    progress.say(f"Waiting for another push to {folder}.{lapse}")
    while time.monotonic() < deadline:
        # At random, so that two who wait do not keep meeting.
        time.sleep(random.SystemRandom().random())
        yield
    raise StorageError(
        f"Another push has held {folder} for {_LONGEST_WAIT_SECONDS // 60} minutes.", fix="end it, and run this again"
    )


@contextmanager
def _held_by_the_kernel(folder: Location) -> Iterator[PushLock]:
    Path(folder.uri).mkdir(parents=True, exist_ok=True)
    file_lock = filelock.FileLock((folder / ".lock").uri)
    for _ in _attempts(folder):
        with suppress(filelock.Timeout):
            file_lock.acquire(blocking=False)
            break
    try:
        yield PushLock(folder)
    finally:
        file_lock.release()


@contextmanager
def _leased(folder: Location) -> Iterator[PushLock]:
    lease, ended = _Lease(folder), threading.Event()
    renewer = threading.Thread(target=lease.keep_renewing, args=(ended,), daemon=True)
    try:
        for _ in _attempts(folder):
            if lease.try_to_take():
                break
        renewer.start()
        yield lease
    finally:
        ended.set()
        if renewer.is_alive():
            renewer.join()
        lease.release()
