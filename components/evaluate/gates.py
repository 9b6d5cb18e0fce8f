"""The gates that stop a bad model, thresholds and the champion, and the early check of the `evaluate` section."""

from collections.abc import Mapping

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Metrics, Scores, ThresholdCheck
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import ModelError, SpecError, suggestion
from shapeline.components.lib.tasks import task_of

from .settings import EvaluationSettings

_WITHOUT_CHAMPION = "if the change is meant, leave evaluate.champion out for this once"


def check_settings(settings: EvaluationSettings, contract: Contract) -> None:
    task = task_of(contract)
    if unknown := [name for name in settings.thresholds if name not in task.metrics]:
        raise SpecError(
            f"evaluate.thresholds names a metric that a {task.name} task does not have.",
            expected=", ".join(task.metrics),
            found=", ".join(unknown),
            fix="set the threshold on one of those metrics" + ("" if task.is_classification else ", or change `loss`"),
        )
    known = [feature.name for feature in contract.features]
    for name in settings.slices or ():
        if name not in known:
            raise SpecError(f"evaluate.slices names {name!r}, which is not a feature.", fix=suggestion(name, known))
        if not is_single_value(contract.feature(name)):
            raise SpecError(
                f"evaluate.slices cannot slice by {name!r}.",
                expected="a feature with one value in each row",
                found="a list, an array or an image",
                fix="remove it from evaluate.slices",
            )


def is_single_value(feature: Feature) -> bool:
    return not feature.shape and not feature.encoded_image


def check_champion(champion: Contract, challenger: Contract) -> None:
    """Refuse a champion that answers another question."""
    expected, found = (task_of(contract).question(contract) for contract in (challenger, champion))
    if found != expected:
        raise SpecError(
            "The champion predicts something else, so the two models cannot be compared.",
            expected=expected,
            found=found,
            fix=f"check evaluate.champion; {_WITHOUT_CHAMPION}",
        )


def check_thresholds(limits: Mapping[str, float], scores: Scores) -> list[ThresholdCheck]:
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
            fix=f"see in the report where it errs, and what changed in the data;\n{_WITHOUT_CHAMPION}",
        )
