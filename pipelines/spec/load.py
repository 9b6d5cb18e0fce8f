"""Loading a spec from YAML and `--set`.

A value is read by what its key accepts, so a label named `no`, `1` or `2024-01-01` stays that text.
"""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from shapeline.components.lib.core.credentials import without_credentials
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.step_api.settings_errors import Key, ModelT, SchemaNode, dotted, validated

from .model import Spec

_MAX_SPEC_BYTES = 16 << 20

_MERGE_TAG = "tag:yaml.org,2002:merge"
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*")
_DECIMAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_KEY_PART = r'"[^"]+"|[^."=]+'
_OVERRIDE = re.compile(rf"((?:{_KEY_PART})(?:\.(?:{_KEY_PART}))*)=(.*)", re.DOTALL)
_MAX_NESTING = 20
_MAX_VALUES = 1_000_000
_YAML_FIX = "indent with spaces, and quote a value that starts with * or holds ': '"


def _exists(location: Location) -> bool:
    return location.exists() or bool(glob.glob(location.uri, recursive=True))


def load_spec(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Spec:
    """Read and check a spec, and make its paths absolute. Each override is `key.subkey=VALUE`, as for `--set`."""
    file = Location(path)
    if not file.is_file():
        raise SpecError(f"There is no spec at {path}.", fix="check the path; `shapeline init DATA` writes a spec")
    if file.size() > _MAX_SPEC_BYTES:
        raise SpecError(f"{path} is too large to be a spec.", fix="if it is data, `shapeline init` writes its spec")
    written = _SpecValues(file.read_bytes(), os.fspath(path), SchemaNode.of(Spec))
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
    written = _SpecValues(b"{}", "--set", SchemaNode.of(sections))
    written.values.update(base)
    for assignment in overrides:
        written.override(assignment)
    return validated(sections, written.values, written.place_of)


def _scalar(node: yaml.ScalarNode, accepted: SchemaNode) -> str | float | dict[str, object] | None:
    text, types = node.value, accepted.types
    if node.style:
        return text
    if text in _NULLS and ("null" in types or "string" not in types or not text):
        # A section whose keys are all commented out is empty, not null.
        return {} if types == {"object"} else None
    if "string" in types and not types & {"integer", "number", "boolean"}:
        return text
    if text.lower() in _BOOLEANS and ("boolean" in types or not types):
        return _BOOLEANS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else text


class _SpecValues:
    """A spec's values as written, and the place where each was written."""

    def __init__(self, content: bytes, file_name: str, accepted: SchemaNode) -> None:
        self._accepted = accepted
        self._places: dict[Key, str] = {(): file_name}
        self._values_left = _MAX_VALUES
        try:
            root = yaml.compose(content, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise SpecError(f"{file_name} is not valid YAML.", found=_describe(error), fix=_YAML_FIX) from None
        if not isinstance(root, yaml.MappingNode):
            raise SpecError(
                f"{file_name} is not a spec.",
                expected="YAML with the keys name, data and label",
                fix="`shapeline init DATA --label COLUMN` writes one",
            )
        self.values: dict[str, Any] = self._read(root, accepted, (), f"{file_name}, line {{}}")

    def place_of(self, key: Key) -> str:
        return next(self._places[key[:size]] for size in range(len(key), -1, -1) if key[:size] in self._places)

    def override(self, assignment: str) -> Key:
        """Apply `a.b=VALUE`, where the value is YAML, and return its key."""
        if not (match := _OVERRIDE.fullmatch(assignment)):
            raise SpecError(
                f"Cannot read --set {without_credentials(assignment)}.",
                expected='KEY=VALUE, such as train.epochs=5; quote a name that holds a dot: features."a.b".kind=text',
            )
        key = tuple(part.strip('"') for part in re.findall(_KEY_PART, match[1]))
        section, accepted = self.values, self._accepted
        self._places = {known: place for known, place in self._places.items() if known[: len(key)] != key}
        for size, part in enumerate(key[:-1], start=1):
            if not isinstance(section.get(part), dict):
                section[part] = {}
                self._places[key[:size]] = "--set"
            section, accepted = section[part], accepted.at(part)
        accepted = accepted.at(key[-1])
        self._places[key] = "--set"
        section[key[-1]] = self._read(_override_node(match[2], accepted), accepted, key, "--set")
        return key

    def _read(self, node: yaml.Node, accepted: SchemaNode, key: Key, place: str) -> Any:
        self._values_left -= 1
        if len(key) > _MAX_NESTING or self._values_left < 0:
            raise SpecError(f"{self._places[()]} is too large or too deep.", fix="remove aliases that refer to aliases")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node, accepted)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, accepted.at(at), (*key, at), place) for at, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value in node.value:
            here = place.replace("{}", str(name_node.start_mark.line + 1))
            if name_node.tag == _MERGE_TAG:
                merged = self._merged(value, accepted, key, place) | merged
                continue
            if not isinstance(name := name_node.value, str):
                raise SpecError(f"A key in {here} is a list or a mapping.", fix="put it in quotes")
            if name in own:
                raise SpecError(
                    f"The key {dotted((*key, name))!r} is given twice.",
                    found=f"{self._places[(*key, name)]}, and {here}",
                    fix="keep one, or join them",
                )
            self._places[(*key, name)] = here
            own[name] = self._read(value, accepted.at(name), (*key, name), place)
        return merged | own

    def _merged(self, node: yaml.Node, accepted: SchemaNode, key: Key, place: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(source, yaml.MappingNode):
                raise SpecError(f"<< in {self.place_of(key)} does not name a mapping.", fix="write <<: *anchor")
            merged = self._read(source, accepted, (*key, "<<"), place) | merged
        return merged


def _describe(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem} at line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}"
    return str(error).splitlines()[0]


def _override_node(text: str, accepted: SchemaNode) -> yaml.Node:
    # Only brackets and quotes are YAML here, so that *.csv and "a #1" need no second layer of quoting.
    if text[:1] not in ("[", "{", '"', "'"):
        return yaml.ScalarNode("", text)
    try:
        return yaml.compose(text, yaml.SafeLoader) or yaml.ScalarNode("", "")
    except yaml.YAMLError as error:
        if "string" in accepted.types:
            return yaml.ScalarNode("", text)
        shown = without_credentials(text)
        raise SpecError(f"The value {shown} of --set is not valid YAML.", found=_describe(error)) from None
