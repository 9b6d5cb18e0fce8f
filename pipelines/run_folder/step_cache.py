"""The results of steps, kept in the run's folder under a hash of what went into them."""

import uuid
from collections.abc import Collection, Iterable
from typing import Self

from shapeline.components.lib.artifacts.lineage import SourceHashes
from shapeline.components.lib.artifacts.query_result import QueryResult
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.hashing import Checksums, digest, find_damage
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.components.lib.core.versioned_json import Stored

from .record import StepRecord


class CachedResult(Stored):
    """A finished step's entry in the cache. It is reused only if it has checksums, and they still match."""

    file_name = "receipt.json"

    record: StepRecord
    digests: dict[str, str]
    """Of each output, so that a step that ran again to the same result does not make later steps run again."""

    @classmethod
    def save(cls, entry: Location, record: StepRecord, outputs: Iterable[str], reusable: bool) -> Self:
        # Object storage guards its own bytes, and reading them back could cost more than the steps that it saves.
        checksums = Checksums.of(entry, by_stamp=entry.is_remote)
        result = cls(record=record, digests={output: _output_digest(entry, output, checksums) for output in outputs})
        if reusable:
            result.write(entry)
            checksums.add(entry, entry / cls.file_name)
            checksums.write(entry)
        return result

    @classmethod
    def load(cls, entry: Location) -> Self | None:
        """Read an entry, unless its step did not finish or its files are damaged."""
        if not Checksums.is_in(entry):
            return None
        if damaged := find_damage(entry):
            progress.say(f"{display_path(damaged)} is damaged or gone, so that result is not reused.")
            return None
        return cls.read(entry)


def _output_digest(entry: Location, output: str, checksums: Checksums) -> str:
    if f"{output}/{QueryResult.file_name}" in checksums.files:
        # It holds the hash of the rows, which lets later steps be reused in object storage too.
        return (entry / output / QueryResult.file_name).sha256()
    if checksums.by_stamp:
        return uuid.uuid4().hex
    # Only push reads the hashes of the data's files, and it always runs.
    paths = [path for path in checksums.files if path != f"table/{SourceHashes.file_name}"]
    return digest([(path, checksums.files[path]) for path in paths if path.partition("/")[0] == output])


class StepCache:
    """Folders named `<task>/<key>`."""

    def __init__(self, root: Location) -> None:
        self._root = root

    def entry(self, task: str, key: str) -> Location:
        return self._root / task / key[:20]

    def name_of(self, entry: Location) -> str:
        return entry.relative_to(self._root)

    def prune(self, keep: Collection[str], task: str = "") -> None:
        """Delete the entries, of one task or of all, whose names are not in `keep`."""
        files = (self._root / task).files()
        for name in {"/".join(self.name_of(file).split("/")[:2]) for file in files}.difference(keep):
            (self._root / name).remove()
