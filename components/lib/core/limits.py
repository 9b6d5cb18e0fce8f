"""Size limits on data, and their errors."""

import math

from .contract import Shape, format_shape
from .errors import DataError, SpecError

MAX_CELL_BYTES = 64 << 20
MAX_COLUMNS = 50_000
MAX_NESTING = 16
MAX_TENSOR_VALUES = 1 << 26
MAX_IMAGE_PIXELS = 1 << 27
MAX_IMAGE_BYTES = 256 << 20
MAX_SHEET_CELLS = 50_000_000
MAX_EXPANSION = 400
STREAM_ALLOWANCE = 128 << 20
ARCHIVE_ALLOWANCE = 1 << 30
"""A compressed stream, or an archive, may expand to its allowance at any ratio, and beyond it by MAX_EXPANSION."""


def row_too_large(place: str) -> DataError:
    return DataError(
        f"A row is too large, at {place}.",
        expected=f"at most {MAX_CELL_BYTES >> 20} MiB in a cell, or in one row of a text file",
        fix="look there for a quote that is never closed, or shorten the cell",
    )


def too_deep(what: str) -> DataError:
    return DataError(
        f"{what} is nested too deeply.",
        expected=f"at most {MAX_NESTING} levels of lists or objects",
        fix="flatten it, or leave it out of the file",
    )


def check_columns(count: int, where: object) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{where} has too many columns.",
            expected=f"at most {MAX_COLUMNS:,}",
            found=f"{count:,}",
            fix="keep the values of a wide vector in one column, as a list",
        )


def check_shape(name: str, shape: Shape, error: type[DataError | SpecError] = DataError) -> None:
    if len(shape) > MAX_NESTING or math.prod(size or 1 for size in shape) > MAX_TENSOR_VALUES:
        raise error(
            f"The shape of feature {name!r} is too large.",
            expected=f"at most {MAX_TENSOR_VALUES:,} values in a row, in at most {MAX_NESTING} dimensions",
            found=format_shape(shape),
            fix="check the shape: it is that of one row's value, without the number of rows",
        )


def check_expansion(where: object, packed: int, unpacked: int, allowance: int) -> None:
    if unpacked > max(allowance, packed * MAX_EXPANSION):
        raise DataError(
            f"{where} expands too much to be ordinary data.",
            expected=f"at most {allowance >> 20:,} MiB, or {MAX_EXPANSION} times its compressed size",
            found=f"{unpacked:,} bytes from {packed:,}",
            fix="if you trust the file, store it without compression",
        )
