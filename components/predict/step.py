"""The predict step."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt

from shapeline.components.lib.artifacts.types import (
    Input,
    NewFindings,
    Output,
    Predictions,
    ScoringData,
    ScoringModel,
    ScoringReport,
    Source,
)
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.settings import BeamSettings, Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.sources.options import DataOptions

_OUT_HELP = (
    "A `.csv`, `.tsv`, `.parquet` or `.jsonl` file, or a folder for `predictions.csv`. "
    "Earlier predictions are replaced."
)
Destination = Annotated[str, Source("predict.out", _OUT_HELP, is_written=True, parameter="predict_out")]


class PredictOptions(Settings):
    """New rows to check and score. Without `data.train` the spec does only that; with it, scoring comes last."""

    keep: tuple[str, ...] = ()
    """The columns to copy beside the predictions, as they are written. The model need not read them."""
    format: Literal["csv", "tsv", "parquet", "jsonl"] | None = None
    """The format of the predictions if `out` is a folder; by default CSV."""
    allow_bad_rows: bool = False
    """Whether a row that cannot be read gets a blank prediction and a reason, where it would stop the job. In a spec,
    `validation.max_bad_rows` sets a limit. That, or `validation.on_anomaly: warn`, makes this true by default."""
    explain: NonNegativeInt = 0
    """How many of each row's strongest features to add, with their Shapley contributions."""
    explain_output: str | bool | float | None = None
    """The class, label or target to explain. By default the positive class, each row's predicted class or likeliest
    label, or the first target."""


class PredictSettings(PredictOptions):
    name: str = "shapeline"
    """The title of the report."""
    data: DataOptions = DataOptions()
    """How the rows are read, where that differs from the training data."""
    beam: BeamSettings = BeamSettings()
    """Where the rows are read and scored."""


def predict(
    model: ScoringModel,
    data: ScoringData,
    out: Destination,
    predictions: Output[Predictions],
    scoring_report: Output[ScoringReport],
    settings: PredictSettings,
    new_findings: Input[NewFindings | None] = None,
) -> None:
    """Score new rows into one file that has a row for each, in order, and appears whole or not at all."""
    from shapeline.components.lib.artifacts.predictions import CheckedModel
    from shapeline.components.lib.artifacts.run_parts import find_model
    from shapeline.components.lib.report.page import write_report
    from shapeline.components.lib.scoring.job import ScoringJob
    from shapeline.components.lib.scoring.target import job_target, remove_other_formats

    chosen = Location(CheckedModel.read(new_findings).location) if new_findings else find_model(Location(model))
    target = job_target(Location(out), settings.format, data)
    job = ScoringJob(
        chosen,
        data,
        target,
        settings.data,
        settings.keep,
        settings.allow_bad_rows,
        predictions,
        settings.beam,
        settings.explain,
        settings.explain_output,
    )
    scoring = job.run("set predict.allow_bad_rows: true")
    remove_other_formats(Location(out), target, data)
    scoring.write(predictions)
    if not new_findings:
        # Otherwise the check has said these.
        job.opened.announce()
    write_report(scoring_report, settings.name, findings=new_findings, predictions=predictions)
    scored = counted(scoring.rows - scoring.blank_rows, "row")
    progress.detail(f"Scored {scored} with {chosen}, into {scoring.location}.")
    predictions.metadata.update(scoring.model_dump(include={"model", "location", "rows", "blank_rows"}))
