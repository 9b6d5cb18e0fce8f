"""What a finished run tells its user: the result, where things are, and what to do next."""

import shlex
from collections.abc import Sequence

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import Comparison, Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, duration, listed, quoted
from shapeline.pipelines.run_folder.paths import display_path
from shapeline.pipelines.run_folder.record import RunRecord


def _score(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if name in ("rmse", "mae"):
        return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"
    return f"{value:.4f}"


def _comparison_lines(comparison: Comparison) -> list[str]:
    lines, source = [], ", as recorded" if comparison.obstacle else ""
    for name in comparison.judged_by:
        each = comparison.differences[name]
        figure = f"{name.replace('_', ' ')} {_score(name, each.champion)}{source}"
        lines.append(f"{figure}; this model: {each.standing(name)}")
    return lines or [f"not compared. {comparison.obstacle}"]


def _metric_lines(metrics: Metrics) -> list[tuple[str, str]]:
    guess = "the mean" if metrics.task == "regression" else "class shares"
    lines = []
    for name, value in metrics.scores.items():
        if name == "coverage" and metrics.intervals:
            beside = f"{metrics.intervals.level:g} asked for"
        else:
            beside = f"{_score(name, metrics.baseline.get(name))} by guessing {guess}"
        lines.append((f"{metrics.split} {name.replace('_', ' ')}", f"{_score(name, value):<10}  ({beside})"))
    if decision := metrics.decision:
        rule = "" if decision.threshold is None else f", from a probability of {decision.threshold:.4g}"
        lines.append(("positive class", quoted(decision.positive_class) + rule))
        if not decision.goal_met:
            lines.append(("warning", f"no threshold meets {decision.goal_text}"))
    for title, comparison in (("champion", metrics.champion), ("best recent", metrics.best_recent)):
        if comparison:
            lines += [(title, text) for text in _comparison_lines(comparison)]
    if metrics.seen_rows:
        lines.append(("left out", f"{counted(metrics.seen_rows, 'row')} that the model learnt from"))
    if metrics.label_shift:
        lines.append(("label", metrics.label_shift))
    if found := metrics.recurring_id:
        lines.append(("warning", f"the figures hold for known values of {quoted(found.column)}; see data.split.key"))
    if leaks := [leak.column for leak in metrics.leaks]:
        lines.append(("warning", f"the label is given away by {listed(leaks)}; the report says what to set"))
    if metrics.learnt_nothing:
        lines.append(("warning", "the model does no better than guessing; the report gives the likely causes"))
    if names := metrics.never_predicted:
        remedy = "`decision` moves the threshold" if metrics.task == "binary" else "the report says what to try"
        lines.append(("warning", f"the model never predicts {listed(names)}; {remedy}"))
    return lines


def _scoring_lines(scoring: Scoring) -> list[tuple[str, str]]:
    rows = counted(scoring.rows - scoring.blank_rows, "row")
    lines = [("scored", f"{rows}, with {display_path(Location(scoring.model))}")]
    if scoring.blank_rows:
        lines.append(("left blank", f"{counted(scoring.blank_rows, 'row')}, each with its reason"))
    return lines


def _has_more_to_do(record: RunRecord, out: Location) -> bool:
    if record.spec.get("predict"):
        return not Scoring.is_in(out)
    return bool(record.spec["label"]) and not Metrics.is_in(out)


def _laid_out(lines: Sequence[tuple[str, str]]) -> list[str]:
    width = max([16, *(len(label) for label, _ in lines)])
    return [f"  {label:<{width}}  {text}" for label, text in lines]


def metrics_summary(metrics: Metrics) -> str:
    return "\n".join(_laid_out(_metric_lines(metrics)))


def closing_summary(record: RunRecord, out: Location) -> str:
    reused = sum(step.status == "reused" for step in record.steps)
    headline = f"{record.spec['name']} finished in {duration(record.seconds)}"
    headline += f"; {reused} of {len(record.steps)} steps were reused." if reused else "."
    lines: list[tuple[str, str]] = []
    next_steps = {"read the report": display_path(out / "report.html")}
    if Metrics.is_in(out):
        lines += _metric_lines(Metrics.read(out))
    if ModelCard.is_in(out / "model"):
        card = ModelCard.read(out / "model")
        members = counted(len(card.members), "member")
        parameters = sum(member.parameters for member in card.members)
        lines.append(("model", f"{members}, {parameters:,} parameters"))
        next_steps["predict"] = f"shapeline predict {shlex.quote(display_path(out))} NEW_DATA --out predictions.csv"
        next_steps["serve"] = display_path(out / "model" / "saved_model")
    if Manifest.is_in(out / "records"):
        manifest = Manifest.read(out / "records")
        lines.append(("rows", ", ".join(f"{manifest.rows(split):,} {split}" for split in manifest.splits)))
        if "predict" not in next_steps:
            next_steps["load the records"] = f"shapeline.components.load_dataset({display_path(out / 'records')!r})"
    if PushResult.is_in(out):
        pushed = PushResult.read(out)
        next_steps["serve"] = version = display_path(Location(pushed.location))
        nothing = f"{version} is this model"
        if pushed.withdrawn_as:
            nothing = f"version {pushed.withdrawn_as} was this model, and is withdrawn"
        lines.append(("pushed", f"version {pushed.version}, {version}" if pushed.is_new else f"nothing: {nothing}"))
    if Scoring.is_in(out):
        scoring = Scoring.read(out)
        lines += _scoring_lines(scoring)
        next_steps.pop("predict", None)
        next_steps["use the predictions"] = display_path(Location(scoring.location))
    if (out / "scoring.html").is_file():
        next_steps["check the scoring"] = display_path(out / "scoring.html")
    if (out / "rejected.csv").is_file():
        next_steps["see rejected rows"] = display_path(out / "rejected.csv")
    if warnings := sum(len(step.warnings) for step in record.steps):
        lines.append(("warnings", f"{warnings}, listed in run.json"))
    if record.until and _has_more_to_do(record, out):
        next_steps["carry on"] = "run the same command without --until"
    results = [*_laid_out(lines), ""] if lines else []
    return "\n".join([headline, "", *results, "Next:", *_laid_out(list(next_steps.items()))])
