"""What S3 and Google Cloud Storage share. Their clients retry what may pass; what lasts is a StorageError."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Protocol

from shapeline.components.lib.core.errors import ShapelineError, SpecError, StorageError

from . import gcs, s3

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BUFFER_BYTES = 1 << 18


class StorePath(Protocol):
    """An object, or the folder that is the objects below a prefix."""

    def stamp(self) -> tuple[int, int] | None:
        """Give the object's size and its time of writing in nanoseconds, or None if there is no object."""

    def is_folder(self) -> bool: ...

    def names(self) -> set[str]:
        """Name the objects and folders directly in the folder."""

    def files(self) -> dict[str, tuple[int, int]]:
        """Give the stamp of every object below the folder, by BUCKET/KEY."""

    def open(self) -> tuple[int, Callable[[int, int], bytes]]:
        """Give the object's size and a function from a start and a count to bytes, or raise FileNotFoundError."""

    def upload(self, content: IO[bytes]) -> None:
        """Replace the object with all of a local file, or leave it as it was."""

    def copy(self, key: str) -> None:
        """Copy the object, on the server, to another key of its bucket."""

    def remove(self) -> None:
        """Delete the object or the folder, if it is there."""


def _path(uri: str) -> StorePath:
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    if scheme == "minio" and not s3.endpoint():
        # A bucket of that name on AWS would be a stranger's.
        raise SpecError(
            "A minio:// address is in Kubeflow's own object store, and nothing says where that is.",
            fix="set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; docs/kubeflow.md has the recipe",
        )
    return gcs.GcsPath(bucket, key) if scheme == "gs" else s3.S3Path(bucket, key)


def _failure(verb: str, uri: str, found: str) -> StorageError:
    settings = gcs.WHAT_TO_CHECK if uri.startswith("gs://") else s3.WHAT_TO_CHECK
    return StorageError(
        f"Cannot {verb} {uri}.",
        found=found,
        fix=f"if the store was busy or out of reach, run it again;\notherwise check {settings}",
    )


@contextmanager
def request(verb: str, uri: str, *passed_on: type[OSError]) -> Iterator[StorePath]:
    """Give a URI's place in its store, and make a StorageError of what the block raises, unless it is `passed_on`."""
    try:
        yield _path(uri)
    except Exception as error:
        if isinstance(error, (ShapelineError, MemoryError, *passed_on)):
            raise
        # The clients let out the errors of their HTTP, credential and checksum libraries, which share no base.
        raise _failure(verb, uri, " ".join(str(error).split())[:400] or type(error).__name__) from error


class _Download(io.RawIOBase):
    def __init__(self, uri: str) -> None:
        self._uri, self._position = uri, 0
        self.failure: StorageError | None = None
        with request("read", uri, FileNotFoundError) as path:
            self._size, self._read = path.open()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        content = self._fetch(len(view))
        view[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._fetch(self._size)

    def _fetch(self, most: int) -> bytes:
        if (wanted := min(most, self._size - self._position)) <= 0:
            return b""
        try:
            with request("read", self._uri):
                content = self._read(self._position, wanted)
            if len(content) != wanted:
                found = f"{len(content):,} bytes came of the {wanted:,} asked for, as when an object is being replaced"
                raise _failure("read", self._uri, found)
        except StorageError as error:
            self.failure = error
            raise
        self._position += wanted
        return content


class Reader(io.BufferedReader):
    """Ends its `with` block in the store's error, whatever a parser has made of that, such as a damaged file."""

    def __init__(self, uri: str) -> None:
        self._download = _Download(uri)
        super().__init__(self._download, _BUFFER_BYTES)

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.close()
        if self._download.failure and (raised is None or issubclass(raised, Exception)):
            raise self._download.failure
