"""What a step function's signature declares. The command line, the KFP component and the reference all read this."""

import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from shapeline.components.lib.artifacts.types import Artifact, Role, Source
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location

from .settings_errors import validated

SETTINGS_HELP = "The step's settings, as JSON text."
SETTINGS_FIX = """give a JSON object such as '{"seed": 1}', or the path of a file that holds one"""

_WORKSPACE_HELP = "A folder that outlives this attempt, so that the next can resume."


@dataclass(frozen=True)
class Port:
    """One argument of a step, other than its settings: an artifact, or text that names a location."""

    name: str
    role: Role
    artifact: type[Artifact] | None
    source: Source | None
    required: bool
    takes_many: bool

    @classmethod
    def of(cls, parameter: inspect.Parameter, annotation: object) -> Self:
        declared, marker = typing.get_args(annotation)
        choices = typing.get_args(declared) or (declared,)
        return cls(
            name=parameter.name,
            role=Role.SOURCE if isinstance(marker, Source) else marker,
            artifact=next((each for each in choices if issubclass(each, Artifact)), None),
            source=marker if isinstance(marker, Source) else None,
            required=parameter.default is parameter.empty,
            takes_many=typing.get_origin(declared) is Sequence,
        )

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_optional_artifact(self) -> bool:
        return self.artifact is not None and not self.required and not self.takes_many

    @property
    def channel(self) -> str:
        """The pipeline's parameter, or the earlier step's output, that feeds it."""
        return (self.source and self.source.parameter) or self.name

    @property
    def help(self) -> str:
        if self.artifact:
            return self.artifact.__doc__ or ""
        return self.source.help if self.source else _WORKSPACE_HELP


@dataclass(frozen=True)
class Step:
    """A step's function, with the arguments that its signature declares."""

    function: Callable[..., None]
    ports: tuple[Port, ...]
    settings_type: type[Settings]

    @classmethod
    def of(cls, function: Callable[..., None]) -> Self:
        annotations = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        ports = tuple(Port.of(each, annotations[name]) for name, each in parameters.items() if name != "settings")
        return cls(function, ports, annotations["settings"])

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())

    @property
    def options_type(self) -> type[Settings]:
        """The step's own options, without the spec's top-level keys: the class that its settings extend, if any."""
        [base] = self.settings_type.__bases__
        return self.settings_type if base is Settings else base

    @property
    def setting_keys(self) -> list[str]:
        return [field.alias or name for name, field in self.settings_type.model_fields.items()]

    @property
    def writes_outside(self) -> bool:
        """Whether it writes to a place of the user's, beside its outputs."""
        return any(port.source.is_written for port in self.ports if port.source)

    def ports_of(self, *roles: Role) -> list[Port]:
        return [port for port in self.ports if port.role in roles]

    def parse_settings(self, text: str | bytes) -> Settings:
        try:
            values = json.loads(text)
        except ValueError as error:
            raise SpecError(f"The settings of {self.name} are not JSON.", found=str(error), fix=SETTINGS_FIX) from error
        if isinstance(values, dict) and isinstance(label := values.get("label", []), str | None):
            # As in a spec, one column needs no list.
            values["label"] = [] if label is None else [label]
        return validated(self.settings_type, values, lambda _key: f"the settings of {self.name}")

    def call(self, locations: Mapping[str, Sequence[str]], settings: Settings) -> dict[str, Artifact]:
        """Run the step on the locations given for each port, and return its outputs with their metadata."""
        arguments: dict[str, Any] = {}
        for port in self.ports:
            given = locations.get(port.name, ())
            values = [port.artifact(each) if port.artifact else each for each in given]
            if values:
                arguments[port.name] = tuple(values) if port.takes_many else values[0]
        outputs = {port.name: arguments[port.name] for port in self.ports_of(Role.OUTPUT) if port.name in arguments}
        beside_outputs = next((output.parent for output in outputs.values()), Location("."))
        written = [Location(arguments[port.name]) for port in self.ports if port.source and port.source.is_written]
        with full_disk_explained(beside_outputs, *written):
            self.function(**arguments, settings=settings)
        return outputs


def settings_text(settings: Settings) -> str:
    """Write settings as JSON text: inside a KFP dict parameter, integers would arrive as floats."""
    return json.dumps(settings.model_dump(mode="json", by_alias=True, exclude_unset=True), ensure_ascii=False)
