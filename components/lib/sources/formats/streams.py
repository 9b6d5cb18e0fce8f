"""The bytes of a file, whatever its compression."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location, raise_if_disk_failed

CHUNK_BYTES = 1 << 20
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
"""What the libraries raise for a file that is cut short or corrupt."""

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh.1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
}


@contextmanager
def reporting_damage(file: Location, form: str, *others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise SpecError(f"{file} cannot be opened.", found=str(error), fix="check its permissions") from error
    except FileNotFoundError as error:
        raise SpecError(f"{file} is not there.", fix="run it again once nothing is moving or deleting it") from error
    except (*_DAMAGE, *others) as error:
        raise_if_disk_failed(error, file.uri)
        raise DataError(
            f"{file} is damaged, or is not {form}.",
            found=(str(error) or type(error).__name__).splitlines()[0][:200],
            fix="copy or export it again; it may have been cut short",
        ) from error


def members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [item for item in archive.infolist() if not item.is_dir() and not item.filename.startswith("__MACOSX/")]


def compression_of(file: Location) -> str | None:
    """Name a file's compression from its first bytes; None for a plain file."""
    with reporting_damage(file, "a file"), file.open_read() as stream:
        head = stream.read(10)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def chunks(file: Location, start: int = 0) -> Iterator[bytes]:
    """Read a file, decompressed, up to the limit on expansion. Only an uncompressed one can `start` past 0."""
    compression = compression_of(file)
    with reporting_damage(file, f"a {compression or 'text'} file", RuntimeError), file.open_read() as raw:
        raw.seek(start)
        stream, unpacked = _decompressed(file, raw, compression), 0
        while chunk := stream.read(CHUNK_BYTES):
            unpacked += len(chunk)
            limits.check_expansion(file, raw.tell(), unpacked, limits.STREAM_ALLOWANCE)
            yield chunk


def _decompressed(file: Location, raw: IO[bytes], compression: str | None) -> IO[bytes] | io.BufferedIOBase:
    match compression:
        case "gzip":
            return gzip.open(raw)
        case "bzip2":
            return bz2.open(raw)
        case "xz":
            return lzma.open(raw)
        case "zstd":
            return pa.CompressedInputStream(raw, "zstd")
        case "zip":
            archive = zipfile.ZipFile(raw)
            if (count := len(members(archive))) != 1:
                raise DataError(
                    f"{file} is an archive of {count:,} files.", fix="unpack it, and name the files or folder"
                )
            return archive.open(members(archive)[0])
    return raw
