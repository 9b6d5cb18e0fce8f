"""A model that has passed its gates, and the files of the version that it would be."""

import datetime
from dataclasses import dataclass

from shapeline.components.lib.artifacts.lineage import Lineage
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.versions import Version, private_folder
from shapeline.components.lib.checks.reference import write_reference
from shapeline.components.lib.core.storage import Location

from .request import REQUEST_FILE, example_request

_ONLY_FOR_DECIDING = "held_out.npz"
_NOT_COPIED_AS_THEY_ARE = {SAVED_MODEL, "schema", "statistics", "private", "tensorboard", "trained", _ONLY_FOR_DECIDING}


def utc_now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Candidate:
    name: str
    model: Location
    schema: Location
    statistics: Location
    evaluation: Location
    report: Location | None
    lineage: Lineage

    def write(self, content: Location, private: Location) -> None:
        """Write what is served to `content`, and what could give training rows back to `private`."""
        (self.model / SAVED_MODEL).copy_to(content)
        for part in set(self.model.names()) - _NOT_COPIED_AS_THEY_ARE:
            (self.model / part).copy_to(content / part)
        private_folder(self.model).copy_to(private)
        (private / _ONLY_FOR_DECIDING).remove()
        write_reference(content, self.schema, self.statistics)
        (self.evaluation / Metrics.file_name).copy_to(content / Metrics.file_name)
        if self.report:
            self.report.copy_to(content / "report.html")
        (content / REQUEST_FILE).write_text(example_request(ModelCard.read(content), content / "statistics"))
        Version(name=self.name, pushed=utc_now(), lineage=self.lineage).write(content)
