"""`shapeline step NAME`: one step, given plain path flags or KFP's executor input."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

from shapeline.components.api.catalog import load_step
from shapeline.components.lib.artifacts.types import Artifact, Role
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.paths import takes_in
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput, task_workspace, without_non_finite
from shapeline.components.lib.step_api.signature import SETTINGS_FIX, Step
from shapeline.pipelines.tracking.track import tracked_task

from .outcome_writer import outcome_written


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SpecError(f"{self.prog}: {message}.", fix=f"`{self.prog} --help` lists its flags")


def _parser(step: Step) -> _Parser:
    parser = _Parser(prog=f"shapeline step {step.name}", description=step.summary, allow_abbrev=False)
    for title, roles in (("inputs", (Role.SOURCE, Role.INPUT, Role.WORKSPACE)), ("outputs", (Role.OUTPUT,))):
        group = parser.add_argument_group(title)
        for port in step.ports_of(*roles):
            note = " May be repeated." if port.takes_many else "" if port.required else " Optional."
            group.add_argument(port.flag, action="append", default=[], metavar="PATH", help=port.help + note)
    keys = ", ".join(step.setting_keys)
    parser.add_argument("--settings", default="{}", metavar="JSON", help=f"JSON text, or a JSON file. Keys: {keys}.")
    parser.add_argument("--overwrite", action="store_true", help="Delete what is at the outputs' paths first.")
    parser.add_argument("--verbose", "-v", action="store_true", help="Show the libraries' logs.")
    parser.add_argument("--executor-input", metavar="JSON", help="What KFP passes in place of all the other flags.")
    parser.add_argument("--declares", help=argparse.SUPPRESS)
    return parser


def read_settings(step: Step, given: str) -> Settings:
    """Read a step's settings from JSON text, or from the file that the text names."""
    if given.lstrip().startswith("{"):
        return step.parse_settings(given)
    if not Location(given).is_file():
        raise SpecError(f"There is no settings file {given}.", fix=SETTINGS_FIX)
    return step.parse_settings(Location(given).read_bytes())


def _check_given(step: Step, locations: Mapping[str, Sequence[str]], parser: _Parser) -> None:
    if absent := [port.flag for port in step.ports if port.required and not any(locations[port.name])]:
        parser.error("give " + " and ".join(absent))
    for port in step.ports:
        if len(locations[port.name]) > 1 and not port.takes_many:
            parser.error(f"give {port.flag} once")
    for port in step.ports_of(Role.INPUT):
        for path in locations[port.name]:
            if not Location(path).exists():
                raise SpecError(f"{port.flag} names {path}, which is not there.", fix="run the step that writes it")


def _clear_outputs(step: Step, locations: Mapping[str, Sequence[str]], overwrite: bool) -> None:
    everything = [(port, Location(path)) for port in step.ports for path in locations[port.name]]
    outputs = [(port, output) for port, output in everything if port.role is Role.OUTPUT]
    readers = [port for port in step.ports if port.source and not (port.source.is_written or port.source.run_part)]
    data = [(port, path) for port in readers for path in locations[port.name]]
    for port, output in outputs:
        for other_port, other in everything:
            if other_port != port and other.lies_within(output):
                raise SpecError(f"{port.flag} would overwrite {other_port.flag}.", fix="give it a path of its own")
        if reader := next((each for each, path in data if takes_in(path, output)), None):
            raise SpecError(
                f"{port.flag} is inside {reader.flag}, and would be read back as data.", fix="give it a path outside"
            )
        if not overwrite and (output.size() if output.is_file() else output.files()):
            raise SpecError(
                f"{port.flag} names {output}, which is not empty.", fix="choose another, or add --overwrite"
            )
    for _, output in outputs:
        if output.files():
            output.remove()


def _run_as_task(step: Step, executor: ExecutorInput, parser: _Parser) -> dict[str, Artifact]:
    with outcome_written(executor) as outputs:
        settings = read_settings(step, executor.parameters.get("settings") or "{}")
        locations = executor.locations(step, settings)
        _check_given(step, locations, parser)
        # An orchestrator chooses its own output paths, and gives a retry the same ones.
        _clear_outputs(step, locations, overwrite=True)
        with tracked_task(step, settings, locations, executor.parameters), ExitStack() as stack:
            workspaces = {
                port.name: [stack.enter_context(task_workspace(given, executor)) for given in locations[port.name]]
                for port in step.ports_of(Role.WORKSPACE)
            }
            outputs.update(step.call(locations | workspaces, settings))
            executor.write_output(outputs)
    return outputs


def _run_with_flags(step: Step, flags: argparse.Namespace, parser: _Parser) -> dict[str, Artifact]:
    settings = read_settings(step, flags.settings)
    locations = {port.name: [path for path in getattr(flags, port.name) if path] for port in step.ports}
    _check_given(step, locations, parser)
    _clear_outputs(step, locations, flags.overwrite)
    return step.call(locations, settings)


def run_step(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Run one step, and return the location and metadata of each of its outputs."""
    step = load_step(name)
    parser = _parser(step)
    flags = parser.parse_args(arguments)
    executor = ExecutorInput.parse(flags.executor_input) if flags.executor_input else None
    outputs = _run_as_task(step, executor, parser) if executor else _run_with_flags(step, flags, parser)
    uris = {name: executor.outputs[name][0]["uri"] if executor else each.uri for name, each in outputs.items()}
    return {name: {"uri": uris[name], "metadata": without_non_finite(each.metadata)} for name, each in outputs.items()}
