"""Deferring a step's failure to a gate task after it, because Kubeflow keeps no output of a task that fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from shapeline.components.lib.artifacts.types import Artifact
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError, ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

from .kfp_executor import address_of


class Verdict(Artifact):
    """Whether the run may go on. A step that writes one leaves it to the gate after it to fail."""


class VerdictFile(Stored):
    file_name = "verdict.json"

    failure: str = ""
    """The error that the step would have ended with, if any."""
    report: str = ""
    """The address of the report that explains it."""

    def raise_if_failed(self, error_type: type[DataError | ModelError]) -> None:
        if self.failure:
            error = error_type(self.failure)
            if self.report:
                error.add_note(f"The report of this run is {self.report}.")
            raise error


@contextmanager
def failure_deferred_to(verdict: Verdict | None, report: Location | None) -> Iterator[VerdictFile]:
    """Write the block's error to the verdict instead of raising it. With no verdict, it is raised."""
    result = VerdictFile(report=address_of(report) if report else "")
    try:
        yield result
    except (DataError, ModelError) as error:
        if verdict is None:
            raise
        result.failure = str(error)
        progress.detail(f"{error}\nThe gate after this step will stop the run.")
    if verdict:
        result.write(verdict)
        verdict.metadata["passed"] = not result.failure
