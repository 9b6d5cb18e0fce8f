"""Loading a spec from its YAML file."""

import glob
import os
from collections.abc import Iterable, Mapping
from typing import Any

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.step_api.settings_errors import ModelT, SchemaNode, validated

from .model import Spec
from .yaml_values import SpecValues

_MAX_SPEC_BYTES = 16 << 20


def _exists(location: Location) -> bool:
    return location.exists() or bool(glob.glob(location.uri, recursive=True))


def load_spec(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Spec:
    """Read and check a spec, and make its paths absolute. Each override is `key.subkey=VALUE`, as for `--set`."""
    file = Location(path)
    if not file.is_file():
        raise SpecError(f"There is no spec at {path}.", fix="check the path; `shapeline init DATA` writes a spec")
    if file.size() > _MAX_SPEC_BYTES:
        raise SpecError(f"{path} is too large to be a spec.", fix="if it is data, `shapeline init` writes its spec")
    written = SpecValues(file.read_bytes(), os.fspath(path), SchemaNode.of(Spec))
    overridden = [written.override(assignment) for assignment in overrides]

    def locate(key: tuple[str, ...], given: str) -> str:
        given = os.path.expanduser(given)
        if "://" in given or os.path.isabs(given):
            return Location(given).uri
        beside_spec = file.parent / given
        typed_in_shell = any(key[: len(each)] == each for each in overridden)
        # A shell completes paths from the working folder, so one in --set may mean that folder.
        if typed_in_shell and not _exists(beside_spec) and _exists(Location(given)):
            return Location(given).uri
        return beside_spec.uri

    spec = validated(Spec, written.values, written.place_of).loaded_from(file)
    return spec.with_encoders_in(file.parent).relocated(locate)


class _Reading(Settings):
    data: DataOptions


def reading_options(overrides: Iterable[str], base: Mapping[str, Any] | None = None) -> DataOptions:
    """Apply `data.KEY=VALUE` overrides, for the commands that read data without a spec."""
    return set_by_flags(_Reading, overrides, {"data": dict(base or {})}).data


def set_by_flags(sections: type[ModelT], overrides: Iterable[str], base: Mapping[str, Any]) -> ModelT:
    """Give the sections of a spec that a command takes from `--set` alone."""
    written = SpecValues(b"{}", "--set", SchemaNode.of(sections))
    written.values.update(base)
    for assignment in overrides:
        written.override(assignment)
    return validated(sections, written.values, written.place_of)
