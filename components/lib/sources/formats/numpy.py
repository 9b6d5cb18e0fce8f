"""NumPy's .npz and .npy: each array is a feature, and its first axis the rows. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np
from numpy.lib import format as npy

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.sources.arrays import add_numpy, nan_as_missing
from shapeline.components.lib.sources.batch import BATCH_BYTES, BATCH_ROWS, Batch

from .base import DataFile, FileFormat, FileReader
from .streams import members, reporting_damage


class _Array:
    """One stored array, read some rows at a time."""

    def __init__(self, name: str, stream: IO[bytes], size: int, where: object) -> None:
        self.name, self.stream = name, stream
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self.is_column_major, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise DataError(
                f"Array {name!r} of {where} holds pickled Python objects, which could run code and are never opened.",
                expected="an array of numbers, booleans, dates or strings",
                fix="save it with a plain dtype, such as array.astype(str); lists of varying length go in Parquet",
            )
        limits.check_shape(name, self.shape[1:])
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or math.prod(self.shape) * self.dtype.itemsize > size:
            raise ValueError(f"array {name!r} has the shape {self.shape}, but only {size:,} bytes")
        self.whole: np.ndarray | None = None

    def rows(self, start: int, count: int) -> np.ndarray:
        if not self.is_column_major:
            return self._read((count, *self.shape[1:]))
        if self.whole is None:
            self.whole = self._read(self.shape[::-1]).T
        return self.whole[start : start + count]

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self.dtype.itemsize
        if len(content := self.stream.read(size)) < size:
            raise EOFError(f"array {self.name!r} ends early")
        return np.ndarray(shape, self.dtype, content)


class NumpyReader(FileReader):
    def read(self, span: None) -> Iterator[Batch]:
        with reporting_damage(self.file, "a NumPy file", ValueError, RuntimeError), ExitStack() as stack:
            stored = self._arrays(stack)
            arrays = [array for array in stored if array.shape]
            notes = [f"skipped {array.name!r}, a single value with no rows." for array in stored if not array.shape]
            total = self._count_rows(arrays)
            step = max(1, min(BATCH_ROWS, BATCH_BYTES // max(1, sum(array.row_bytes for array in arrays))))
            for start in range(0, total, step):
                count = min(step, total - start)
                batch = Batch({}, np.arange(start + 1, start + count + 1), notes=notes)
                for array in arrays:
                    add_numpy(batch, array.name, array.rows(start, count))
                yield nan_as_missing(batch)

    def _arrays(self, stack: ExitStack) -> list[_Array]:
        file = stack.enter_context(self.file.open_read())
        is_single = file.read(6) == npy.MAGIC_PREFIX
        file.seek(0)
        if is_single:
            array = _Array("values", file, self.file.size(), self.file)
            # The file's name would give train.npy and test.npy different features.
            array.name = "" if array.dtype.names else array.name
            return [array]
        archive = stack.enter_context(zipfile.ZipFile(file))
        stored = members(archive)
        limits.check_columns(len(stored), self.file)
        unpacked = sum(member.file_size for member in stored)
        limits.check_expansion(self.file, self.file.size(), unpacked, limits.ARCHIVE_ALLOWANCE)
        return [
            _Array(m.filename.removesuffix(".npy"), stack.enter_context(archive.open(m)), m.file_size, self.file)
            for m in stored
        ]

    def _count_rows(self, arrays: list[_Array]) -> int:
        if len({array.shape[0] for array in arrays}) > 1:
            raise DataError(
                f"The arrays of {self.file} differ in their number of rows.",
                expected="the same length along every first axis",
                found=", ".join(f"{array.shape[0]:,} in {array.name!r}" for array in arrays[:20]),
                fix="save each split in a file of its own, with the same names, and leave other arrays out",
            )
        return arrays[0].shape[0] if any(array.row_bytes for array in arrays) else 0


def _matches(file: DataFile) -> bool:
    is_npz = bool(file.zip_names) and all(name.endswith(".npy") for name in file.zip_names)
    return is_npz or file.magic.startswith(npy.MAGIC_PREFIX)


FORMAT = FileFormat(
    "NumPy", ("npy", "npz"), _matches, lambda file: NumpyReader(file.partition(), file.location, file.options)
)
