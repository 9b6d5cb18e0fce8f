"""S3 and the servers that speak it, through Arrow, whose client retries with backoff."""

import functools
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from shapeline.components.lib.core.errors import SpecError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

WHAT_TO_CHECK = "the bucket's name, the credentials, AWS_ENDPOINT_URL and AWS_REGION"
_ATTEMPTS = 7
_WRITE_BYTES = 1 << 20


def endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")


def _attempts() -> int:
    text = os.environ.get("AWS_MAX_ATTEMPTS") or str(_ATTEMPTS)
    if not text.isdecimal() or not 0 < int(text) <= 1000:
        raise SpecError("AWS_MAX_ATTEMPTS is not a number of attempts.", expected="1 to 1,000", found=text)
    return int(text)


@functools.cache
def _region_of(bucket: str, configured: str) -> str:
    """Ask AWS where a bucket is, as pyarrow does not follow S3's redirects to another region."""
    from pyarrow import fs

    # China and GovCloud have their own names for buckets, which the question does not reach.
    if configured.startswith(("cn-", "us-gov-", "us-iso")):
        return configured
    try:
        return fs.resolve_s3_region(bucket)
    except OSError:
        # A private network may reach the S3 of its own region alone.
        return configured


@functools.cache
def _client(server: str, region: str, attempts: int) -> "FileSystem":
    from pyarrow import fs

    # The client would give up on a server that takes 1 s to accept, or 3 s to answer.
    patience = {"retry_strategy": fs.AwsStandardS3RetryStrategy(attempts), "connect_timeout": 5, "request_timeout": 30}
    if not server:
        return fs.S3FileSystem(region=region or None, **patience)
    # pyarrow 10 ignores AWS_ENDPOINT_URL and would go to AWS.
    address = urlsplit(server if "://" in server else f"https://{server}")
    return fs.S3FileSystem(
        endpoint_override=address.netloc, scheme=address.scheme, region=region or "us-east-1", **patience
    )


class S3Path:
    def __init__(self, bucket: str, key: str) -> None:
        server, region = endpoint(), os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
        self._store = _client(server, region if server else _region_of(bucket, region), _attempts())
        self._path = f"{bucket}/{key}".rstrip("/")

    def stamp(self) -> tuple[int, int] | None:
        info = self._store.get_file_info(self._path)
        return (info.size, info.mtime_ns) if info.is_file else None

    def is_folder(self) -> bool:
        return self._store.get_file_info(self._path).type.name == "Directory"

    def _entries(self, recursive: bool) -> list["FileInfo"]:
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
                shutil.copyfileobj(content, stream, _WRITE_BYTES)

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
