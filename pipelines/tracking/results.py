"""What is logged of a run's artifacts. None of it holds rows of the data."""

from collections.abc import Mapping

from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.lineage import Origin, SourceHashes
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.artifacts.types import Report, ScoringReport
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.candidate import lineage_of

from .mlflow_run import MlflowRun


def log_results(run: MlflowRun, artifacts: Mapping[str, Location], origin: Origin) -> None:
    """Log whichever of these artifacts are there. A step that failed may have left some of its outputs, or none."""
    table, model, evaluation = artifacts.get("table"), artifacts.get("model"), artifacts.get("evaluation")
    if table and TableIndex.is_in(table):
        _log_data(run, table, origin)
    if model and Leaderboard.is_in(model):
        _log_leaderboard(run, Leaderboard.read(model))
    if evaluation and Metrics.is_in(evaluation):
        metrics = Metrics.read(evaluation)
        _log_metrics(run, metrics)
        run.log_file(Metrics.file_name, evaluation / Metrics.file_name)
        if model and ModelCard.is_in(model):
            lineage = lineage_of(origin, ModelCard.read(model), metrics, artifacts["statistics"], table)
            run.log_json("lineage.json", lineage.model_dump(mode="json"))
    for output, kind in (("report", Report), ("scoring_report", ScoringReport)):
        if (report := artifacts.get(output)) and report.is_file():
            run.log_file(next(iter(kind.results)), report)
    if (predictions := artifacts.get("predictions")) and Scoring.is_in(predictions):
        scoring = Scoring.read(predictions)
        run.log_metrics({"scored_rows": scoring.rows - scoring.blank_rows, "blank_rows": scoring.blank_rows})
        run.set_tags({"shapeline.scored_with": scoring.model})
    if (pushed := artifacts.get("pushed")) and PushResult.is_in(pushed):
        result = PushResult.read(pushed)
        if not result.withdrawn_as:
            run.register(Location(result.location))


def _log_data(run: MlflowRun, table: Location, origin: Origin) -> None:
    index = TableIndex.read(table)
    run.log_metrics({f"{split}_rows": index.rows_of(split) for split in index.rows_read})
    assert origin.spec
    for key, source in SourceHashes.read(table).sources.items():
        run.log_dataset(key, origin.spec["data"][key], source.sha256)


def _log_metrics(run: MlflowRun, metrics: Metrics) -> None:
    champion = metrics.champion.differences if metrics.champion else {}
    run.log_metrics(
        {f"{metrics.split}_{name}": value for name, value in metrics.scores.items()}
        | {f"baseline_{name}": value for name, value in metrics.baseline.items()}
        | {f"champion_{name}": difference.champion for name, difference in champion.items()}
    )


def _log_leaderboard(run: MlflowRun, leaderboard: Leaderboard) -> None:
    for each in leaderboard.rounds:
        run.log_metrics({"search_loss": each.loss}, step=each.iteration)
    rows = [each.model_dump(exclude={"history"}) | {"outcome": each.outcome_word} for each in leaderboard.entries]
    run.log_table(Leaderboard.file_name, rows)
