"""Google Cloud Storage, through Google's client. Arrow's leaves subfolders out of listings, and cannot delete them."""

import errno
import functools
import os
import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from shapeline.components.lib.core.process import import_quietly

WHAT_TO_CHECK = "the bucket's name and Google's application default credentials"
RETRY_SECONDS = 60.0
_CHUNK_BYTES = 16 << 20
_DELETES_AT_ONCE = 8
_CLIENT_PACKAGES = ("google.api_core", "google.auth", "google.cloud.storage", "google.resumable_media")


def _leave_global_random_alone() -> None:
    """Give the client's modules a generator of their own, for their backoff and their multipart boundaries.

    Keras draws initial weights from Python's global one, so a request in another thread would change a seeded model.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(_CLIENT_PACKAGES) and vars(module).get("random") is random:
            vars(module)["random"] = random.SystemRandom()


@functools.cache
def _client(emulator: str) -> Any:
    storage, options = import_quietly("google.cloud.storage"), {}
    if emulator:
        options["credentials"] = import_quietly("google.auth.credentials").AnonymousCredentials()
        options["client_options"] = {"api_endpoint": emulator if "://" in emulator else f"http://{emulator}"}
    # Objects belong to no project, and the client would otherwise insist on one.
    client = storage.Client(project=None, **options)
    _leave_global_random_alone()
    return client


def _stamp_of(blob: Any) -> tuple[int, int]:
    return blob.size, round(blob.updated.timestamp() * 1e6) * 1000


class GcsPath:
    def __init__(self, bucket: str, key: str) -> None:
        self._bucket = _client(os.environ.get("STORAGE_EMULATOR_HOST", "")).bucket(bucket)
        self._key, self._prefix = key, f"{key}/" if key else ""
        self._retry = import_quietly("google.cloud.storage.retry").DEFAULT_RETRY.with_deadline(RETRY_SECONDS)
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
        blob = self._bucket.blob(self._key, chunk_size=_CHUNK_BYTES)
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
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(self._delete, self._keys()))

    def _delete(self, key: str) -> None:
        # A retry finds nothing if only the answer was lost.
        with suppress(self._not_found):
            self._bucket.delete_blob(key, retry=self._retry)
