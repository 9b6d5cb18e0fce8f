"""S3 and Google Cloud Storage, for `storage.Location`. Their clients retry; an error that persists is a StorageError.

No one library serves for both: obstore lists a folder's marker as an empty file, and fsspec's clients draw from the
random generator that seeds Keras.
"""

import errno
import functools
import io
import os
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from .errors import ShapelineError, SpecError, StorageError
from .process import import_quietly

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BUFFER_BYTES = 1 << 18

_S3_SETTINGS = "the bucket's name, the credentials, AWS_ENDPOINT_URL and AWS_REGION"
_S3_ATTEMPTS = 7
_S3_WRITE_BYTES = 1 << 20

_GCS_SETTINGS = "the bucket's name and Google's application default credentials"
GCS_RETRY_SECONDS = 60.0
_GCS_CHUNK_BYTES = 16 << 20
_GCS_DELETES_AT_ONCE = 8
_GCS_PACKAGES = ("google.api_core", "google.auth", "google.cloud.storage", "google.resumable_media")


class StorePath(Protocol):
    """An object, or the folder that is the objects below a prefix."""

    def stamp(self) -> tuple[int, int] | None:
        """Give the object's size and its modification time in nanoseconds, or None if there is no object."""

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
    if scheme == "minio" and not _s3_endpoint():
        # A bucket of that name on AWS would be a stranger's.
        raise SpecError(
            "A minio:// address is in Kubeflow's own object store, and nothing says where that is.",
            fix="set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; docs/kubeflow.md has the recipe",
        )
    return _GcsPath(bucket, key) if scheme == "gs" else _S3Path(bucket, key)


def _failure(verb: str, uri: str, found: str) -> StorageError:
    settings = _GCS_SETTINGS if uri.startswith("gs://") else _S3_SETTINGS
    return StorageError(
        f"Cannot {verb} {uri}.",
        found=found,
        fix=f"if the store was busy or out of reach, run it again;\notherwise check {settings}",
    )


@contextmanager
def request(verb: str, uri: str, *let_through: type[OSError]) -> Iterator[StorePath]:
    """Give a URI's path in its store. What the block raises becomes a StorageError, unless it is `let_through`."""
    try:
        yield _path(uri)
    except Exception as error:
        if isinstance(error, (ShapelineError, MemoryError, *let_through)):
            raise
        # The clients raise the errors of their HTTP, credential and checksum libraries, which share no base class.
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
    """Raises the store's error when its `with` block ends, even if a parser has mistaken that for a damaged file."""

    def __init__(self, uri: str) -> None:
        self._download = _Download(uri)
        super().__init__(self._download, _BUFFER_BYTES)

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.close()
        if self._download.failure and (raised is None or issubclass(raised, Exception)):
            raise self._download.failure


def _s3_endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")


def _s3_attempts() -> int:
    text = os.environ.get("AWS_MAX_ATTEMPTS") or str(_S3_ATTEMPTS)
    if not text.isdecimal() or not 0 < int(text) <= 1000:
        raise SpecError("AWS_MAX_ATTEMPTS is not a number of attempts.", expected="1 to 1,000", found=text)
    return int(text)


@functools.cache
def _region_of(bucket: str, configured: str) -> str:
    """Ask AWS where a bucket is, as pyarrow does not follow S3's redirects to another region."""
    from pyarrow import fs

    # China and GovCloud have their own names for buckets, which the look-up does not cover.
    if configured.startswith(("cn-", "us-gov-", "us-iso")):
        return configured
    try:
        return fs.resolve_s3_region(bucket)
    except OSError:
        # A private network may reach the S3 of its own region alone.
        return configured


@functools.cache
def _s3_client(server: str, region: str, attempts: int) -> Any:
    from pyarrow import fs

    # The client would give up on a server that takes 1 s to accept, or 3 s to answer.
    options = {"retry_strategy": fs.AwsStandardS3RetryStrategy(attempts), "connect_timeout": 5, "request_timeout": 30}
    if not server:
        return fs.S3FileSystem(region=region or None, **options)
    # pyarrow 10 ignores AWS_ENDPOINT_URL and would go to AWS.
    address = urlsplit(server if "://" in server else f"https://{server}")
    return fs.S3FileSystem(
        endpoint_override=address.netloc, scheme=address.scheme, region=region or "us-east-1", **options
    )


class _S3Path:
    """S3 and compatible servers, through Arrow."""

    def __init__(self, bucket: str, key: str) -> None:
        server, region = _s3_endpoint(), os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
        self._store = _s3_client(server, region if server else _region_of(bucket, region), _s3_attempts())
        self._path = f"{bucket}/{key}".rstrip("/")

    def stamp(self) -> tuple[int, int] | None:
        info = self._store.get_file_info(self._path)
        return (info.size, info.mtime_ns) if info.is_file else None

    def is_folder(self) -> bool:
        return self._store.get_file_info(self._path).type.name == "Directory"

    def _entries(self, recursive: bool) -> list[Any]:
        from pyarrow import fs

        return self._store.get_file_info(fs.FileSelector(self._path, recursive=recursive, allow_not_found=True))

    def names(self) -> set[str]:
        return {entry.base_name for entry in self._entries(recursive=False)}

    def files(self) -> dict[str, tuple[int, int]]:
        return {entry.path: (entry.size, entry.mtime_ns) for entry in self._entries(recursive=True) if entry.is_file}

    def open(self) -> tuple[int, Callable[[int, int], bytes]]:
        source = self._store.open_input_file(self._path)
        return source.size(), lambda start, count: source.read_at(count, start)

    def upload(self, content: IO[bytes]) -> None:
        def send() -> None:
            # Not fs.copy_files, which in pyarrow 25 reports success when the upload has failed.
            with self._store.open_output_stream(self._path, compression=None) as stream:
                shutil.copyfileobj(content, stream, _S3_WRITE_BYTES)

        # Arrow commits an upload even if an exception closes it, and Ctrl-C raises one in the main thread alone.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(send).result()

    def copy(self, key: str) -> None:
        self._store.copy_file(self._path, f"{self._path.partition('/')[0]}/{key}")

    def remove(self) -> None:
        kind = self._store.get_file_info(self._path).type.name
        if kind == "File":
            self._store.delete_file(self._path)
        elif kind == "Directory":
            self._store.delete_dir(self._path)


def _give_gcs_its_own_random() -> None:
    """Give the client's modules a generator of their own, for their backoff and their multipart boundaries.

    Keras draws initial weights from Python's global one, so a request in another thread would change a seeded model.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(_GCS_PACKAGES) and vars(module).get("random") is random:
            vars(module)["random"] = random.SystemRandom()


@functools.cache
def _gcs_client(emulator: str) -> Any:
    storage, options = import_quietly("google.cloud.storage"), {}
    if emulator:
        options["credentials"] = import_quietly("google.auth.credentials").AnonymousCredentials()
        options["client_options"] = {"api_endpoint": emulator if "://" in emulator else f"http://{emulator}"}
    # Objects belong to no project, and the client would otherwise insist on one.
    client = storage.Client(project=None, **options)
    _give_gcs_its_own_random()
    return client


def _stamp_of(blob: Any) -> tuple[int, int]:
    return blob.size, round(blob.updated.timestamp() * 1e6) * 1000


class _GcsPath:
    """GCS, through Google's client. Arrow's leaves subfolders out of listings, and cannot delete them."""

    def __init__(self, bucket: str, key: str) -> None:
        self._bucket = _gcs_client(os.environ.get("STORAGE_EMULATOR_HOST", "")).bucket(bucket)
        self._key, self._prefix = key, f"{key}/" if key else ""
        self._retry = import_quietly("google.cloud.storage.retry").DEFAULT_RETRY.with_deadline(GCS_RETRY_SECONDS)
        self._not_found = import_quietly("google.api_core.exceptions").NotFound

    def stamp(self) -> tuple[int, int] | None:
        blob = self._bucket.get_blob(self._key, retry=self._retry) if self._key else None
        return _stamp_of(blob) if blob else None

    def _keys(self, **options: object) -> dict[str, tuple[int, int]]:
        """Give the stamps of the objects below this path, by key. With a delimiter, the prefixes are among them."""
        try:
            listing = self._bucket.list_blobs(prefix=self._prefix, retry=self._retry, **options)
            return {blob.name: _stamp_of(blob) for blob in listing} | dict.fromkeys(listing.prefixes, (0, 0))
        except self._not_found:
            return {}

    def is_folder(self) -> bool:
        return bool(self._keys(max_results=1))

    def names(self) -> set[str]:
        return {key.removeprefix(self._prefix).rstrip("/") for key in self._keys(delimiter="/")} - {""}

    def files(self) -> dict[str, tuple[int, int]]:
        return {f"{self._bucket.name}/{key}": stamp for key, stamp in self._keys().items() if not key.endswith("/")}

    def open(self) -> tuple[int, Callable[[int, int], bytes]]:
        if not (stamp := self.stamp()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"gs://{self._bucket.name}/{self._key}")
        return stamp[0], self._read

    def _read(self, start: int, count: int) -> bytes:
        # Raw, as GCS would unpack an object with `Content-Encoding: gzip` and send it all, whatever the range.
        return self._bucket.blob(self._key).download_as_bytes(
            start=start, end=start + count - 1, raw_download=True, checksum=None, retry=self._retry
        )

    def upload(self, content: IO[bytes]) -> None:
        blob = self._bucket.blob(self._key, chunk_size=_GCS_CHUNK_BYTES)
        blob.upload_from_file(content, size=os.fstat(content.fileno()).st_size, checksum="crc32c", retry=self._retry)

    def copy(self, key: str) -> None:
        source, target = self._bucket.blob(self._key), self._bucket.blob(key)
        token, *_ = target.rewrite(source, retry=self._retry)
        while token:
            token, *_ = target.rewrite(source, token=token, retry=self._retry)

    def remove(self) -> None:
        if self.stamp():
            self._delete(self._key)
            return
        with ThreadPoolExecutor(_GCS_DELETES_AT_ONCE) as pool:
            list(pool.map(self._delete, self._keys()))

    def _delete(self, key: str) -> None:
        # A retry finds nothing if only the response was lost.
        with suppress(self._not_found):
            self._bucket.delete_blob(key, retry=self._retry)
