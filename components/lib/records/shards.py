"""A folder of TFRecord shards: writing it, and verifying it. It is complete only once its manifest is there."""

import functools
import math
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import google_crc32c
import numpy as np
import xxhash

from shapeline.components.lib.artifacts.manifest import UNFINISHED_MARKER, Compression, Manifest, Shard
from shapeline.components.lib.artifacts.table import TRANSFORM_FOLDER
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import DataError, SpecError, StorageError
from shapeline.components.lib.core.storage import Location

from .container import masked_crc, read_blocks

_GZIP_LEVEL = 4
_RECORD_BYTES, _ENTRY_BYTES = 18, 6
"""About what the file adds to each record, and what protobuf adds to each key and its value."""
_OWN_NAMES = rf"({'|'.join(SPLITS)})-\d+-of-\d+\.tfrecord(\.gz)?|{re.escape(Manifest.file_name)}|{UNFINISHED_MARKER}"
_OWN_FILE = re.compile(rf"{_OWN_NAMES}|\.({_OWN_NAMES})\.\w+\.partial|(\.(beam|staged)-\w{{8}}|{TRANSFORM_FOLDER})/.*")


def plan_shards(manifest: Manifest, split: str, rows: int, data_bytes: int, megabytes: float) -> dict[str, range]:
    """Divide a split's rows evenly among as few shards as hold them. Returns each shard's name and rows."""
    key_bytes = sum(len(name.encode()) + _ENTRY_BYTES for name in manifest.encodings)
    count = min(rows, math.ceil((data_bytes + rows * (_RECORD_BYTES + key_bytes)) / (megabytes * 1e6)))
    suffix = ".tfrecord.gz" if manifest.compression == "gzip" else ".tfrecord"
    return {
        f"{split}-{index:05}-of-{count:05}{suffix}": range(rows * index // count, rows * (index + 1) // count)
        for index in range(count)
    }


def frame(records: Sequence[bytes]) -> bytes:
    """Put each record between its length and its checksum, as a TFRecord file holds it."""
    crcs = np.fromiter(map(google_crc32c.value, records), np.int64, len(records))
    pieces = [b""] * (3 * len(records))
    pieces[0::3] = map(_header, map(len, records))
    pieces[1::3] = records
    pieces[2::3] = masked_crc(crcs).astype("<u4").view("V4").tolist()
    return b"".join(pieces)


@functools.lru_cache(maxsize=1 << 14)
def _header(length: int) -> bytes:
    packed = length.to_bytes(8, "little")
    return packed + masked_crc(google_crc32c.value(packed)).to_bytes(4, "little")


def write_shard(file: Location, batches: Iterable[Sequence[bytes]], compression: Compression) -> Shard:
    """Write batches of serialized Examples as one TFRecord file. The same records always give the same bytes."""
    rows, size, digest = 0, 0, xxhash.xxh3_128()

    def chunks() -> Iterator[bytes]:
        nonlocal rows
        for records in batches:
            rows += len(records)
            yield frame(records)

    with _storage_errors_explained(file), file.open_write() as stream:
        for chunk in _gzipped(chunks()) if compression == "gzip" else chunks():
            stream.write(chunk)
            digest.update(chunk)
            size += len(chunk)
    return Shard(path=file.name, rows=rows, bytes=size, xxh128=digest.hexdigest())


def _gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Unlike the gzip module, zlib puts no name and no time in the header.
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=16 + zlib.MAX_WBITS)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


@contextmanager
def _storage_errors_explained(target: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpecError(
            f"Cannot write {target}.",
            found=error.strerror or str(error),
            fix="make room, or choose a folder that you can write to, and run again",
        ) from error


def _refuse_foreign_content(folder: Location) -> None:
    """Refuse to write over anything but an earlier set of our own records."""
    names = [file.relative_to(folder) or file.uri for file in folder.files()]
    # Shards that are named like ours, with neither a manifest nor the marker, may well be someone else's.
    is_ours = Manifest.file_name in names or UNFINISHED_MARKER in names
    if others := [name for name in names if not (_OWN_FILE.fullmatch(name) and (is_ours or name[0] == "."))]:
        raise SpecError(
            f"{folder} already holds something that is not Shapeline's records.",
            found=", ".join(others[:5]) + (", ..." if len(others) > 5 else ""),
            fix="give a new or empty folder",
        )
    if Manifest.file_name in names:
        Manifest.read(folder)


@contextmanager
def writing_records(folder: Location, manifest: Manifest, keep: Location | None = None) -> Iterator[None]:
    """Clear a folder for the shards that the block writes and adds to `manifest`, then write the manifest.

    `keep` is a subfolder that the clearing leaves alone.
    """
    _refuse_foreign_content(folder)
    marker = folder / UNFINISHED_MARKER
    with _storage_errors_explained(folder):
        marker.write_text("These records are still being written, or their writer was stopped.\n")
        _clear(folder, keep)
        try:
            yield
            manifest.write(folder)
        except BaseException:
            with suppress(OSError, StorageError):
                _clear(folder, keep)
            raise
        marker.remove()


@contextmanager
def replacing_records(target: Location, split: str | None = None) -> Iterator[Location]:
    """Yield a local folder to write records in. They replace the target's when the block ends without an error.

    With `split`, they replace only that split of the target's, and the other splits' shards are not touched.
    """
    _refuse_foreign_content(target)
    # Inside a local target, so that it may be a link, a mount point or the working directory.
    inside = target / f".staged-{uuid.uuid4().hex[:8]}"
    staged = Location(tempfile.mkdtemp(prefix="shapeline-")) if target.is_remote else inside
    with _storage_errors_explained(target):
        try:
            yield staged
            if split:
                _replace_split(split, staged, target)
            else:
                with writing_records(target, manifest := Manifest.read(staged), keep=staged):
                    _move_shards(manifest, staged, target)
        finally:
            staged.remove()


def _move_shards(manifest: Manifest, staged: Location, target: Location) -> None:
    for shard in manifest.shards:
        if target.is_remote:
            (staged / shard.path).copy_to(target / shard.path)
        else:
            os.replace((staged / shard.path).uri, (target / shard.path).uri)


def _replace_split(split: str, staged: Location, target: Location) -> None:
    new, old = Manifest.read(staged), Manifest.read(target)
    # The manifest drops the split first, so that the other splits stay readable wherever this is stopped.
    replaced = old.splits.pop(split, [])
    old.write(target)
    for shard in replaced:
        (target / shard.path).remove()
    _move_shards(new, staged, target)
    splits = old.splits | new.splits
    new.splits = {name: splits[name] for name in SPLITS if name in splits}
    new.write(target)


def _clear(folder: Location, keep: Location | None) -> None:
    (folder / Manifest.file_name).remove()
    for name in {file.relative_to(folder).partition("/")[0] for file in folder.files()}:
        if name != UNFINISHED_MARKER and folder / name != keep:
            (folder / name).remove()


def verify_shard(shard: Shard, file: Location, original: Location) -> None:
    """Check that `file`, which is the original or a copy of it, is the shard that a manifest lists."""
    if not file.is_file():
        expected, found = f"a file of {shard.rows:,} rows", "no such file"
    elif (size := file.size()) != shard.bytes:
        expected, found = f"{shard.bytes:,} bytes", f"{size:,} bytes"
    elif (digest := file.xxh128()) != shard.xxh128:
        expected, found = f"checksum {shard.xxh128}", f"checksum {digest}"
    else:
        return
    # If a record is damaged, reading it gives the more exact message: which one, where, and how.
    for _ in read_blocks(original) if original.is_file() else ():
        pass
    raise DataError(
        f"{original} does not match its manifest.",
        expected=expected,
        found=found,
        fix="copy the shard again, or write the records again",
    )


def own_manifest(folder: Location) -> Manifest | None:
    """Read a folder's manifest; None if it has none, or that of some other tool. Unfinished records are refused."""
    if Manifest.is_in(folder):
        content = (folder / Manifest.file_name).read_bytes()
        return Manifest.read(folder) if b'"format_version"' in content and b'"contract"' in content else None
    if (folder / UNFINISHED_MARKER).is_file():
        raise DataError(
            f"The records in {folder} are not complete.",
            found=f"{UNFINISHED_MARKER} and no {Manifest.file_name}: their writer was stopped, or is still running",
            fix="write them again",
        )
    return None
