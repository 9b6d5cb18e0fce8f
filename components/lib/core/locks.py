"""One writer at a time in a folder: a file lock on disk, and a lease in object storage."""

import os
import random
import socket
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from .errors import ShapelineError, StorageError
from .storage import Location

LEASE_SECONDS = 90.0
_RENEWALS_PER_LEASE = 6
_RENEWAL_SUFFIX = ".renewed"


class Lock(ABC):
    def __init__(self, lost_error: ShapelineError) -> None:
        self._lost_error = lost_error
        self._is_lost = False
        self.other_holder = ""
        """Who had the lock at the last failed attempt, if that is known."""

    @abstractmethod
    def _try_acquire(self) -> bool: ...

    @abstractmethod
    def release(self) -> None: ...

    def acquire(self, wait_seconds: float = 0) -> bool:
        deadline = time.monotonic() + wait_seconds
        while not self._try_acquire():
            if time.monotonic() >= deadline:
                return False
            # Jitter keeps two waiters from colliding again. The global generator would disturb a seeded model.
            time.sleep(random.SystemRandom().random())
        return True

    def is_held(self) -> bool:
        return not self._is_lost

    def check_held(self) -> None:
        """Raise if the lock was lost. Call it before changing the folder."""
        if not self.is_held():
            raise self._lost_error

    def raise_if_known_lost(self) -> None:
        """Do as `check_held` does, but from the last renewal, with no request to the store."""
        if self._is_lost:
            raise self._lost_error


class _FileLock(Lock):
    """It cannot be lost, and the kernel releases it when its process dies."""

    def __init__(self, file: Location, lost_error: ShapelineError) -> None:
        super().__init__(lost_error)
        Path(file.parent.uri).mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(file.uri)

    def _try_acquire(self) -> bool:
        with suppress(filelock.Timeout):
            self._lock.acquire(blocking=False)
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


class _Lease(Lock):
    """An object that stands for the lock, and another that its holder keeps rewriting to show that it is alive.

    Once both have expired, the next holder deletes them. The first is never written again, so a renewal that arrives
    late cannot bring back a lease that was taken.
    """

    def __init__(self, leases: Location, lost_error: ShapelineError) -> None:
        super().__init__(lost_error)
        self._file = leases / f"process-{os.getpid()}-on-{socket.gethostname()}-{uuid.uuid4().hex[:12]}"
        self._renewal = leases / f"{self._file.name}{_RENEWAL_SUFFIX}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def _try_acquire(self) -> bool:
        """Write the lease, then list them all. S3 and GCS list every earlier write, so at most one finds no other."""
        self._file.write_text("")
        # These times are the store's own, so the machines' clocks do not matter.
        written = {file: nanoseconds / 1e9 for file, (_, nanoseconds) in self._file.parent.listed_stamps().items()}
        if (now := written.pop(self._file, None)) is None:
            self._file.remove()
            return False
        newest = max(written, key=written.__getitem__, default=None)
        if newest and (left := written[newest] + LEASE_SECONDS - now) >= 0:
            holder = newest.name.removesuffix(_RENEWAL_SUFFIX)
            self.other_holder = f"{holder}; if it was killed, its lease expires in {left:.0f} s"
            self._file.remove()
            return False
        for expired in written:
            expired.remove()
        self._renewer.start()
        return True

    def is_held(self) -> bool:
        if not self._file.is_file():
            self._is_lost = True
        return not self._is_lost

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OSError, StorageError):
                if not self.is_held():
                    return
                self._renewal.write_text("")

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with suppress(OSError, StorageError):
            self._file.remove()
            self._renewal.remove()


@contextmanager
def open_lock(file: Location, leases: Location, lost_error: ShapelineError) -> Iterator[Lock]:
    """Give a lock for the block to acquire, and release it afterwards. It uses `file` on disk, else `leases`."""
    lock = _Lease(leases, lost_error) if file.is_remote else _FileLock(file, lost_error)
    try:
        yield lock
    finally:
        lock.release()
