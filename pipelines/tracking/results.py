"""What is logged of a run's artifacts. None of it holds rows of the data."""

from collections.abc import Mapping

from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.lineage import SourceHashes
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.artifacts.types import Report, ScoringReport
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.candidate import lineage_of

from .mlflow_run import MlflowRun


def log_results(run: MlflowRun, artifacts: Mapping[str, Location]) -> None:
    """Log whichever of these artifacts are there. A step that failed may have left some of its outputs, or none."""
    # The files come last, as a server's artifact store may be out of reach while the server is not.
    _log_values(run, artifacts)
    _log_files(run, artifacts)
    if (pushed := artifacts.get("pushed")) and PushResult.is_in(pushed):
        result = PushResult.read(pushed)
        if not result.withdrawn_as:
            run.register(Location(result.location))


def _log_values(run: MlflowRun, artifacts: Mapping[str, Location]) -> None:
    spec = run.job.origin.spec
    assert spec
    if run.is_new:
        run.log_spec(spec)
    if (table := artifacts.get("table")) and TableIndex.is_in(table):
        index = TableIndex.read(table)
        run.log_metrics({f"{split}_rows": index.rows_of(split) for split in index.rows_read})
        for key, source in SourceHashes.read(table).sources.items():
            run.log_dataset(key, spec["data"][key], source.sha256)
    if (model := artifacts.get("model")) and Leaderboard.is_in(model):
        for each in Leaderboard.read(model).rounds:
            run.log_metrics({"search_loss": each.loss}, step=each.iteration)
    if (evaluation := artifacts.get("evaluation")) and Metrics.is_in(evaluation):
        _log_scores(run, Metrics.read(evaluation))
    if (predictions := artifacts.get("predictions")) and Scoring.is_in(predictions):
        scoring = Scoring.read(predictions)
        run.log_metrics({"scored_rows": scoring.rows - scoring.blank_rows, "blank_rows": scoring.blank_rows})
        run.set_tags({"shapeline.scored_with": scoring.model})


def _log_scores(run: MlflowRun, metrics: Metrics) -> None:
    champion = metrics.champion.differences if metrics.champion else {}
    run.log_metrics(
        {f"{metrics.split}_{name}": value for name, value in metrics.scores.items()}
        | {f"baseline_{name}": value for name, value in metrics.baseline.items()}
        | {f"champion_{name}": difference.champion for name, difference in champion.items()}
    )


def _log_files(run: MlflowRun, artifacts: Mapping[str, Location]) -> None:
    origin, model = run.job.origin, artifacts.get("model")
    if run.is_new:
        run.log_json("lineage.json", origin.model_dump(mode="json"))
    if model and Leaderboard.is_in(model):
        entries = Leaderboard.read(model).entries
        rows = [each.model_dump(exclude={"history"}) | {"outcome": each.outcome_word} for each in entries]
        run.log_table(Leaderboard.file_name, rows)
    if (evaluation := artifacts.get("evaluation")) and Metrics.is_in(evaluation):
        run.log_file(Metrics.file_name, evaluation / Metrics.file_name)
        if model and ModelCard.is_in(model):
            card, metrics = ModelCard.read(model), Metrics.read(evaluation)
            lineage = lineage_of(origin, card, metrics, artifacts["statistics"], artifacts.get("table"))
            run.log_json("lineage.json", lineage.model_dump(mode="json"))
    for output, kind in (("report", Report), ("scoring_report", ScoringReport)):
        if (report := artifacts.get(output)) and report.is_file():
            run.log_file(next(iter(kind.results)), report)
