"""A text file as UTF-8, whatever its encoding and compression."""

import codecs
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from charset_normalizer import from_bytes

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import shorten
from shapeline.components.lib.sources.batch import BadRow

from . import streams

_ENCODINGS = ["utf_8", "cp1252", "latin_1", "utf_16", "utf_32"]


@dataclass(frozen=True)
class TextFile:
    file: Location
    encoding: str
    is_seekable: bool
    notes: tuple[str, ...]

    @classmethod
    def open(cls, file: Location, declared: str | None) -> Self:
        encoding = codecs.lookup(declared or _detect_encoding(file)).name.removesuffix("-sig")
        note = f"the text was read as {encoding}; set data.encoding if that is wrong."
        is_seekable = encoding == "utf-8" and streams.compression_of(file) is None
        return cls(file, encoding, is_seekable, () if declared or encoding.startswith("utf") else (note,))

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        """Give the text as UTF-8. A file in UTF-8 is not checked here, so that a bad line is only a bad row."""
        if self.is_seekable:
            yield from streams.chunks(self.file, start)
            return
        for chunk in streams.chunks(self.file) if self.encoding == "utf-8" else map(str.encode, self.decoded()):
            if start < len(chunk):
                yield chunk[start:]
            start = max(0, start - len(chunk))

    def head(self) -> bytes:
        return next(self.chunks(), b"")

    def decoded(self) -> Iterator[str]:
        """Give the whole text, in chunks. A byte that the encoding lacks is a DataError."""
        line = 1
        try:
            for text in codecs.iterdecode(streams.chunks(self.file), self.encoding):
                if self.notes:
                    self._check_one_encoding(text, line)
                line += text.count("\n")
                yield text
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(self.encoding, "ignore").count("\n")
            raise self.undecodable_file(line) from error

    def _check_one_encoding(self, text: str, first_line: int) -> None:
        """One stray byte makes a UTF-8 file pass for Windows-1252, which would garble every accent in it."""
        for number, line in enumerate(text.split("\n"), first_line):
            if not line.isascii() and is_utf8(line.encode(self.encoding)):
                raise DataError(
                    f"{self.file} mixes two encodings.",
                    found=f"UTF-8 at line {number:,}, and {self.encoding} elsewhere",
                    fix="save it in one encoding, or set data.encoding: utf-8 to list the lines that are not",
                )

    def undecodable_file(self, line: int) -> DataError:
        return DataError(
            f"{self.file} is not {self.encoding} text.",
            found=f"other bytes at line {line:,}",
            fix="set data.encoding to its encoding, or correct that line",
        )

    def undecodable_row(self, line: int, content: bytes, column: str) -> BadRow:
        text = content.decode(errors="backslashreplace").rstrip("\r\n")
        return BadRow(
            row=line,
            reason="wrong_encoding",
            problem=f"is not {self.encoding} text",
            expected="one encoding in the whole file",
            found=f"'{shorten(text)}'",
            fix="correct the row, or set data.encoding if the file is in another encoding",
            values={column: text},
        )


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _detect_encoding(file: Location) -> str:
    head = next((chunk for chunk in streams.chunks(file) if not chunk.isascii()), b"")
    if len(head) == streams.CHUNK_BYTES:
        # The sample must end on a whole character, or it would not decode.
        head = head[: next((end for end in range(len(head), 0, -4) if head[end - 2 : end].isascii()), 0)]
    # These arguments turn off the library's scoring of prose, which misjudges a table of codes and symbols.
    match = from_bytes(
        head, cp_isolation=_ENCODINGS, threshold=math.inf, steps=1, chunk_size=1, preemptive_behaviour=False
    ).best()
    assert match, "Latin-1 decodes any bytes"
    return match.encoding
