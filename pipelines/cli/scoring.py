"""`shapeline predict` and `shapeline evaluate`: an existing model on new rows, which are read as its own were."""

from collections.abc import Sequence
from pathlib import Path

from shapeline.components.evaluate.gates import raise_if_stopped
from shapeline.components.evaluate.settings import EvaluationOptions, EvaluationSettings
from shapeline.components.lib.artifacts.metrics import Diagnostics, Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.run_parts import find_model, run_record_in
from shapeline.components.lib.artifacts.versions import numbered_folders
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.components.lib.core.wording import counted, printable
from shapeline.components.lib.scoring.target import check_out_folder
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.query.commands import queried
from shapeline.pipelines.console.display import open_display
from shapeline.pipelines.console.summary import metrics_summary
from shapeline.pipelines.spec.load import reading_options, set_by_flags

_REPORT = "report.html"
_RESULTS = (Diagnostics.file_name, Metrics.file_name, _REPORT)


class _Evaluation(EvaluationOptions):
    champion: str | None = None


class _Sections(Settings):
    data: DataOptions = DataOptions()
    evaluate: _Evaluation = _Evaluation()


def predict_file(
    model_folder: str,
    data: str,
    out: str,
    overrides: Sequence[str],
    keep: Sequence[str],
    allow_bad_rows: bool,
    explain: int = 0,
    explain_output: str | None = None,
) -> None:
    model, options = find_model(Location(model_folder)), reading_options(overrides)
    if model in numbered_folders(Location(model_folder)):
        progress.say(f"The newest version is {model.name}.")
    with open_display("Predicting") as display, progress.listening(display), queried(data, options) as source:
        from shapeline.components.lib.scoring.job import write_predictions

        rows = write_predictions(model, source, Location(out), options, keep, allow_bad_rows, explain, explain_output)
    progress.say(f"Wrote {counted(rows, 'row' if allow_bad_rows else 'prediction')} to {out}.")


def evaluate_file(model_folder: str, data: str, out: str, overrides: Sequence[str]) -> None:
    model, folder = find_model(Location(model_folder)), Location(out)
    _check_out(folder, data)
    sections = set_by_flags(_Sections, overrides, {})
    champion = find_model(Location(sections.evaluate.champion)) if sections.evaluate.champion else None
    name = f"{Path(model_folder).name} on {Path(data).name}"
    settings = EvaluationSettings(name=name, **sections.evaluate.model_dump(exclude={"champion"}))
    with open_display("Evaluating") as display, progress.listening(display):
        from shapeline.components.evaluate.new_data import evaluate_new_data

        with queried(data, sections.data) as source, full_disk_explained(folder):
            metrics = evaluate_new_data(model, source, folder, sections.data, settings, champion)
    print(printable(f"{metrics_summary(metrics)}\n\nThe report is {display_path(folder / _REPORT)}."))
    raise_if_stopped(metrics)


def _check_out(out: Location, data: str) -> None:
    if run_record_in(out) or ModelCard.is_in(out):
        raise SpecError(
            f"Cannot write the results to {out}: it holds a model's own results, which would be overwritten.",
            fix="give --out a folder of its own",
        )
    check_out_folder(out, data, "evaluate", _RESULTS, lambda name: _is_earlier_result(out, name))


def _is_earlier_result(out: Location, name: str) -> bool:
    try:
        # Only an evaluation writes this file, and it writes it first.
        Diagnostics.read(out)
        if name == Metrics.file_name:
            Metrics.read(out)
    except (DataError, SpecError):
        return False
    return name != _REPORT or ((out / name).is_file() and b"Shapeline report" in (out / name).read_bytes())
