"""JSON files that outlive a release, each with the version of its format, and the nested values that JSON holds."""

import json
from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator

from .errors import DataError, SpecError
from .storage import Location

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns a file's content into that of the next format version. It leaves its argument unchanged."""


class Stored(BaseModel):
    """The JSON file that describes a folder. Write it last: the folder is complete once it is there."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    file_name: ClassVar[str]
    indent: ClassVar[int | None] = 1
    upgrades: ClassVar[dict[int, Upgrade]] = {}
    """Functions of `lib/compat`, by the format version that each upgrades from. A version that only lacks fields
    with defaults needs none."""
    format_version: int = 1

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, content: Any) -> Any:
        """Bring an older file up to date, also where it is nested in another."""
        if not cls.upgrades or not isinstance(content, dict):
            return content
        newest = cls.model_fields["format_version"].default
        for version in range(content.get("format_version", newest), newest):
            if upgrade := cls.upgrades.get(version):
                content = upgrade(content)
            content = content | {"format_version": version + 1}
        return content

    @classmethod
    def is_in(cls, folder: Location) -> bool:
        return (folder / cls.file_name).is_file()

    @classmethod
    def read(cls, folder: Location) -> Self:
        file = folder / cls.file_name
        if not file.is_file():
            raise SpecError(
                f"{folder} has no {cls.file_name}.",
                fix="check the path; if the step that writes it was interrupted, run it again",
            )
        return cls._parse(file, file.read_bytes())

    @classmethod
    def read_or_none(cls, folder: Location) -> Self | None:
        """Read the file, unless it is missing, damaged or of a newer release."""
        try:
            return cls.read(folder)
        except (DataError, SpecError):
            return None

    @classmethod
    def _parse(cls, file: Location, text: bytes) -> Self:
        newest = cls.model_fields["format_version"].default
        try:
            content = json.loads(text)
            if (version := content["format_version"]) > newest:
                raise SpecError(
                    f"{file} was written by a newer Shapeline.",
                    expected=f"format version {newest} or lower",
                    found=f"format version {version}",
                    fix="upgrade Shapeline",
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"{file} is damaged, or is not Shapeline's.",
                found=f"{type(error).__name__}: {str(error).splitlines()[0]}",
                fix="restore it, or run the step that writes it again",
            ) from error

    def write(self, folder: Location) -> None:
        (folder / self.file_name).write_text(self.model_dump_json(indent=self.indent) + "\n")


def leaves(value: object) -> list[Any]:
    """List the values inside nested dicts and lists."""
    if isinstance(value, dict):
        return leaves(list(value.values()))
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list | tuple) else [value]


def map_leaves(convert: Callable[[Any], object], value: object) -> Any:
    """Copy nested dicts and lists, converting each value inside them."""
    if isinstance(value, dict):
        return {key: map_leaves(convert, each) for key, each in value.items()}
    return [map_leaves(convert, each) for each in value] if isinstance(value, list | tuple) else convert(value)
