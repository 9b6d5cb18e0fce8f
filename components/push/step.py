"""The push step."""

from typing import Annotated

from shapeline.components.lib.artifacts.lineage import Origin
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.types import (
    Evaluation,
    Input,
    Model,
    Output,
    Pushed,
    Schema,
    Source,
    Statistics,
)
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError, SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location

_TO_HELP = "The folder that gets the versions `1/`, `2/` and so on. A model server can watch it."
Destination = Annotated[str, Source("push.to", _TO_HELP, is_written=True, parameter="push_to")]


class PushOptions(Settings):
    """Where a model goes once it has passed every gate. Without this section it stays in the run's folder."""


class PushSettings(PushOptions):
    name: str = "shapeline"
    """The name that the version records."""
    origin: Origin = Origin()
    """The spec, the git commit and the Python files that the version records."""


def check_destination(folder: Location) -> None:
    if folder.is_file():
        raise SpecError(f"Cannot push to {folder}: it is a file.", fix="give push.to a folder")
    if ModelCard.is_in(folder) or ModelCard.is_in(folder / "model"):
        raise SpecError(
            f"Cannot push to {folder}: it holds a run or a single model.",
            fix="give push.to a folder of its own, in which the versions become 1/, 2/ and so on",
        )


def push(
    model: Input[Model],
    schema: Input[Schema],
    statistics: Input[Statistics],
    evaluation: Input[Evaluation],
    to: Destination,
    pushed: Output[Pushed],
    settings: PushSettings,
) -> None:
    """Write the model as the next numbered version, unless it failed a gate or is the newest version already."""
    from shapeline.components.lib.artifacts.metrics import Metrics
    from shapeline.components.lib.artifacts.versions import PushResult

    from .version import push_version, version_holding

    folder = Location(to)
    check_destination(folder)
    if failed := Metrics.read(evaluation).failed_gates:
        raise ModelError(
            "The model was not pushed, as it did not pass its evaluation.",
            found="\n".join(failed),
            fix="see the report of the evaluate step",
        )
    existing = version_holding(model, folder)
    version = existing or push_version(model, schema, statistics, evaluation, folder, settings.name)
    progress.say(f"Nothing to push: {version} is this model." if existing else f"Pushed {version}.")
    result = PushResult(location=version.uri, version=int(version.name), is_new=not existing)
    result.write(pushed)
    pushed.metadata.update(result.model_dump(exclude={"format_version"}))
