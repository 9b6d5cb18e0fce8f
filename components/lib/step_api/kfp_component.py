"""The KFP v2 container component of a step."""

import inspect
import json
import os
from collections.abc import Collection
from importlib.metadata import version

from kfp import dsl
from kfp.dsl.container_component_class import ContainerComponent
from kfp.dsl.pipeline_channel import PipelineArtifactChannel, PipelineChannel, PipelineParameterChannel
from kfp.dsl.pipeline_channel import extract_pipeline_channels_from_string as extract_channels

from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.core.errors import SpecError

from .signature import SETTINGS_HELP, Port, Step
from .task_outcome import OUTCOME

DEFAULT_IMAGE = f"shapeline:{version('shapeline')}"

_KFP_TYPES = {
    kind.schema_title: kind
    for kind in (dsl.Artifact, dsl.Dataset, dsl.Model, dsl.Metrics, dsl.ClassificationMetrics, dsl.HTML)
}
_SCALAR_TYPES = ("String", "Integer", "Float", "Boolean")


def _parameters(port: Port, fan_in: int, is_artifact: bool) -> list[inspect.Parameter]:
    kind = inspect.Parameter.KEYWORD_ONLY
    no_default = inspect.Parameter.empty
    if port.source and is_artifact:
        kfp_type = dsl.Input[dsl.Artifact] if port.source.run_part else dsl.Input[dsl.Dataset]
        return [inspect.Parameter(port.name, kind, annotation=kfp_type)]
    if port.artifact is None:
        return [inspect.Parameter(port.name, kind, annotation=str, default=no_default if port.required else "")]
    marker = dsl.Input if port.role is Role.INPUT else dsl.Output
    annotation = marker[_KFP_TYPES[port.artifact.kfp_type]]
    if port.takes_many:
        return [inspect.Parameter(f"{port.name}_{index}", kind, annotation=annotation) for index in range(fan_in)]
    return [inspect.Parameter(port.name, kind, annotation=annotation)]


def _declared_on_demand(step: Step, artifacts: Collection[str]) -> list[str]:
    """List the ports among `artifacts` that a component declares as artifacts only when they are given one."""
    ports = (port for port in step.ports if port.is_optional_artifact or (port.source and not port.source.is_written))
    return [port.name for port in ports if port.name in artifacts]


def container_component(
    step: Step,
    image: str = DEFAULT_IMAGE,
    fan_in: int = 0,
    artifacts: Collection[str] = (),
    extra_parameters: Collection[str] = (),
    with_outcome: bool = False,
) -> ContainerComponent:
    """Declare a step to KFP.

    KFP cannot gather several tasks' outputs into one list outside a ParallelFor, so an input that takes many
    artifacts becomes `fan_in` inputs: `known_0`, `known_1` and so on.

    `artifacts` names the ports that are given one. A source is then declared as an artifact, and not as text. An
    optional artifact is declared only then: KFP has no optional output, and 2.13 cannot leave out an input when it
    runs a component locally.

    `extra_parameters` are text for the command that runs the step, which the step itself does not take. `with_outcome`
    adds the output in which that command records how the step ended.
    """

    def declare(*_placeholders: object) -> dsl.ContainerSpec:
        # The executor input holds every argument, and is the one placeholder that all of KFP's launchers resolve.
        arguments = ["--executor-input", dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
        # KFP gives tasks with the same container one declaration, so the container must differ where that does.
        if extra := [*_declared_on_demand(step, artifacts), *([str(fan_in)] if fan_in else [])]:
            arguments += ["--declares", ",".join(extra)]
        return dsl.ContainerSpec(image=image, command=["shapeline", "step", step.name], args=arguments)

    ports = [port for port in step.ports if not port.is_optional_artifact or port.name in artifacts]
    parameters = [parameter for port in ports for parameter in _parameters(port, fan_in, port.name in artifacts)]
    parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=str) for name in extra_parameters]
    if with_outcome:
        parameters.append(
            inspect.Parameter(OUTCOME, inspect.Parameter.KEYWORD_ONLY, annotation=dsl.Output[dsl.Artifact])
        )
    parameters.append(inspect.Parameter("settings", inspect.Parameter.KEYWORD_ONLY, annotation=str, default="{}"))
    descriptions = {port.name: port.help for port in ports} | {"settings": SETTINGS_HELP}
    declare.__name__ = step.name
    declare.__doc__ = f"{step.summary}\n\nArgs:\n" + "".join(f"    {n}: {text}\n" for n, text in descriptions.items())
    declare.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return dsl.container_component(declare)


def _as_json_value(value: object) -> str:
    """KFP puts a parameter's value in place of its text as the task starts, and settings take `"3"` for 3."""
    if isinstance(value, PipelineParameterChannel) and value.channel_type in _SCALAR_TYPES:
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, PipelineChannel):
        raise TypeError(f"{value.name!r}, of the type {value.channel_type}")
    raise TypeError(f"a value of the type {type(value).__name__}")


class StepComponent(ContainerComponent):
    """A step as users' own pipelines call it. Its settings are checked at once, and its sources take artifacts too."""

    def __init__(self, step: Step) -> None:
        plain = container_component(step)
        super().__init__(plain.component_spec, plain.pipeline_func)
        self._step = step

    def __call__(self, *positional: object, **arguments: object) -> dsl.PipelineTask:
        if isinstance(settings := arguments.get("settings"), dict):
            settings = arguments["settings"] = self._settings_text(settings)
        # Text that names a file, or has a pipeline's parameter in it, is known only when the step starts.
        if isinstance(settings, str) and settings.lstrip().startswith("{") and not extract_channels(settings):
            self._step.parse_settings(settings)
        given = {name for name, value in arguments.items() if isinstance(value, PipelineArtifactChannel | dsl.Artifact)}
        if artifacts := _declared_on_demand(self._step, given):
            image = self.component_spec.implementation.container.image
            return container_component(self._step, image, artifacts=artifacts)(*positional, **arguments)
        return super().__call__(*positional, **arguments)

    def _settings_text(self, settings: dict[str, object]) -> str:
        try:
            return json.dumps(settings, ensure_ascii=False, default=_as_json_value)
        except TypeError as error:
            raise SpecError(
                f"The settings of {self._step.name} cannot be written as JSON.",
                expected="plain values, or pipeline parameters of the type str, int, float or bool",
                found=str(error),
                fix="give plain values, or all of `settings` as one parameter that holds JSON text",
            ) from error
