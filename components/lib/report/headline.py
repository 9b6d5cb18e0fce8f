"""The top of the report: how the run ended, and the warnings, which the terminal shows in the same words."""

from dataclasses import dataclass
from typing import Literal

from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Metrics, NaiveForecast
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.tasks import task_of

from . import numbers
from .run_outputs import RunOutputs

FEW_ROWS = 100


@dataclass(frozen=True)
class Headline:
    tone: Literal["good", "warning", "bad", "neutral"]
    title: str
    detail: str


def headline(run: RunOutputs, failure: str) -> Headline:
    if run.scoring:
        return _scoring_headline(run.scoring, run.findings)
    if run.findings and run.findings.is_of_new_data and (run.findings.verdict == "failed" or not failure):
        return _new_data_headline(run.findings)
    if run.findings and run.findings.verdict == "failed":
        return Headline("bad", "Validation stopped the run", run.findings.summary)
    if run.metrics and (run.metrics.failed_gates or not failure):
        return _model_headline(run.metrics, run.card)
    if run.metrics and any(reason in failure for reason in run.metrics.reasons_not_to_push):
        return Headline("bad", "The model was not pushed", " ".join(run.metrics.reasons_not_to_push))
    if failure:
        return Headline("bad", "The run stopped", "What it had found until then is below.")
    if run.card:
        return Headline("neutral", "The model is trained", "The run ended before the model was tested.")
    if run.manifest:
        rows = sum(map(run.manifest.rows, run.manifest.splits))
        detail = f"{counted(rows, 'validated row')} in {counted(len(run.manifest.shards), 'TFRecord shard')}."
        return Headline("good", "The records are ready", f"{detail} No model was trained.")
    if run.findings:
        return Headline("good", "The data passed", run.findings.summary)
    return Headline("neutral", "The data is not validated yet", "The run ended before validate_data.")


def _new_data_headline(findings: FindingsIndex) -> Headline:
    if findings.verdict == "failed":
        return Headline("bad", "The new data failed validation", findings.summary)
    if findings.faults or any(anomaly.severity == "error" for anomaly in findings.anomalies):
        return Headline("warning", "The new data passed with errors that the settings allow", findings.summary)
    return Headline("good", "The new data passed", findings.summary)


def _scoring_headline(scoring: Scoring, findings: FindingsIndex | None) -> Headline:
    title = f"{counted(scoring.rows - scoring.blank_rows, 'row was', 'rows were')} scored"
    blank = f" {counted(scoring.blank_rows, 'row has', 'rows have')} a blank prediction." if scoring.blank_rows else ""
    if findings is None:
        return Headline("warning" if blank else "neutral", title, f"They were not checked for drift.{blank}")
    return Headline("warning" if blank or findings.verdict != "passed" else "good", title, findings.summary + blank)


def _leading_metric(metrics: Metrics) -> str:
    """Accuracy leads, unless guessing matches it: then the classes are too imbalanced for it to say much."""
    if (first := task_of(metrics).headline_metrics[0]) != "accuracy":
        return first
    says_little = (metrics.scores["accuracy"] or 0) <= (metrics.baseline["accuracy"] or 0)
    return "balanced_accuracy" if says_little and "balanced_accuracy" in metrics.scores else "accuracy"


def _beats_baseline(metrics: Metrics) -> bool:
    loss = task_of(metrics).loss.metric
    return (metrics.scores[loss] or 0) < (metrics.baseline[loss] or 0)


def _result(metrics: Metrics) -> str:
    first, scores = _leading_metric(metrics), metrics.scores
    own, baseline = (numbers.metric(each[first], first) for each in (scores, metrics.baseline))
    text = (
        f"{METRIC_INFO[first].title} is {own} on {counted(metrics.rows, f'{metrics.split} row')}, "
        f"against {baseline} for always predicting {task_of(metrics).baseline_answer}."
    )
    if metrics.decision and scores["recall"]:
        recall, precision = (numbers.percent(scores[name]) for name in ("recall", "precision"))
        positive = quoted(metrics.decision.positive_class)
        text += f" It finds {recall} of the {positive} rows, with a precision of {precision}."
    if metrics.label_shift and not metrics.learnt_nothing and not _beats_baseline(metrics):
        auc = f", with an AUC of {scores['auc']:.2f}" if scores.get("auc") else ""
        text += f" It ranks better than chance{auc}."
    return " ".join(filter(None, [text, metrics.label_shift, _known_ids(metrics)]))


def _model_headline(metrics: Metrics, card: ModelCard | None) -> Headline:
    if missed := metrics.missed:
        detail = " ".join(
            f"{METRIC_INFO[check.metric].title} must be {check.requirement}, and is {check.outcome}."
            for check in missed
        )
        return Headline("bad", f"The model missed {'a threshold' if len(missed) == 1 else 'its thresholds'}", detail)
    champion = metrics.champion
    if lost := metrics.lost_comparisons:
        other = "the champion" if champion and champion.worse_in else "the best recent version"
        return Headline("bad", f"The model is worse than {other}", " ".join(f"{line}." for line in lost))
    detail, loss = _result(metrics), task_of(metrics).loss.metric
    if leaks := metrics.leaks:
        return Headline("warning", f"{quoted(leaks[0].column)} leaks the label", f"{detail} {leaks[0].fix}")
    if metrics.learnt_nothing:
        return Headline("warning", "The model does no better than guessing", detail)
    if names := metrics.never_predicted:
        classes = listed(names) if len(names) <= 2 else f"{len(names):,} of the classes"
        return Headline("warning", f"The model never predicts {classes}", detail)
    if metrics.decision and not metrics.decision.goal_met:
        return Headline("warning", "No threshold meets the decision's goal", detail)
    is_calibrated = not (card and card.has_tilted_probabilities)
    if is_calibrated and not _beats_baseline(metrics):
        if metrics.label_shift:
            changed = task_of(metrics).label_statistic
            return Headline("warning", f"The model ranks better than chance, but the label's {changed} changed", detail)
        return Headline("warning", f"{METRIC_INFO[loss].title} is no better than the baseline's", detail)
    if metrics.split != "test":
        return Headline("warning", "The model is untested", detail)
    if no_better := _no_better_than_last_value(metrics):
        return Headline("warning", "The model does no better than the last known value", f"{detail} {no_better}")
    if champion and champion.judged_by:
        first = champion.judged_by[0]
        is_better = champion.differences[first].standing(first) == "better"
        title = "The model beats the champion" if is_better else "The model is not clearly worse than the champion"
        return Headline("good", title, f"{detail} {champion.describe(first)}.")
    return Headline("good", f"The model {'met its thresholds' if metrics.thresholds else 'beats the baseline'}", detail)


def caveats(run: RunOutputs) -> list[str]:
    """List what could make the metrics misleading."""
    notes = []
    if metrics := run.metrics:
        if metrics.split != "test":
            notes.append(
                f"There are no test rows. The metrics are those of the {metrics.split} split, and are optimistic."
            )
        elif metrics.rows < FEW_ROWS:
            notes.append(f"With only {counted(metrics.rows, 'test row')}, the metrics are noisy.")
        in_headline = "" if metrics.reasons_not_to_push else _model_headline(metrics, run.card).detail
        notes += [note for note in metric_warnings(metrics) if note not in in_headline]
    if card := run.card:
        notes += card.warnings
        if card.has_tilted_probabilities:
            notes.append(
                "An earlier release trained this model, with its class weights in the loss. That biases its "
                "probabilities towards the heavier classes, and raises its log loss. Retrain it for calibrated ones."
            )
    if (findings := run.findings) and findings.verdict != "failed":
        if rejected := sum(findings.rows_rejected.values()):
            notes.append(f"{counted(rejected, 'row was', 'rows were')} rejected, and kept in rejected.csv.")
        notes += [anomaly.summary for anomaly in findings.anomalies if anomaly.severity == "error"]
        notes += findings.warnings
        notes += [each.summary for each in findings.anomalies if each.severity == "warning" and not each.is_drift]
    return notes


def metric_warnings(metrics: Metrics) -> list[str]:
    found = [
        *metrics.warnings,
        _seen_rows(metrics),
        _known_ids(metrics),
        _no_better_than_last_value(metrics),
        _weak_comparison(metrics),
        _never_predicted(metrics),
        *_missed_goals(metrics),
    ]
    return list(filter(None, found))


def _seen_rows(metrics: Metrics) -> str:
    if not metrics.seen_rows:
        return ""
    return (
        f"The model trained on {metrics.seen_rows:,} of the {metrics.rows + metrics.seen_rows:,} {metrics.split} "
        f"rows. They are left out, and every metric is of the other {metrics.rows:,}."
    )


def _known_ids(metrics: Metrics) -> str:
    if not (found := metrics.recurring_id):
        return ""
    share = numbers.percent(found.known_rows / (found.known_rows + found.unseen_rows))
    text = (
        f"The metrics hold only for known values of {quoted(found.column)}: {share} of the {metrics.split} rows have "
        "one that the model trained on. "
    )
    if scores := " and ".join(
        f"{METRIC_INFO[name].title} is {numbers.metric(value, name)}"
        for name in task_of(metrics).unseen_id_metrics
        if found.unseen and (value := found.unseen.get(name)) is not None
    ):
        if found.is_estimate:
            text += f"With that column hidden, {scores}; on unseen values the model may do worse still. "
        else:
            text += f"On the {counted(found.unseen_rows, 'row')} with an unseen value, {scores}. "
    return f"{text}To test on unseen values only, set data.split.key: {found.column}."


def _against_forecast(naive: NaiveForecast, value: str) -> str:
    name = naive.judged_by
    own, other = (numbers.metric(each[name], name) for each in (naive.model, naive.forecast))
    series = f" for each {listed(naive.key)}" if naive.key else ""
    return (
        f"Repeating {value}{series} does at least as well: {METRIC_INFO[name].title} is {other}, and the model's {own}."
    )


def _no_better_than_last_value(metrics: Metrics) -> str:
    if metrics.learnt_nothing or not (naive := metrics.last_value) or naive.is_beaten:
        return ""
    return f"{_against_forecast(naive, 'the last label in the training data')} Try earlier labels as features."


def forecast_summary(metrics: Metrics) -> str:
    """Say whether the model beats the naive forecasts, and what to try if it does not."""
    last, previous = metrics.last_value, metrics.previous_value
    if last and not last.is_beaten:
        return "The model does no better than repeating the last label in the training data."
    if previous and not previous.is_beaten:
        advice = "If that label is known when you predict, add it as a feature."
        return f"{_against_forecast(previous, 'the previous label')} {advice}"
    return ""


def _weak_comparison(metrics: Metrics) -> str:
    """Say what kept the two models from being compared fairly on the same rows, or return nothing."""
    if not (champion := metrics.champion):
        return ""
    if champion.obstacle and champion.differences:
        return f"The model is compared with the champion's recorded metrics, not on the same rows. {champion.obstacle}"
    if champion.obstacle:
        return f"The model is not compared with the champion. {champion.obstacle}"
    if champion.seen_rows is None:
        return "The champion has no record of its train rows. If it trained on these, the comparison favours it."
    return ""


def _never_predicted(metrics: Metrics) -> str:
    """Name the classes that are never predicted, and the fix."""
    if not (names := metrics.never_predicted):
        return ""
    rows = sum(int(metrics.outputs[name]["rows"] or 0) for name in names)
    task = task_of(metrics)
    fix = task.never_predicted_fix
    if metrics.decision and metrics.decision.goal:
        fix = f"Change `decision`, which is {{{metrics.decision.goal_text}}}."
    found = counted(rows, f"{metrics.split} row has", f"{metrics.split} rows have")
    if not task.is_single_label and len(names) > 1:
        found = f"some {metrics.split} rows have"
    return f"The model never predicts {listed(names)}, though {found} {'it' if len(names) == 1 else 'them'}. {fix}"


def _missed_goals(metrics: Metrics) -> list[str]:
    """List what `decision` or `intervals` asked for and the test rows do not confirm."""
    notes = []
    goal = metrics.decision.goal if metrics.decision and metrics.decision.goal_met else {}
    for name in ("precision", "recall"):
        least, value = float(goal.get(f"min_{name}", 0)), metrics.scores.get(name)
        if value is not None and value < least:
            notes.append(
                f"`decision` asks for a {name} of {least:g}, which the held-out rows met, but on the "
                f"{metrics.split} rows it is {value:.3f}. To require it there, set evaluate.thresholds.{name}."
            )
    if metrics.intervals and (coverage := metrics.scores["coverage"]) is not None:
        _, at_most = metrics.confidence.get("coverage", (coverage, coverage))
        if at_most < metrics.intervals.level:
            notes.append(
                f"The intervals cover {numbers.percent(coverage)} of the {metrics.split} labels, and `intervals` asks "
                f"for {numbers.percent(metrics.intervals.level)}. The held-out rows are too few, or unlike these."
            )
    return notes
