"""`shapeline validate`: new data against what a model trained on."""

import tempfile
from collections.abc import Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE, FindingsIndex
from shapeline.components.lib.artifacts.run_parts import find_model
from shapeline.components.lib.checks.gate import enforce
from shapeline.components.lib.checks.new_data import NewDataCheck, check_files
from shapeline.components.lib.checks.policy import Policy, ValidationOptions
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.settings import FeatureChecks, Settings
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.dataset.dataset import in_this_process
from shapeline.components.lib.report.page import write_report
from shapeline.components.lib.scoring.target import check_out_folder
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.query.commands import queried
from shapeline.pipelines.console.display import open_display
from shapeline.pipelines.spec.load import set_by_flags

_REPORT = "report.html"
_RESULTS = (FindingsIndex.file_name, REJECTED_FILE, "statistics", _REPORT)


class _Sections(Settings):
    data: DataOptions = DataOptions()
    features: dict[str, FeatureChecks] = {}
    validation: ValidationOptions = ValidationOptions()


def validate_file(model: str, data: str, out: str | None, overrides: Sequence[str]) -> None:
    folder, sections = find_model(Location(model)), set_by_flags(_Sections, overrides, {})
    policy, target = Policy(sections.validation, sections.features), Location(out) if out else None
    if target:
        check_out_folder(target, data, "validate", _RESULTS, lambda _: _holds_earlier_results(target))
    with open_display("Validating") as display, progress.listening(display), tempfile.TemporaryDirectory() as scratch:
        results = Location(scratch)
        check = NewDataCheck(folder, for_report=target is not None, policy=policy)
        with queried(data, sections.data) as source:
            findings = check_files(check, source, sections.data, results, in_this_process)
        if target:
            write_report(results / _REPORT, data, findings=results)
            for name in _RESULTS:
                (target / name).remove()
                (results / name).copy_to(target / name)
        progress.say(enforce(findings, _where_to_look(findings, target)))


def _holds_earlier_results(out: Location) -> bool:
    return FindingsIndex.is_in(out) and FindingsIndex.read(out).is_of_new_data


def _where_to_look(findings: FindingsIndex, out: Location | None) -> list[str]:
    if out is None:
        return ["Add --out DIR for a report."] if findings.verdict == "failed" else []
    rejected = f", and the bad rows are in {shown_name(out / REJECTED_FILE)}" if findings.faults else ""
    return [f"The report is {shown_name(out / _REPORT)}{rejected}."]
