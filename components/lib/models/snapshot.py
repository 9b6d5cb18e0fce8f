"""A model's files as they were when it was loaded, since a later run may replace them or someone delete them."""

import html
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.storage import Location

from .background import BACKGROUND_FILE

_MODEL, _REPORT = "model", "report.html"
_MODEL_FILES = (ModelCard.file_name, BACKGROUND_FILE)
"""What a loaded model reads beside its SavedModel. The files that could reveal training rows stay out of pickles."""
_SAVED_MODEL_PARTS = (GRAPH_FILE, "variables", "assets")


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, bytes] = field(repr=False)
    """By their paths in a run's folder."""
    positive_class: str | None
    """That of the model's metrics. Where the spec names none it is the champion's, which model.json does not record."""

    @classmethod
    def take(cls, folder: Location, saved_model: Path) -> Self:
        """`saved_model` is the folder's SavedModel, or a local copy of it."""
        wanted = {f"{_MODEL}/{name}": folder / name for name in _MODEL_FILES}
        if folder.name == _MODEL:
            wanted[_REPORT] = folder.parent / _REPORT
        root = Location(saved_model)
        for part in _SAVED_MODEL_PARTS:
            wanted |= {f"{_MODEL}/{SAVED_MODEL}/{file.relative_to(root)}": file for file in (root / part).files()}
        metrics = Metrics.read_or_none(folder.parent if folder.name == _MODEL else folder)
        positive_class = metrics.decision.positive_class if metrics and metrics.decision else None
        return cls({path: file.read_bytes() for path, file in wanted.items() if file.is_file()}, positive_class)

    @contextmanager
    def model_folder(self) -> Iterator[Location]:
        """Write the files to a temporary folder, from which the model loads."""
        with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
            for path, content in self.files.items():
                (Location(scratch) / path).write_bytes(content)
            yield Location(scratch) / _MODEL

    @property
    def background(self) -> bytes | None:
        return self.files.get(f"{_MODEL}/{BACKGROUND_FILE}")

    def report_html(self) -> str | None:
        """Give the run's report for a notebook, in a frame so that neither page takes the other's styles."""
        if _REPORT not in self.files:
            return None
        page = html.escape(self.files[_REPORT].decode())
        return f'<iframe sandbox title="Report" srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
