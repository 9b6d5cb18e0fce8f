"""Warnings about a model's evaluation, in the same words in the terminal and in the report."""

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Metrics
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.tasks import task_of

from . import numbers


def all_concerns(metrics: Metrics) -> list[str]:
    found = [
        *metrics.warnings,
        seen_rows(metrics),
        known_ids(metrics),
        weak_comparison(metrics),
        never_predicted(metrics),
        *missed_aims(metrics),
    ]
    return list(filter(None, found))


def seen_rows(metrics: Metrics) -> str:
    if not metrics.seen_rows:
        return ""
    return (
        f"The model learnt from {metrics.seen_rows:,} of the {metrics.rows + metrics.seen_rows:,} {metrics.split} "
        f"rows. They are left out, and every metric is of the other {metrics.rows:,}."
    )


def known_ids(metrics: Metrics) -> str:
    if not (found := metrics.recurring_id):
        return ""
    share = numbers.percent(found.known_rows / (found.known_rows + found.unseen_rows))
    text = (
        f"The metrics hold only for known values of {quoted(found.column)}: {share} of the {metrics.split} rows have "
        "one that the model trained on. "
    )
    names = ("auc", "accuracy") if task_of(metrics).is_classification else ("r2", "rmse")
    if scores := " and ".join(
        f"{METRIC_INFO[name].title} is {numbers.metric(value, name)}"
        for name in names
        if found.unseen and (value := found.unseen.get(name)) is not None
    ):
        if found.is_estimate:
            text += f"With that column hidden, {scores}; on unseen values the model may do worse still. "
        else:
            text += f"On the {counted(found.unseen_rows, 'row')} with an unseen value, {scores}. "
    return f"{text}To test on unseen values only, set data.split.key: {found.column}."


def weak_comparison(metrics: Metrics) -> str:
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


def never_predicted(metrics: Metrics) -> str:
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


def missed_aims(metrics: Metrics) -> list[str]:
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
