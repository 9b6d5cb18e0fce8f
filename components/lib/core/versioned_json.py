"""JSON files that outlive a release: each carries the version of its format."""

import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from .errors import DataError, SpecError
from .storage import Location


class Stored(BaseModel):
    """The JSON file that describes a folder. Write it last: the folder is complete once it is there."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    file_name: ClassVar[str]
    indent: ClassVar[int | None] = 1
    format_version: int = 1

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
    def _loads(cls, text: bytes) -> Any:
        return json.loads(text)

    @classmethod
    def _parse(cls, file: Location, text: bytes) -> Self:
        newest = cls.model_fields["format_version"].default
        try:
            content = cls._loads(text)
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
