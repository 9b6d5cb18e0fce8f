"""The results of steps, kept in the run's folder under a hash of what went into them."""

import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from shapeline.components.lib.artifacts.lineage import SourceHashes
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.digests import digest
from shapeline.components.lib.core.seal import Seal, find_damage
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

from .file_names import TABLE_INDEX, FileName, named_in_messages, rename_in_table
from .paths import display_path
from .record import StepRecord


class Receipt(Stored):
    """What a finished step left. It is reused only if its folder was sealed, and the seal holds."""

    file_name = "receipt.json"

    record: StepRecord
    digests: dict[str, str]
    """Of each output, so that a step that ran again to the same result does not make later steps run again."""
    table_files: list[FileName] = []
    """If the step made a table, the data's files as it knows them."""
    named_files: list[str] = []
    """The URIs of the data's files that its messages name."""

    @classmethod
    def issue(
        cls, entry: Location, record: StepRecord, outputs: Iterable[str], names: Sequence[FileName], reusable: bool
    ) -> Self:
        # Object storage guards its own bytes, and reading them back could cost more than the steps that it saves.
        seal = Seal.of(entry, by_stamp=entry.is_remote)
        receipt = cls(
            record=record,
            digests={output: _output_digest(output, seal) for output in outputs},
            table_files=list(names) if TABLE_INDEX in seal.files else [],
            named_files=named_in_messages(entry, names),
        )
        if reusable:
            receipt._write_sealed(entry, seal)
        return receipt

    @classmethod
    def of_reusable(cls, entry: Location, names: Sequence[FileName]) -> Self | None:
        """Read an entry's receipt, unless the step did not finish, or its files are damaged or out of date."""
        if not Seal.is_in(entry):
            return None
        if damaged := find_damage(entry):
            progress.say(f"{display_path(damaged)} is damaged or gone, so that result is not reused.")
            return None
        receipt = cls.read(entry)
        if not set(receipt.named_files) <= {name.uri for name in names}:
            return None
        if receipt.table_files and receipt.table_files != list(names):
            if not rename_in_table(entry, receipt.table_files, names):
                return None
            seal = Seal.read(entry)
            seal.add(entry, entry / TABLE_INDEX)
            receipt.table_files = list(names)
            receipt._write_sealed(entry, seal)
        return receipt

    def _write_sealed(self, entry: Location, seal: Seal) -> None:
        self.write(entry)
        seal.add(entry, entry / self.file_name)
        seal.write(entry)


def _output_digest(output: str, seal: Seal) -> str:
    if seal.by_stamp:
        return uuid.uuid4().hex
    # Only push reads the hashes of the data's files, and it always runs.
    files = {path: checksum for path, checksum in seal.files.items() if path != f"table/{SourceHashes.file_name}"}
    return digest([(path, checksum) for path, checksum in files.items() if path.partition("/")[0] == output])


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
