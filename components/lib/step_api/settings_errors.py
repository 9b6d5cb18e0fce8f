"""Validating settings, with pydantic's errors reworded for someone who is looking at their own file."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shapeline.components.lib.core.credentials import without_credentials
from shapeline.components.lib.core.errors import SpecError, explain, nearest, suggestion

Key = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound=BaseModel)

_PLAIN_WORDS = {
    "model_type": "keys and values, such as {key: value}",
    "dict_type": "keys and values, such as {key: value}",
    "tuple_type": "a list, such as [a, b]",
    "list_type": "a list, such as [a, b]",
    "string_type": "text",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


@dataclass(frozen=True)
class SchemaNode:
    """What a model's JSON Schema accepts at one key."""

    choices: tuple[dict[str, Any], ...]
    definitions: dict[str, Any]

    @classmethod
    def of(cls, model: type[BaseModel]) -> Self:
        schema = model.model_json_schema()
        return cls((), schema.get("$defs", {}))._any_of([schema])

    def _any_of(self, schemas: list[dict[str, Any]]) -> Self:
        choices: list[dict[str, Any]] = []
        for schema in schemas:
            if "$ref" in schema:
                choices += self._any_of([self.definitions[schema["$ref"].rpartition("/")[2]]]).choices
            elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
                choices += self._any_of(alternatives).choices
            else:
                choices.append(schema)
        return type(self)(tuple(choices), self.definitions)

    @property
    def types(self) -> set[str]:
        return {choice["type"] for choice in self.choices if "type" in choice}

    @property
    def keys(self) -> list[str]:
        return [key for choice in self.choices for key in choice.get("properties", ())]

    def at(self, part: str | int) -> Self:
        if isinstance(part, int):
            found = [choice.get("items") for choice in self.choices]
            found += [item for choice in self.choices for item in choice.get("prefixItems", ())[part : part + 1]]
        else:
            found = [each.get("properties", {}).get(part, each.get("additionalProperties")) for each in self.choices]
        return self._any_of([schema for schema in found if isinstance(schema, dict)])

    def paths_of(self, name: str) -> list[str]:
        """List where a key of this name belongs, at the top or one section down."""
        nested = [f"{key}.{name}" for key in self.keys if name in self.at(key).keys]
        return [name, *nested] if name in self.keys else nested


def _unknown_key(root: SchemaNode, key: Key, where: str) -> str:
    section = root
    for part in key[:-1]:
        section = section.at(part)
    name = str(key[-1])
    fix = suggestion(name, section.keys)
    if paths := root.paths_of(name):
        meant = filter(None, [nearest(name, section.keys), *paths])
        fix = f"did you mean {' or '.join(map(repr, meant))}? Check the indentation"
    return explain(f"Unknown key {dotted(key)!r} in {where}.", fix=fix)


def _key_of(error: ErrorDetails, values: Any) -> Key:
    """Give an error's key without the names that pydantic adds for the members of a union."""
    key: list[str | int] = []
    for part in error["loc"]:
        parts = values if isinstance(values, dict) else range(len(values)) if isinstance(values, list) else ()
        if part in parts:
            values = values[part]
        elif error["type"] != "missing":
            continue
        key.append(part)
    return tuple(key)


def _expected(error: ErrorDetails) -> str:
    return _PLAIN_WORDS.get(error["type"]) or re.sub(r"^\w+ should (be|have) ", "", error["msg"])


def _describe(root: SchemaNode, key: Key, errors: list[ErrorDetails], where: str) -> str:
    kinds = {error["type"] for error in errors}
    if "extra_forbidden" in kinds:
        return _unknown_key(root, key, where)
    if "missing" in kinds:
        return explain(f"{dotted(key)!r} is missing from {where}.", fix="add it")
    subject = f"Bad value for {dotted(key)!r} in {where}." if key else f"Something is wrong in {where}."
    advice = [error["msg"].removeprefix("Value error, ") for error in errors if error["type"] == "value_error"]
    found = without_credentials(json.dumps(errors[0]["input"], ensure_ascii=False, default=str))
    found = found if len(found) <= 120 else f"{found[:120]}..."
    if not advice:
        return explain(subject, expected=", or ".join(dict.fromkeys(map(_expected, errors))), found=found)
    choices = ", or ".join(_expected(error) for error in errors if error["type"] == "literal_error")
    fix = ("choose one of those, or " if choices else "") + "\n".join(advice)
    return explain(subject, expected=choices, found=found if key else "", fix=fix)


def validated(model: type[ModelT], values: object, place_of: Callable[[Key], str]) -> ModelT:
    """Validate values, or raise a SpecError that lists every problem. `place_of` says where a key was written."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        by_key: dict[Key, list[ErrorDetails]] = {}
        for error in failure.errors():
            by_key.setdefault(_key_of(error, values), []).append(error)
        root = SchemaNode.of(model)
        # A union gives one error for each member, and the deepest is the useful one.
        deepest = [key for key in by_key if not any(other != key and other[: len(key)] == key for other in by_key)]
        raise SpecError("\n".join(_describe(root, key, by_key[key], place_of(key)) for key in deepest)) from None
