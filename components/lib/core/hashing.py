"""Hashes: cache keys and seeds from plain values, and checksums of a folder's files."""

import hashlib
from collections.abc import Iterable
from typing import Self

from .storage import Location
from .versioned_json import Stored


def digest(*parts: object) -> str:
    """Hash values by their `repr`. Every model's seed derives from this, so a change alters users' results."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def derive_seed(*parts: object) -> int:
    """Turn any values into a 31-bit seed, which every library accepts."""
    return int(digest(*parts), 16) % (1 << 31)


class Checksums(Stored):
    """What tells a later run whether a folder's files are still as they were written."""

    file_name = "seal.json"

    files: dict[str, str] = {}
    """By path in the folder: the checksum, or the size and the modification time."""
    by_stamp: bool = False
    """Whether it holds sizes and times. They cost no download, but do not survive a copy of the folder."""

    @classmethod
    def of(cls, folder: Location, files: Iterable[Location] | None = None, by_stamp: bool = False) -> Self:
        """Checksum these files of a folder, or all of them."""
        checksums = cls(by_stamp=by_stamp)
        for file in folder.files() if files is None else files:
            if file != folder / cls.file_name:
                checksums.add(folder, file)
        return checksums

    def add(self, folder: Location, file: Location) -> None:
        self.files[file.relative_to(folder)] = self._checksum(file)

    def _checksum(self, file: Location) -> str:
        return str(file.stamp()) if self.by_stamp else file.xxh128()

    def first_damaged(self, folder: Location) -> Location | None:
        """Find a file that is gone or has changed. Files that were added since do not count."""
        for path, checksum in self.files.items():
            if not (file := folder / path).is_file() or self._checksum(file) != checksum:
                return file
        return None


def find_damage(folder: Location) -> Location | None:
    """Find a damaged file in a folder that holds its own checksums. Without them, nothing is found."""
    if not Checksums.is_in(folder):
        return None
    checksums = Checksums.read_or_none(folder)
    return checksums.first_damaged(folder) if checksums else folder / Checksums.file_name
