"""The gates, thresholds and the champion, which keep a bad model from going further."""

from collections.abc import Mapping

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Metrics, Scores, ThresholdCheck, metric_names
from shapeline.components.lib.core.contract import Task
from shapeline.components.lib.core.errors import ModelError, SpecError

from .settings import MetricName

WITHOUT_CHAMPION = "if the change is meant, leave evaluate.champion out for this once"


def check_names(limits: Mapping[MetricName, float], task: Task) -> None:
    if unknown := [name for name in limits if name not in metric_names(task)]:
        raise SpecError(
            f"evaluate.thresholds names a metric that a {task} task does not have.",
            expected=", ".join(metric_names(task)),
            found=", ".join(unknown),
            fix="set the threshold on one of those metrics",
        )


def compare(limits: Mapping[MetricName, float], scores: Scores) -> list[ThresholdCheck]:
    """Compare each metric with its limit. One that the rows leave undefined has not met it."""
    checks = []
    for name, limit in limits.items():
        value = scores[name]
        met = value is not None and (value >= limit if METRIC_INFO[name].higher_is_better else value <= limit)
        checks.append(ThresholdCheck(metric=name, limit=limit, value=value, met=met))
    return checks


def raise_if_stopped(metrics: Metrics) -> None:
    if missed := metrics.missed:
        raise ModelError(
            f"The model missed {'a threshold' if len(missed) == 1 else f'{len(missed)} thresholds'} "
            f"on the {metrics.rows:,} {metrics.split} rows.",
            expected="\n".join(f"{check.metric} {check.requirement}" for check in missed),
            found="\n".join(f"{check.metric} {check.outcome}" for check in missed),
            fix="see in the report where it errs; improve the data, search for longer, or relax evaluate.thresholds",
        )
    champion, best = metrics.champion, metrics.best_recent
    if lost := next((each for each in (champion, best) if each and each.worse_in), None):
        raise ModelError(
            f"The model is clearly worse than {'the champion' if lost is champion else 'the best recent version'}, "
            f"{lost.location}, on {lost.rows or metrics.rows:,} {metrics.split} rows.",
            found="\n".join(filter(None, [*metrics.lost_comparisons, lost.obstacle])),
            fix=f"see in the report where it errs, and what changed in the data;\n{WITHOUT_CHAMPION}",
        )
