"""Cache keys: hashes of everything that can change a step's result. No time stamp goes into them."""

import functools
import json
import os
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

from shapeline import components
from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.artifacts.run_parts import run_part_folder
from shapeline.components.lib.artifacts.versions import (
    Version,
    is_version,
    private_folder,
    pushed_versions,
    usable_versions,
)
from shapeline.components.lib.compat.folders import files_beside_model
from shapeline.components.lib.core import plugins
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location, map_files, shown_name
from shapeline.components.lib.core.user_code import code_digest
from shapeline.components.lib.pretrained.files import content_digest
from shapeline.components.lib.sources.paths import resolve, root_of
from shapeline.components.lib.sources.registry import delta_snapshot, digest_files, pinned
from shapeline.components.lib.step_api.signature import Step
from shapeline.pipelines.spec.images import images_digest, named_images
from shapeline.pipelines.spec.model import Spec, with_text_replaced
from shapeline.pipelines.spec.sections import SOURCES

from .record import installed_versions


def source_files(spec: Spec, name: str) -> list[Location]:
    """List the files that the steps read of one of the pipeline's parameters."""
    declared, source = SOURCES[name], spec.sources()[name]
    try:
        if declared.run_part and (files := _files_of_versions(Location(source))):
            return files
        if declared.run_part and (part := run_part_folder(Location(source), declared.run_part)):
            return part.files() + (files_beside_model(part) if name == "predict_model" else [])
        if spec.names_own_pushes(name):
            return []
        return resolve(source)
    except SpecError as error:
        raise SpecError(f"{declared.key}: {error}") from error


def _files_of_versions(path: Location) -> list[Location]:
    """List what steps read of a version, or of a folder that was pushed to. For any other folder, list nothing."""
    if is_version(path):
        return [*path.files(), *private_folder(path).files()]
    pushed = list(pushed_versions(path))
    # The two differ only if the newest is damaged.
    read = dict.fromkeys([*pushed[:1], *usable_versions(path, limit=1)])
    files = [file for version in read for file in (*version.files(), *private_folder(version).files())]
    # A model is also compared with earlier versions, so it matters which of them are there.
    return files + [file for version in pushed if version not in read for file in (version / Version.file_name).files()]


class _Stamp(NamedTuple):
    written: tuple[int, int] | None
    """The file's size and time of writing, if it is there."""
    ctime: int = 0
    """No writer can set it back. It also moves with permissions and links, so it only calls for a new hash."""

    @classmethod
    def of(cls, file: Location) -> Self:
        try:
            return cls(file.stamp(), 0 if file.is_remote else os.stat(file.uri).st_ctime_ns)
        except (OSError, ValueError):
            return cls(None)


class _Source:
    """What one of the pipeline's parameters names, and the latest hash of its content."""

    def __init__(self, spec: Spec, name: str) -> None:
        self._spec, self._name, self.location = spec, name, spec.sources()[name]
        self._table = delta_snapshot(self.location)
        self._stamps: dict[Location, _Stamp] = {}
        self._images: list[Location] = []
        self.digest = ""
        self.refresh()

    def _state(self) -> object:
        return self.digest, [stamp.written for stamp in self._stamps.values()]

    def _stamps_of(self, files: list[Location]) -> dict[Location, _Stamp]:
        # One request lists a thousand objects.
        root = root_of(self.location)
        listed = root.listed_stamps() if files and root.is_remote and not root.is_file() else {}
        others = [file for file in files if file not in listed]
        stamps = dict(zip(others, map_files(_Stamp.of, others), strict=True))
        return {file: _Stamp(listed[file]) if file in listed else stamps[file] for file in files}

    def refresh(self) -> bool:
        """Hash the data again if it may have changed, and say whether it has been written to."""
        # A version of a Delta table never changes.
        files = [] if self._table else source_files(self._spec, self._name)
        stamps = self._stamps_of([*files, *self._images])
        if self.digest and stamps == self._stamps:
            return False
        before = self._state()
        self._images = [file for _, file in named_images(self._spec, self._name)]
        self._stamps = self._stamps_of(self._images) | {file: stamps[file] for file in files}
        # A table keeps its files' names for messages, which must not name a file that has been renamed.
        names = map(shown_name, (root_of(self.location), *files)) if self._name in self._spec.tables() else ()
        content = self._table.sha256 if self._table else digest_files(files)
        self.digest = digest(content, images_digest(self._spec, self._name), list(names))
        return before != self._state()

    def has_changed(self) -> bool:
        try:
            return self.refresh()
        except (SpecError, FileNotFoundError):
            return True


@functools.cache
def _folder_digest(folder: str) -> str:
    files = Location(Path(components.__file__).parent / folder).files()
    return digest([file.sha256() for file in files if "__pycache__" not in file.uri])


def _plugin_digest(entry: EntryPoint) -> str:
    """Hash a plug-in's version, and its package's Python files, which an editable install changes under one version."""
    # Finding a top-level package does not import it.
    found = find_spec(entry.module.partition(".")[0])
    paths = (found.submodule_search_locations or [found.origin or ""]) if found else []
    roots = [Location(path) for path in paths if path]
    files = [
        (file.relative_to(root), file.sha256()) for root in roots for file in root.files() if file.name.endswith(".py")
    ]
    return digest(entry.group, entry.name, entry.value, entry.dist and entry.dist.version, files)


@functools.cache
def _plugins_digest() -> str:
    groups = (plugins.FAMILIES, plugins.FORMATS)
    return digest([_plugin_digest(entry) for group in groups for entry in plugins.installed_plugins(group).values()])


def program_digest(step: Step) -> str:
    """Hash the libraries' versions, the plug-ins, and the code of ours that a step can import: its folder and `lib`."""
    own_code = _folder_digest("lib"), _folder_digest(STEPS[step.name].folder)
    return digest(installed_versions(), _plugins_digest(), own_code)


class Fingerprints:
    """The content of a spec's data and of its user's code. It raises if a file is missing."""

    def __init__(self, spec: Spec) -> None:
        self._pinned = {location: pinned(location) for location in spec.tables().values()}
        spec = spec.relocated(lambda _, path: self._pinned.get(path, path))
        self._references = spec.user_code()
        self._code_digests()
        # The schema says where the weights are, so here the place counts as well as the content.
        self._encoders = {at: digest(at, content_digest(Location(at))) for at in spec.encoder_folders().values()}
        self._sources = {name: _Source(spec, name) for name, source in spec.sources().items() if source}
        self._own_pushes = [name for name in self._sources if spec.names_own_pushes(name)]

    def pinned(self, parameters: dict[str, str]) -> dict[str, str]:
        """Have a task read the versions of the Delta tables that were hashed, whatever is committed during the run."""
        return with_text_replaced(parameters, self._pinned)

    def _code_digests(self) -> dict[str, str]:
        # Hashed anew for each task, because people edit their models while an earlier step is still running.
        return {reference: code_digest(reference) for reference in self._references}

    def _sources_in(self, step: Step) -> dict[str, _Source]:
        names = sorted(port.channel for port in step.ports if port.source)
        # push changes its own champion.
        changed_by_step = self._own_pushes if "push_to" in names else ()
        return {name: self._sources[name] for name in names if name in self._sources and name not in changed_by_step}

    def _digest(self, step: Step, parameters: dict[str, str]) -> str:
        # Written out in full, so that spelling out a default changes nothing.
        settings = step.settings_type.model_validate(json.loads(parameters["settings"])).model_dump(mode="json")
        sources = [(name, source.digest) for name, source in self._sources_in(step).items()]
        return digest(with_text_replaced(settings, self._code_digests() | self._encoders), sources)

    def of_parameters(self, step: Step, parameters: dict[str, str]) -> str:
        """Hash a task's settings, code and sources as they are now."""
        for source in self._sources_in(step).values():
            source.refresh()
        return self._digest(step, parameters)

    def changed_since(self, hashed: str, step: Step, parameters: dict[str, str]) -> list[str]:
        """List the task's sources, or else its code, that were written to since `of_parameters` gave `hashed`."""
        if changed := [source.location for source in self._sources_in(step).values() if source.has_changed()]:
            return changed
        try:
            return [] if self._digest(step, parameters) == hashed else self._references
        except SpecError:
            return self._references
