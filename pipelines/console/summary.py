"""What a finished run tells its user: the metrics, and where the results are."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Comparison, Metrics, NaiveForecast
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core.process import is_verbose
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.components.lib.core.wording import counted, duration, listed, quoted
from shapeline.components.lib.tasks import task_of
from shapeline.pipelines.run_folder.record import RunRecord

_FILES = {"rejected rows": REJECTED_FILE, "scoring report": "scoring.html", "report": "report.html"}

Line = tuple[str, str]
"""A label and its text."""


def _score(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if METRIC_INFO[name].has_unit:
        return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"
    return f"{value:.4f}"


def _comparison_lines(comparison: Comparison) -> list[str]:
    lines, source = [], ", as recorded" if comparison.obstacle else ""
    for name in comparison.judged_by:
        each = comparison.differences[name]
        score = f"{name.replace('_', ' ')} {_score(name, each.champion)}{source}"
        lines.append(f"{score}; this model: {each.standing(name)}")
    return lines or [f"not compared. {comparison.obstacle}"]


def _forecast_line(naive: NaiveForecast) -> str:
    name, series = naive.judged_by, f", by {listed(naive.key)}" if naive.key else ""
    return f"{name.replace('_', ' ')} {_score(name, naive.forecast[name])}{series}; this model: {naive.standing}"


def _headline_metrics(metrics: Metrics) -> list[str]:
    wanted = {*task_of(metrics).headline_metrics, "coverage", *(check.metric for check in metrics.thresholds)}
    return [name for name in metrics.scores if name in wanted]


def _metric_lines(metrics: Metrics, names: Iterable[str]) -> list[Line]:
    task, lines = task_of(metrics), []
    for name in names:
        if name in metrics.targets:
            beside = f"target {metrics.targets[name]:g}"
        else:
            beside = f"baseline {_score(name, metrics.baseline.get(name))}"
        score = _score(name, metrics.scores[name])
        lines.append((f"{metrics.split} {name.replace('_', ' ')}", f"{score:<10}  ({beside})"))
    if decision := metrics.decision:
        rule = "" if decision.threshold is None else f", from a probability of {decision.threshold:.4g}"
        lines.append(("positive class", quoted(decision.positive_class) + rule))
        if not decision.goal_met:
            lines.append(("warning", f"no threshold meets {decision.goal_text}"))
    for title, comparison in (("champion", metrics.champion), ("best recent", metrics.best_recent)):
        if comparison:
            lines += [(title, text) for text in _comparison_lines(comparison)]
    for title, naive in (("last value", metrics.last_value), ("previous value", metrics.previous_value)):
        if naive:
            lines.append((title, _forecast_line(naive)))
    if metrics.seen_rows:
        lines.append(("left out", f"{counted(metrics.seen_rows, 'row')} that the model trained on"))
    if metrics.label_shift:
        lines.append(("label", metrics.label_shift))
    if found := metrics.recurring_id:
        column = quoted(found.column)
        lines.append(("warning", f"the metrics hold only for known values of {column}; see data.split.key"))
    if leaks := [leak.column for leak in metrics.leaks]:
        lines.append(("warning", f"the label is leaked by {listed(leaks)}; the report says what to set"))
    if metrics.learnt_nothing:
        lines.append(("warning", "the model does no better than guessing; the report gives the likely causes"))
    if names := metrics.never_predicted:
        remedy = "`decision` moves the threshold" if "decision" in task.options else "the report says what to try"
        lines.append(("warning", f"the model never predicts {listed(names)}; {remedy}"))
    return lines


def _aligned(lines: Sequence[Line]) -> list[str]:
    width = max([14, *(len(label) for label, _ in lines)])
    return [f"  {label:<{width}}  {text}" for label, text in lines]


def metrics_summary(metrics: Metrics) -> str:
    return "\n".join(_aligned(_metric_lines(metrics, metrics.scores)))


def closing_summary(record: RunRecord, out: Location) -> str:
    lines = []
    if Metrics.is_in(out):
        metrics = Metrics.read(out)
        lines += _metric_lines(metrics, metrics.scores if is_verbose() else _headline_metrics(metrics))
    lines += _result_lines(out)
    if record.until and _has_more_to_do(record, out):
        lines.append(("to continue", "run the same command without --until"))
    return "\n".join([_headline(record, out), *_aligned(lines)])


def _headline(record: RunRecord, out: Location) -> str:
    text = f"{record.spec['name']} finished in {duration(record.seconds)}"
    if warnings := sum(len(step.warnings) for step in record.steps):
        text += f", with {counted(warnings, 'warning')} (see run.json)"
    if Manifest.is_in(out / "records"):
        manifest = Manifest.read(out / "records")
        text += ". Rows: " + ", ".join(f"{manifest.rows(split):,} {split}" for split in manifest.splits)
    return f"{text}."


def _result_lines(out: Location) -> Iterator[Line]:
    """Say what the run made, where that is, and how to use it."""
    has_model = ModelCard.is_in(out / "model")
    if has_model:
        members = ModelCard.read(out / "model").members
        yield "model", f"{counted(len(members), 'member')}, {sum(each.parameters for each in members):,} parameters"
    if PushResult.is_in(out):
        pushed = PushResult.read(out)
        yield "pushed", describe_push(pushed)
        yield "serve", f"shapeline serve {shlex.quote(display_path(Location(pushed.location).parent))}"
    elif has_model:
        yield "serve", f"shapeline serve {shlex.quote(display_path(out))}"
    if Scoring.is_in(out):
        scoring = Scoring.read(out)
        rows = counted(scoring.rows - scoring.blank_rows, "row")
        yield "scored", f"{rows}, with {display_path(Location(scoring.model))}"
        if scoring.blank_rows:
            yield "left blank", f"{counted(scoring.blank_rows, 'row')}, each with its reason"
        yield "predictions", display_path(Location(scoring.location))
    elif has_model:
        yield "predict", f"shapeline predict {shlex.quote(display_path(out))} NEW_DATA --out predictions.csv"
    if Manifest.is_in(out / "records") and not has_model:
        yield "records", f"shapeline.components.load_dataset({display_path(out / 'records')!r})"
    for label, name in _FILES.items():
        if (out / name).is_file():
            yield label, display_path(out / name)


def describe_push(pushed: PushResult) -> str:
    version = display_path(Location(pushed.location))
    if pushed.is_new:
        return f"version {pushed.version}, {version}"
    if pushed.withdrawn_as:
        return f"nothing: version {pushed.withdrawn_as} was this model, and is withdrawn"
    return f"nothing: {version} is this model"


def _has_more_to_do(record: RunRecord, out: Location) -> bool:
    if record.spec.get("predict"):
        return not Scoring.is_in(out)
    return bool(record.spec["label"]) and not Metrics.is_in(out)
