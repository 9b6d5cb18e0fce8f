"""`shapeline predict`: new rows are read as the run read its own."""

from collections.abc import Sequence

from shapeline.components.lib.artifacts.run_parts import find_model
from shapeline.components.lib.artifacts.versions import numbered_folders
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted
from shapeline.pipelines.console.terminal import open_display
from shapeline.pipelines.spec.load import reading_options


def predict_file(
    model_folder: str, data: str, out: str, overrides: Sequence[str], keep: Sequence[str], allow_bad_rows: bool
) -> None:
    model, options = find_model(Location(model_folder)), reading_options(overrides)
    if model in numbered_folders(Location(model_folder)):
        progress.say(f"The newest version is {model.name}.")
    with open_display("Predicting") as display, progress.listening(display):
        from shapeline.components.api.predict import write_predictions

        rows = write_predictions(model, data, Location(out), options, keep, allow_bad_rows)
    progress.say(f"Wrote {counted(rows, 'row' if allow_bad_rows else 'prediction')} to {out}.")
