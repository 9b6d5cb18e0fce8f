"""`shapeline validate`: new data against what a model trained on."""

import tempfile
from collections.abc import Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE, FindingsIndex
from shapeline.components.lib.artifacts.model_folder import find_model
from shapeline.components.lib.checks.announce import announce
from shapeline.components.lib.checks.new_data import NewDataCheck
from shapeline.components.lib.checks.policy import Policy, ValidationOptions
from shapeline.components.lib.checks.source import check_source
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import FeatureChecks, Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.base.sources import resolve, shown_name
from shapeline.components.lib.reading.for_model import in_this_process
from shapeline.components.lib.report.page import write_report
from shapeline.components.lib.scoring.target import refuse_as_output
from shapeline.pipelines.console.terminal import open_display
from shapeline.pipelines.spec.load import set_by_flags

_REPORT = "report.html"
_RESULTS = (FindingsIndex.file_name, REJECTED_FILE, "statistics", _REPORT)


class _Sections(Settings):
    data: DataOptions = DataOptions()
    features: dict[str, FeatureChecks] = {}
    validation: ValidationOptions = ValidationOptions()


def validate_file(model: str, data: str, out: str | None, overrides: Sequence[str]) -> None:
    folder, sections = find_model(Location(model)), set_by_flags(_Sections, overrides, {})
    policy = Policy(sections.validation, sections.features)
    target = _checked_target(Location(out), data) if out else None
    with open_display("Validating") as display, progress.listening(display), tempfile.TemporaryDirectory() as scratch:
        results = Location(scratch)
        check = NewDataCheck(folder, for_report=target is not None, policy=policy)
        found = check_source(check, data, sections.data, results, in_this_process)
        if target:
            write_report(results / _REPORT, data, findings=results)
            for name in _RESULTS:
                (target / name).remove()
                (results / name).copy_to(target / name)
        announce(found, _where_to_look(found, target))


def _checked_target(out: Location, data: str) -> Location:
    """Refuse a folder in which the results would replace anything but those of an earlier check."""
    refuse_as_output(out / _REPORT, data)
    taken = [name for name in _RESULTS if (out / name).exists()]
    if out.is_file():
        problem = "is a file"
    elif out / REJECTED_FILE in resolve(data):
        problem = f"holds the {REJECTED_FILE} that is being checked"
    elif taken and not (FindingsIndex.is_in(out) and FindingsIndex.read(out).is_of_new_data):
        problem = f"already holds {taken[0]}, which `shapeline validate` did not write"
    else:
        return out
    raise SpecError(f"Cannot write the results to {out}: it {problem}.", fix="give --out a new folder")


def _where_to_look(found: FindingsIndex, out: Location | None) -> list[str]:
    if out is None:
        return ["Add --out DIR for a report."] if found.verdict == "failed" else []
    rejected = f", and the bad rows are in {shown_name(out / REJECTED_FILE)}" if found.faults else ""
    return [f"The report is {shown_name(out / _REPORT)}{rejected}."]
