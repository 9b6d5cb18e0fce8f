"""Files and folders, on local disk or in object storage, behind one class."""

import errno
import hashlib
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import xxhash

from . import object_store
from .errors import SpecError, StorageError
from .process import REQUESTS_AT_ONCE, map_in_threads

Result = TypeVar("Result")

REMOTE_SCHEMES = ("s3", "gs", "minio")
"""minio:// is Kubeflow's name for its own store, which speaks S3."""

PROJECT_VARIABLE = "SHAPELINE_PROJECT"
"""Holds the folder that `shown_name` starts from. A variable reaches containers and Beam's local workers too."""

_CREDENTIALS = re.compile(r"[^/]*(:.*)?@")
"""A secret key may hold a slash."""
_COPY_BYTES = 1 << 20
_MOUNT_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNABORTED, errno.EAGAIN)
_CANNOT_RENAME_FOLDERS = (errno.EMFILE, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV)
"""What a mounted bucket answers. gcsfuse says EMFILE, for more files than its --rename-dir-limit, which is 0."""


def raise_if_disk_failed(error: BaseException, path: str = "") -> None:
    """Keep an I/O error of a disk or a network mount from being mistaken for a missing or damaged file."""
    if isinstance(error, OSError) and error.errno in _MOUNT_ERRORS:
        raise StorageError(
            f"Cannot read {path or error.filename}.",
            found=os.strerror(error.errno),
            fix="check its disk or mount, and run it again",
        ) from error


def _mode(path: str) -> int:
    """Give a local path's type and permissions, or 0 if it cannot be found."""
    try:
        return os.stat(path).st_mode
    except (OSError, ValueError) as error:
        raise_if_disk_failed(error)
        return 0


def _rename(source: str, target: str) -> None:
    """Rename a file or a folder. On a mounted bucket, such as Vertex AI's /gcs, a folder moves file by file."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME_FOLDERS or not stat.S_ISDIR(os.lstat(source).st_mode):
            raise
        os.mkdir(target)
        for name in os.listdir(source):
            _rename(os.path.join(source, name), os.path.join(target, name))
        os.rmdir(source)


class Location:
    """A path on local disk, or a URI in object storage. It holds only text, so it travels to Beam's workers."""

    def __init__(self, uri: "str | os.PathLike[str] | Location") -> None:
        text = uri.uri if isinstance(uri, Location) else os.fspath(uri)
        scheme, separator, rest = text.partition("://")
        if separator and scheme != "file" and _CREDENTIALS.match(rest):
            raise SpecError(
                f"Cannot open {scheme}://...@{rest.rpartition('@')[2]}: an address may not hold credentials.",
                fix="take them out, and give them in the environment, as in AWS_ACCESS_KEY_ID",
            )
        if separator and scheme not in (*REMOTE_SCHEMES, "file"):
            raise SpecError(f"Cannot open {text}.", fix="give a local path, or an s3://, gs:// or minio:// URI")
        self.is_remote = bool(separator) and scheme != "file"
        self.uri: str = text.rstrip("/") if self.is_remote else os.path.abspath(rest if separator else text)

    def __str__(self) -> str:
        return self.uri

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.uri!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and other.uri == self.uri

    def __hash__(self) -> int:
        return hash(self.uri)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    def relative_to(self, folder: "Location") -> str:
        return self.uri.removeprefix(folder.uri).lstrip("/")

    def resolved(self) -> "Location":
        """Follow symbolic links."""
        return self if self.is_remote else Location(os.path.realpath(self.uri))

    def lies_within(self, folder: "Location") -> bool:
        """Say whether this is the folder or is below it, through symbolic links too."""
        return f"{self.resolved().uri}/".startswith(f"{folder.resolved().uri.rstrip('/')}/")

    def _remote_stamp(self) -> tuple[int, int] | None:
        with object_store.request("read", self.uri) as path:
            return path.stamp()

    def is_file(self) -> bool:
        return bool(self._remote_stamp()) if self.is_remote else stat.S_ISREG(_mode(self.uri))

    def is_folder(self) -> bool:
        if not self.is_remote:
            return stat.S_ISDIR(_mode(self.uri))
        with object_store.request("list", self.uri) as path:
            return path.is_folder()

    def exists(self) -> bool:
        return self.is_file() or self.is_folder() if self.is_remote else bool(_mode(self.uri))

    def size(self) -> int:
        return self.stamp()[0]

    def stamp(self) -> tuple[int, int]:
        """Give a file's size and its modification time, in nanoseconds."""
        if not self.is_remote:
            status = os.stat(self.uri)
            return status.st_size, status.st_mtime_ns
        if stamp := self._remote_stamp():
            return stamp
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.uri)

    def names(self) -> list[str]:
        """List, in order, the names of the files and folders directly in this folder; none if it is not a folder."""
        if not self.is_remote:
            return sorted(os.listdir(self.uri)) if self.is_folder() else []
        with object_store.request("list", self.uri) as path:
            return sorted(path.names())

    def files(self) -> list["Location"]:
        """List, in order of name, every file at or below this location."""
        if self.is_file():
            return [Location(self)]
        if self.is_remote:
            return sorted(self.listed_stamps(), key=str)
        walk = os.walk(self.uri, onerror=raise_if_disk_failed, followlinks=True)
        return list(map(Location, sorted(os.path.join(folder, name) for folder, _, names in walk for name in names)))

    def listed_stamps(self) -> dict["Location", tuple[int, int]]:
        """Give the size and time of each object below a remote folder. The times may be finer than `stamp` gives."""
        scheme = self.uri.partition("://")[0]
        with object_store.request("list", self.uri) as path:
            return {Location(f"{scheme}://{name}"): stamp for name, stamp in path.files().items()}

    def open_read(self) -> IO[bytes]:
        """Open for reading and seeking, with no decompression."""
        return object_store.Reader(self.uri) if self.is_remote else open(self.uri, "rb")

    @contextmanager
    def open_write(self) -> Iterator[IO[bytes]]:
        """Open for writing. The file appears, whole, only when the block ends without an error."""
        if self.is_remote:
            with tempfile.TemporaryFile(prefix="shapeline-") as spool:
                yield spool
                spool.flush()
                spool.seek(0)
                with object_store.request("write", self.uri) as path:
                    path.upload(spool)
            return
        partial = self._partial_path()
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(self.uri)
        except OSError as error:
            if error.errno and not error.filename:
                # A write that fails, as on a full disk, does not say to which file.
                error.filename = self.uri
            raise
        finally:
            partial.unlink(missing_ok=True)

    def _partial_path(self) -> Path:
        path = Path(self.uri)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")

    def read_bytes(self) -> bytes:
        with self.open_read() as stream:
            return stream.read()

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def write_bytes(self, content: bytes) -> None:
        with self.open_write() as stream:
            stream.write(content)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def _hashed(self, digest: "hashlib._Hash | xxhash.xxh3_128") -> str:
        with self.open_read() as stream:
            while block := stream.read(_COPY_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def sha256(self) -> str:
        """Hash a file's content."""
        return self._hashed(hashlib.sha256())

    def xxh128(self) -> str:
        """Give a file's XXH3-128 checksum, which finds damage as fast as the file can be read."""
        return self._hashed(xxhash.xxh3_128())

    def copy_to(self, target: "Location") -> None:
        """Copy this file to the target, or this folder's files to below it."""
        for file in self.files():
            copy = target if file == self else target / file.relative_to(self)
            with file.open_read() as source, copy.open_write() as sink:
                shutil.copyfileobj(source, sink, _COPY_BYTES)

    def move_to(self, target: "Location") -> None:
        """Move this file or folder within its disk or its store. Only a disk does so atomically."""
        if self.is_remote:
            self.copy_to(target)
            self.remove()
        else:
            os.makedirs(target.parent.uri, exist_ok=True)
            _rename(self.uri, target.uri)

    def renames_folders(self) -> bool:
        """Try whether a folder within this one can be moved in one step, which a bucket cannot do, mounted or not."""
        if self.is_remote:
            return False
        trial = self / f".{uuid.uuid4().hex[:8]}.partial"
        try:
            (trial / "before/file").write_text("")
            os.rename((trial / "before").uri, (trial / "after").uri)
        except OSError as error:
            if error.errno not in _CANNOT_RENAME_FOLDERS:
                raise
            return False
        finally:
            trial.remove()
        return True

    def link_to(self, target: "Location") -> None:
        """Make this local path a symbolic link."""
        os.makedirs(self.parent.uri, exist_ok=True)
        os.symlink(target.uri, self.uri)

    def copy_in_bucket(self, target: "Location") -> None:
        """Have the store copy this object to another key of its bucket, with no download."""
        with object_store.request("copy", self.uri) as path:
            path.copy(target.uri.partition("://")[2].partition("/")[2])

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        if self.is_remote:
            with object_store.request("delete", self.uri) as path:
                path.remove()
        elif os.path.isdir(self.uri) and not os.path.islink(self.uri):
            shutil.rmtree(self.uri)
        else:
            Path(self.uri).unlink(missing_ok=True)

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        """Give a local path with this location's content, for libraries that cannot read object storage."""
        if not self.is_remote:
            yield Path(self.uri)
            return
        with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
            path = Path(scratch) / self.name
            self.copy_to(Location(path))
            yield path

    @contextmanager
    def local_output(self) -> Iterator[Path]:
        """Give an empty local folder that replaces this location when the block ends without an error."""
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
                yield Path(scratch)
                self.remove()
                Location(scratch).copy_to(self)
            return
        partial = self._partial_path()
        partial.mkdir()
        try:
            yield partial
            self.remove()
            Location(partial).move_to(self)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def map_files(work: Callable[[Location], Result], files: Sequence[Location]) -> Iterator[Result]:
    """Yield what `work` gives for each file, in order. Threads hide a store's latency; on a disk they cost time."""
    return map_in_threads(work, files, REQUESTS_AT_ONCE if any(file.is_remote for file in files) else 1)


def display_path(location: Location) -> str:
    """Write a location as its user would type it from here."""
    if location.is_remote:
        return location.uri
    relative = os.path.relpath(location.uri)
    return location.uri if relative.startswith("..") else relative


def project_folder() -> str:
    """Give the spec's folder during a run, and otherwise the working folder."""
    return os.environ.get(PROJECT_VARIABLE) or os.getcwd()


def shown_name(file: Location) -> str:
    """Name a data file in a message: from the project's folder, if it is below that."""
    return "." if file.uri == project_folder() else file.uri.removeprefix(f"{project_folder()}/")


@contextmanager
def names_shown_from(folder: Location) -> Iterator[None]:
    """Have `shown_name` start from a folder, so that stored messages hold wherever that is moved or run from."""
    earlier = os.environ.get(PROJECT_VARIABLE)
    os.environ[PROJECT_VARIABLE] = folder.uri
    try:
        yield
    finally:
        os.environ.pop(PROJECT_VARIABLE, None)
        if earlier:
            os.environ[PROJECT_VARIABLE] = earlier
