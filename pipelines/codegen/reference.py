"""docs/reference.md, from the spec's models, the command line and the steps' signatures."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer

from shapeline.components.api.catalog import load_step
from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.step_api.settings_errors import SchemaNode
from shapeline.pipelines.cli.app import app
from shapeline.pipelines.spec.model import Spec

_TYPE_WORDS = {"string": "text", "integer": "integer", "number": "number", "boolean": "true or false"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

_SPEC_INTRODUCTION = """\
A spec is one YAML file, and the smallest is `name`, `data.train` and `label`. An unknown or repeated key is an error.
A value is read by what its key accepts, so `label: no` and `label: 1` name the columns `no` and `1`.

Paths are relative to the spec. `--set KEY=VALUE` overrides a key, and a path given that way is also looked for in the
working folder. Quote a name that holds a dot: `--set 'features."a.b".kind=text'`.

[`pipelines/spec.schema.json`](../pipelines/spec.schema.json) is the spec's JSON Schema. Editors that use
yaml-language-server complete and check a spec whose first line is `# yaml-language-server: $schema=PATH`.
`shapeline doctor` prints the path of the installed copy."""

_EXIT_STATUSES = [
    ("0", "Success. Results go to stdout, and progress and messages to stderr."),
    ("1", "A bug in Shapeline. Only this shows a traceback."),
    ("2", "An error in the call, the spec or the model, a missed threshold, or a file that cannot be used."),
    ("3", "The data was rejected."),
    ("130, 143", "Stopped by Ctrl-C or SIGTERM. The same command resumes the run."),
]

_COMPONENTS_INTRODUCTION = """\
Each step is a KFP v2 container component. Import it from `shapeline.components`, or load the `component.yaml` in its
folder. `shapeline step NAME` runs it without KFP, and prints its outputs' locations and metadata as JSON.

`settings` is a JSON object: the keys of the step's section of the spec, and the top-level keys that the step needs.
`--settings` takes that text, or a file that holds it. An output's path must be new or empty, unless `--overwrite` is
given."""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in row) + " |" for row in lines)


def _type_words(accepted: SchemaNode) -> str:
    words = []
    for choice in accepted.choices:
        if values := [choice["const"]] if "const" in choice else choice.get("enum"):
            words += [f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in values]
        elif choice.get("type") == "array":
            words.append(f"list of ({_type_words(accepted.at(0))})")
        elif choice.get("type") == "object":
            words.append("mapping")
        elif choice.get("type") in _TYPE_WORDS:
            bounds = [f"{sign} {choice[name]:g}" for name, sign in _BOUNDS.items() if name in choice]
            words.append(f"{_TYPE_WORDS[choice['type']]} {' and '.join(bounds)}".strip())
    text = ", ".join(dict.fromkeys(words))
    return text.replace("(text)", "text")


def _properties(accepted: SchemaNode) -> Iterator[tuple[str, dict[str, Any], bool]]:
    for choice in accepted.choices:
        for key, declared in choice.get("properties", {}).items():
            yield key, declared, key in choice.get("required", ())


def _key_rows(accepted: SchemaNode, prefix: str, only: str = "") -> Iterator[list[str]]:
    for key, declared, required in sorted(_properties(accepted), key=lambda entry: not entry[2]):
        if only not in ("", key):
            continue
        value = accepted.at(key)
        if not (value.keys and value.types == {"object"}):
            default = declared.get("default")
            shown = "required" if required else "" if default in (None, [], {}, "") else f"`{json.dumps(default)}`"
            yield [f"`{prefix}{key}`", _type_words(value), shown.replace('"', ""), declared.get("description", "")]
        yield from _key_rows(value, f"{prefix}{key}.")
        yield from _key_rows(value.at("NAME"), f"{prefix}{key}.NAME.")
        yield from _key_rows(value.at(0), f"{prefix}{key}[].")


def _spec_sections() -> Iterator[str]:
    root, header = SchemaNode.of(Spec), ("Key", "Value", "Default", "Meaning")
    sections = {key: declared for key, declared, _ in _properties(root) if root.at(key).keys}
    yield from ("## The spec", _SPEC_INTRODUCTION, "### Top-level keys")
    yield _table(header, (row for key in root.keys if key not in sections for row in _key_rows(root, "", key)))
    for key, declared in sections.items():
        # pydantic leaves out a key's description where it only repeats that of its model.
        description = declared.get("description") or root.at(key).choices[0]["description"]
        yield from (f"### `{key}`", description, _table(header, _key_rows(root.at(key), f"{key}.")))


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {parameter.metavar or 'VALUE'}"


def _command_sections() -> Iterator[str]:
    yield from ("## Commands", _table(("Exit status", "Meaning"), _EXIT_STATUSES))
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        required = [_usage(parameter) for parameter in command.params if parameter.required]
        yield from (f"### `{' '.join(['shapeline', name, *required])}`", command.help)
        yield _table(("Argument", "Meaning"), ((f"`{_usage(each)}`", each.help or "") for each in command.params))


def _component_sections(names: Sequence[str]) -> Iterator[str]:
    yield from ("## Components", _COMPONENTS_INTRODUCTION)
    for step in map(load_step, names):
        rows = []
        for port in sorted(step.ports, key=lambda port: port.role is Role.OUTPUT):
            role = "output" if port.role is Role.OUTPUT else "input" if port.required else "optional input"
            kind = port.artifact.kfp_type if port.artifact else "text"
            if not port.takes_many and (port.required or port.role is not Role.OUTPUT):
                rows.append((f"`{port.name}`", f"`{port.flag}`", role, kind, port.help))
        yield from (f"### `{step.name}_op`", step.summary, _table(("Name", "Flag", "Role", "Type", "Holds"), rows))
        yield "Settings: " + ", ".join(f"`{key}`" for key in step.setting_keys) + "."


def reference_page(component_names: Sequence[str]) -> str:
    contents = "[The spec](#the-spec) · [Commands](#commands) · [Components](#components)"
    parts = ["# Reference", contents, *_spec_sections(), *_command_sections(), *_component_sections(component_names)]
    return "\n\n".join(parts) + "\n"
