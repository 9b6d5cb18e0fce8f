"""A program that follows a release's docs keeps working: everything that they showed is still there.

Each file in `interfaces/` lists one release's documented interface, a fact a line. To record a release, run this module
and save what it prints. Internal names, such as the steps that only Shapeline's own graph calls, may change freely.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest
import typer
import yaml

from shapeline import components, pipelines
from shapeline.components.api.catalog import EXPORTED_STEPS, load_step
from shapeline.pipelines.cli.app import app

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()
RELEASES = sorted(Path(__file__).with_name("interfaces").glob("*.txt"))


def need(is_required):
    return "required" if is_required else "optional"


def component_facts():
    for file in sorted(ROOT.glob("components/*/*component.yaml")):
        ir, subject = yaml.safe_load(file.read_text()), f"component {file.relative_to(ROOT)}"
        [component] = ir["components"].values()
        for direction in ("input", "output"):
            for ports in component.get(f"{direction}Definitions", {}).values():
                for name, port in ports.items():
                    kind = port.get("parameterType") or port["artifactType"]["schemaTitle"]
                    yield f"{subject}: {need(not port.get('isOptional'))} {direction} {name} {kind}"


def key_facts(subject, schema, definitions, key=""):
    """Walk a JSON Schema, naming each key, each type and choice that it takes, and its default."""
    if "$ref" in schema:
        yield from key_facts(subject, definitions[schema["$ref"].rpartition("/")[2]], definitions, key)
    for choice in schema.get("anyOf", ()):
        yield from key_facts(subject, choice, definitions, key)
    for value in schema.get("enum") or [schema[word] for word in ("const", "type") if word in schema][:1]:
        yield f"{subject}: {key or '.'} takes {value}"
    if schema.get("default") is not None and not isinstance(schema["default"], dict):
        yield f"{subject}: {key} is by default {json.dumps(schema['default'])}"
    for name, inner in schema.get("properties", {}).items():
        yield f"{subject}: {need(name in schema.get('required', ()))} key {key}.{name}"
        yield from key_facts(subject, inner, definitions, f"{key}.{name}")
    for word, part in (("items", "[]"), ("additionalProperties", ".*"), ("propertyNames", ".NAME")):
        if isinstance(schema.get(word), dict):
            yield from key_facts(subject, schema[word], definitions, key + part)


def spec_facts():
    schema = json.loads((ROOT / "pipelines/spec.schema.json").read_text())
    yield from key_facts("spec", schema, schema["$defs"])


def step_facts():
    for step in map(load_step, EXPORTED_STEPS):
        ports = [port for port in step.ports if f"`{port.flag}`" in REFERENCE]
        yield from (f"step {step.name}: {need(port.required)} flag {port.flag}" for port in ports)
        yield from (f"step {step.name}: setting {key}" for key in step.setting_keys)


def command_facts():
    for name, command in typer.main.get_command(app).commands.items():
        for position, parameter in enumerate(command.params):
            is_flag = parameter.param_type_name == "option"
            for word in [f"flag {flag}" for flag in parameter.opts] if is_flag else [f"argument {position}"]:
                yield f"command {name}: {need(parameter.required)} {word}"


def call_facts(subject, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"python {subject}: {need(not default)} argument {parameter.name} {place}{default}"


def python_facts():
    for package in (components, pipelines):
        for name in package.__all__:
            subject, value = f"{package.__name__}.{name}", getattr(package, name)
            yield f"python {subject}: exists"
            if value is components.SearchState:
                yield from (f"python {subject}: attribute {field.name}" for field in dataclasses.fields(value))
            elif inspect.isfunction(value) or dataclasses.is_dataclass(value):
                yield from call_facts(subject, value)
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield f"python {subject}: a {value.__base__.__name__} with exit status {value.exit_status}"
    model = components.load_model(Path(__file__).with_name("version_2"))
    for method in ("predict", "logits"):
        yield from call_facts(f"load_model().{method}", getattr(model, method))


def interface():
    return sorted({*component_facts(), *spec_facts(), *step_facts(), *command_facts(), *python_facts()})


@pytest.fixture(scope="module")
def today():
    return set(interface())


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_all_that_a_release_offered_is_still_offered(release, today):
    offered = today | {fact.replace(": optional ", ": required ") for fact in today}
    assert [fact for fact in release.read_text().splitlines() if fact not in offered] == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_nothing_that_a_release_offered_requires_more_now(release, today):
    released = release.read_text()
    new = [re.fullmatch(r"(.*?): required (?!output)(?:key (\S*)\.\w+$)?.*", fact) for fact in today]
    # A new command or section may require what it likes.
    owners = {match[0]: f"{match[1]}: {match[2]} takes" if match[2] else f"{match[1]}:" for match in new if match}
    assert [fact for fact, owner in owners.items() if owner in released and fact not in released] == []


def test_the_docs_show_every_name_that_is_pinned(today):
    shown = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    subjects = re.findall(r"^(?:python|command|step) \S*?(\w+):", "\n".join(today), re.MULTILINE)
    assert {"load_model", "rollback", "ingest"} <= set(subjects)
    assert {name for name in subjects if name not in shown} == set()


if __name__ == "__main__":
    print(*interface(), sep="\n")
