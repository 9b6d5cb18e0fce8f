"""The push step."""

from typing import Annotated

from pydantic import PositiveInt

from shapeline.components.lib.artifacts.lineage import Origin
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.types import (
    Champion,
    Evaluation,
    Input,
    Model,
    Output,
    Pushed,
    Report,
    Schema,
    Source,
    Statistics,
    Table,
)
from shapeline.components.lib.core.errors import ModelError, SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location

_TO_HELP = "The folder that gets the versions `1/`, `2/` and so on. A model server can watch it."
Destination = Annotated[str, Source("push.to", _TO_HELP, is_written=True, parameter="push_to")]


class PushOptions(Settings):
    """Where a model goes once it has passed every gate. Without this section it stays in the run's folder."""

    keep: PositiveInt | None = None
    """How many versions to keep, the newest first. Older ones are deleted after a push. By default all are kept."""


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
    champion: Champion = "",
    table: Input[Table | None] = None,
    report: Input[Report | None] = None,
) -> None:
    """Write the model as the next numbered version, unless it failed a gate, is the newest already, or was withdrawn.

    The version also records the table's hashes and dates, and holds the report, if those are given.
    """
    from shapeline.components.lib.artifacts.metrics import Metrics

    from .candidate import Candidate, lineage_of
    from .publish import publish

    folder, metrics = Location(to), Metrics.read(evaluation)
    check_destination(folder)
    if reasons := metrics.reasons_not_to_push:
        raise ModelError("The model was not pushed.", found="\n".join(reasons), fix="see the report")
    lineage = lineage_of(settings.origin, ModelCard.read(model), metrics, statistics, table)
    candidate = Candidate(settings.name, model, schema, statistics, evaluation, report, lineage)
    result = publish(candidate, folder, champion, settings.keep)
    result.write(pushed)
    pushed.metadata.update(result.model_dump(exclude={"format_version"}, exclude_none=True))
