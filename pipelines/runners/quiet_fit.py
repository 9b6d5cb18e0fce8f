"""Training for a caller who wants the model alone: nothing is evaluated, reported, printed or left on disk."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.core.process import process_state_restored
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.console.display import PlainDisplay
from shapeline.pipelines.console.library_logs import libraries_quiet
from shapeline.pipelines.run_folder.record import RunRecord

from .execution import Execution
from .fit import spec_for_frame
from .run import Run

if TYPE_CHECKING:
    from shapeline.components.lib.models.load import TrainedModel

_TRAINING = threading.Lock()
"""A run changes the environment and the log handlers, which the threads of a process share."""


class _QuietDisplay(PlainDisplay):
    """Keeps the warnings, and prints only under SHAPELINE_VERBOSE."""

    def say(self, text: str) -> None:
        if self.verbose:
            super().say(text)


class _UnpublishedRun(Run):
    model_folder: Location

    def _publish(self, execution: Execution) -> RunRecord:
        self.model_folder = execution.artifacts["model"]
        return self._record(execution)

    def _publish_failure(self, execution: Execution, error: ShapelineError) -> None:
        pass


@contextmanager
def _autograph_files_removed() -> Iterator[None]:
    """Saving a model makes TensorFlow write a module to the temporary folder, and a killed worker never removes it."""
    earlier = set(sys.modules)
    try:
        yield
    finally:
        for module in [sys.modules[name] for name in sys.modules.keys() - earlier if name.startswith("__autograph_")]:
            with suppress(OSError):
                Path(str(module.__file__)).unlink()
                Path(module.__cached__).unlink()
                Path(module.__cached__).parent.rmdir()


def fit_quietly(frame: object, label: list[str], spec_keys: Mapping[str, Any]) -> tuple["TrainedModel", list[str]]:
    """Run the pipeline up to the search, and give the model and the steps' warnings."""
    display = _QuietDisplay()
    with (
        _TRAINING,
        _autograph_files_removed(),
        process_state_restored(),
        libraries_quiet(),
        progress.listening(display),
        spec_for_frame(frame, label, spec_keys) as spec,
        tempfile.TemporaryDirectory(prefix="shapeline-") as out,
    ):
        if not display.verbose:
            # It counts only if TensorFlow is not imported yet. Otherwise its logs are the caller's own choice.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        run = _UnpublishedRun(spec, Location(out), "search", "local", display)
        run.complete()
        from shapeline.components.lib.models.load import TrainedModel

        return TrainedModel(run.model_folder), display.warnings
