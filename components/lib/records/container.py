"""Reading the records of a TFRecord file, with every checksum checked and without TensorFlow.

A file is a sequence of records, each `length, checksum of the length, content, checksum of the content`. The whole
file may be compressed with gzip or zlib, which is detected from its first bytes.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Literal, NamedTuple, TypeVar

import google_crc32c
import numpy as np

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.limits import STREAM_ALLOWANCE, check_expansion
from shapeline.components.lib.core.storage import Location

Compression = Literal["none", "gzip", "zlib"]
Crc = TypeVar("Crc", int, np.ndarray)

MAX_RECORD_BYTES = 512 << 20
_CHUNK_BYTES = 4 << 20
_HEADER = struct.Struct("<QI")
_CRC_BYTES = 4
_BAD_LENGTH = "its length does not match its checksum"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


class Span(NamedTuple):
    """A range of bytes in an uncompressed file, which starts and stops between records."""

    first_record: int = 1
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True)
class RecordBlock:
    """Consecutive records of a file: record `i` is `data[starts[i]:ends[i]]`."""

    file: Location
    first_record: int
    """Counted from 1."""
    first_offset: int
    """Where `data` begins in the file, after decompression."""
    data: bytes
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def halves(self) -> tuple["RecordBlock", "RecordBlock"]:
        cut = len(self) // 2
        second = replace(self, first_record=self.first_record + cut, starts=self.starts[cut:], ends=self.ends[cut:])
        return replace(self, starts=self.starts[:cut], ends=self.ends[:cut]), second

    def place(self, index: int) -> str:
        offset = self.first_offset + int(self.starts[index]) - _HEADER.size
        return f"{self.file}, record {self.first_record + index:,}, offset {offset:,}"


def masked_crc(crc: Crc) -> Crc:
    """Turn a CRC-32C, or an int64 array of them, into the checksum that a TFRecord file holds."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _starts_with_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == masked_crc(google_crc32c.value(head[:8]))


def _compression(head: bytes) -> Compression:
    # A plain file's first length can look like either magic number, so its checksum is tried first.
    if len(head) < 2 or _starts_with_header(head):
        return "none"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0 and head[4:8] != bytes(4)
    return "zlib" if is_zlib else "none"


def is_tfrecord(file: Location) -> bool:
    """Tell by its content whether a file holds TFRecords, compressed or not."""
    with file.open_read() as stream:
        head = stream.read(1 << 14)
    compression = _compression(head)
    if compression == "none":
        return _starts_with_header(head)
    try:
        return _starts_with_header(zlib.decompressobj(_WINDOW_BITS[compression]).decompress(head, _HEADER.size))
    except zlib.error:
        return False


def _chunks(stream: IO[bytes], compression: Compression, stop: int | None) -> Iterator[tuple[bytes, int]]:
    """Yield a file's content in chunks of bounded size, each with how much of the file has been used so far.

    Raises EOFError if a compressed stream stops short.
    """
    if compression == "none":
        while chunk := stream.read(_CHUNK_BYTES if stop is None else min(_CHUNK_BYTES, stop - stream.tell())):
            yield chunk, stream.tell()
        return
    # Gzip files that were concatenated are one valid gzip file.
    pending = stream.read(_CHUNK_BYTES)
    while pending:
        inflater = zlib.decompressobj(_WINDOW_BITS[compression])
        while not inflater.eof:
            pending = pending or stream.read(_CHUNK_BYTES)
            chunk = inflater.decompress(pending, _CHUNK_BYTES)
            if not chunk and not pending and not inflater.eof:
                raise EOFError
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield chunk, stream.tell() - len(pending)
        pending = pending or stream.read(_CHUNK_BYTES)


def _intact_records(data: bytes) -> tuple[np.ndarray, str]:
    """Return the offsets around the whole, intact records that `data` starts with, and any damage to the next one."""
    crc32c, unpack = google_crc32c.value, _HEADER.unpack_from
    checked_headers: set[tuple[int, int]] = set()
    bounds, crcs, position, damage = [0], [], 0, ""
    while position + _HEADER.size <= len(data):
        header = unpack(data, position)
        if header not in checked_headers:
            if not _starts_with_header(data[position : position + _HEADER.size]):
                damage = _BAD_LENGTH
                break
            checked_headers.add(header)
        end = position + _HEADER.size + header[0]
        if end + _CRC_BYTES > len(data):
            break
        crcs.append(crc32c(data[position + _HEADER.size : end]))
        position = end + _CRC_BYTES
        bounds.append(position)
    edges = np.array(bounds)
    stored = np.frombuffer(data, np.uint8)[edges[1:, None] + np.arange(-_CRC_BYTES, 0)].view("<u4").ravel()
    if (wrong := np.flatnonzero(stored != masked_crc(np.array(crcs, np.int64)))).size:
        return edges[: wrong[0] + 1], "its content does not match its checksum"
    return edges, damage


def read_blocks(file: Location, span: Span | None = None, trusted: bool = False) -> Iterator[RecordBlock]:
    """Read a file's records in blocks of a few megabytes. A `trusted` file may expand at any ratio."""
    record, start, stop = span or Span()
    # `pending` starts at `offset`, with the record numbered `record`, which needs `needed` bytes to be whole.
    pending, offset, needed, cause = bytearray(), start, _HEADER.size, ""

    def place() -> str:
        unpacked = "" if compression == "none" else f" after {compression} decompression"
        return f"record {record:,}, at offset {offset:,}{unpacked}"

    def corrupt(cause: str) -> DataError:
        hint = ", or this is not a TFRecord file" if cause == _BAD_LENGTH and record == 1 else ""
        fix = "bytes were changed after the file was written; fetch it or write it again"
        return DataError(f"{file} is corrupt.", found=f"{place()}: {cause}{hint}", fix=fix)

    with file.open_read() as stream:
        compression = _compression(stream.read(_HEADER.size))
        stream.seek(start)
        try:
            for chunk, used in _chunks(stream, compression, stop):
                pending += chunk
                if not trusted:
                    check_expansion(file, used, offset - start + len(pending), STREAM_ALLOWANCE)
                if len(pending) < needed:
                    continue
                edges, damage = _intact_records(data := bytes(pending))
                block = RecordBlock(file, record, offset, data, edges[:-1] + _HEADER.size, edges[1:] - _CRC_BYTES)
                record, offset, needed = record + len(block), offset + int(edges[-1]), _HEADER.size
                del pending[: edges[-1]]
                if damage:
                    raise corrupt(damage)
                if len(pending) >= _HEADER.size:
                    if (length := _HEADER.unpack_from(pending)[0]) > MAX_RECORD_BYTES:
                        raise DataError(
                            f"{file} has a record that is too large.",
                            expected=f"at most {MAX_RECORD_BYTES:,} bytes in a record",
                            found=f"{length:,} bytes in {place()}",
                            fix="store a large value as several records",
                        )
                    needed += length + _CRC_BYTES
                if block:
                    yield block
        except zlib.error as error:
            raise corrupt(f"decompression fails here or further on ({error})") from error
        except EOFError:
            cause = "the compressed stream stops here, without its end"
    if len(pending) >= _HEADER.size:
        cause = f"the file ends after {len(pending):,} of its {needed:,} bytes"
    elif pending:
        cause = f"the file ends {len(pending)} bytes into its header"
    if cause:
        fix = "a copy or its writer stopped early; fetch the file or write it again"
        raise DataError(f"{file} is truncated.", found=f"{place()}: {cause}", fix=fix)


def cut_into_spans(file: Location, span_bytes: int) -> list[Span]:
    """Cut a plain file between records. Nothing marks where a record begins, so this reads the file once."""
    spans = [Span()]
    with file.open_read() as stream:
        if file.size() < 2 * span_bytes or _compression(stream.read(_HEADER.size)) != "none":
            return spans
    for block in read_blocks(file):
        if block.first_offset - spans[-1].start >= span_bytes:
            spans[-1:] = [spans[-1]._replace(stop=block.first_offset), Span(block.first_record, block.first_offset)]
    return spans
