"""`shapeline fetch`: a Kubeflow run's results, as a local run's folder."""

import datetime
import json
from typing import Any

from kfp_server_api import V2beta1Run

from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError, StorageError
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.pipelines.console.summary import closing_summary
from shapeline.pipelines.run_folder.publish import RESULTS, RunFolder, report_in, with_reports
from shapeline.pipelines.run_folder.record import RunRecord, StepRecord
from shapeline.pipelines.spec.model import Spec
from shapeline.pipelines.spec.sections import SOURCES

from .client import Client, Cluster
from .remote_run import RemoteRun, find_output

_ACCESS_FIX = "give this shell the store's credentials and, unless it is AWS's or Google's, AWS_ENDPOINT_URL"


def _compiled_pipeline(client: Client, run: V2beta1Run) -> dict[str, Any]:
    content, stored = run.pipeline_spec, run.pipeline_version_reference
    if not content and stored:
        content = client.get_pipeline_version(stored.pipeline_id, stored.pipeline_version_id).pipeline_spec
    # With settings for Kubernetes, the pipeline is one of two parts.
    return (content or {}).get("pipeline_spec", content or {})


def _spec_of(run: RemoteRun) -> Spec:
    """Put the spec together again from the steps' settings and the run's parameters."""
    values: dict[str, Any] = {}
    for task in run.tasks:
        settings, section = json.loads(task.parameters["settings"]), STEPS[task.step.name].section
        own = task.step.options_type.model_fields if section else {}
        for key, value in settings.items():
            if key in own:
                values.setdefault(section, {})[key] = value
            elif key in Spec.model_fields or key == "title":
                values.setdefault("name" if key == "title" else key, value)
    declared = run.ir["root"]["inputDefinitions"]["parameters"]
    parameters = {name: each.get("defaultValue") for name, each in declared.items()}
    parameters |= (run.run.runtime_config and run.run.runtime_config.parameters) or {}
    for name, location in parameters.items():
        if location:
            *sections, key = SOURCES[name].path
            (values.setdefault(sections[0], {}) if sections else values)[key] = location
    return Spec.model_validate({"name": run.ir["pipelineInfo"]["name"]} | values)


def _outputs(run: RemoteRun) -> dict[str, Location]:
    """Find the latest output of each name, among those of the tasks that succeeded."""
    states = run.states()
    producers = {
        output: task.name for task in run.tasks if states.get(task.name) == "succeeded" for output in task.outputs
    }
    if not producers:
        return {}
    try:
        folder = run.folder
    except StorageError as error:
        raise StorageError(
            f"Cannot read {' or '.join(run.roots)}.", found=str(error.__cause__), fix=_ACCESS_FIX
        ) from error
    if not folder:
        raise SpecError(
            f"The run's outputs are not below {' or '.join(run.roots)}.",
            fix=f"name the cluster's pipeline root in --root; also {_ACCESS_FIX}",
        )
    found = {output: find_output(folder, task, output) for output, task in producers.items()}
    if gone := sorted({output for output, _ in RESULTS.values() if output in found and not found[output]}):
        raise SpecError(f"Some of the run's outputs are no longer in {folder}.", found=", ".join(gone))
    return {output: location for output, location in found.items() if location}


def _seconds(start: datetime.datetime | None, end: datetime.datetime | None) -> float:
    return max((end - start).total_seconds(), 0) if start and end else 0


def _record(run: RemoteRun, spec: Spec, model: Location | None) -> RunRecord:
    states, succeeded = run.states(), run.run.state == "SUCCEEDED"
    steps = [
        StepRecord(
            name=name,
            status="ran" if states[name] == "succeeded" else "failed",
            seconds=_seconds(node.start_time, node.end_time),
        )
        for name, node in run.steps.items()
    ]
    return RunRecord(
        status="succeeded" if succeeded else "failed",
        failure="" if succeeded else spec.hide_secrets(run.failure()),
        spec={key: value for key, value in spec.for_recording().items() if key != "kubeflow"},
        runner="kubeflow",
        until=None,
        started=run.run.created_at.isoformat(timespec="seconds"),
        seconds=_seconds(run.run.created_at, run.run.finished_at),
        steps=steps,
        versions={},
        platform=run.page,
        devices=ModelCard.read(model).devices if model else None,
    )


def _ended_run(cluster: Cluster, run_id: str, root: str | None) -> tuple[RemoteRun, Spec]:
    client = cluster.connect(needs_namespace=False)
    with cluster.requesting(f"show the run {run_id}", if_absent="give the id that ends the address of the run's page"):
        found = client.get_run(run_id)
        run = RemoteRun(cluster, client, found, _compiled_pipeline(client, found), root)
    if not run.has_ended:
        raise SpecError(f"The run has not ended: it is {(found.state or 'pending').lower()}.", fix=f"see {run.page}")
    try:
        return run, _spec_of(run)
    except (KeyError, ValueError, SpecError):
        raise SpecError(
            f"The run {run_id} is not of a pipeline that this Shapeline compiles from a spec.",
            fix="its outputs' addresses are in Kubeflow's UI, and `shapeline predict` reads a model there",
        ) from None


def fetch(cluster: Cluster, run_id: str, out: Location, root: str | None, with_records: bool) -> str:
    """Copy a run's results to a folder, in place of those that it holds, and return what to tell the user."""
    folder = RunFolder(out)
    folder.refuse_if_foreign()
    run, spec = _ended_run(cluster, run_id, root)
    made = _outputs(run)
    record = _record(run, spec, made.get("model"))
    with full_disk_explained(out), folder.locked():
        results = with_reports(made, spec, record, folder.scratch)
        if spec.label and not with_records:
            results.pop("records", None)
        if not record.failure:
            folder.publish(results, [], record)
            return closing_summary(record, out)
        shown = folder.publish_failure(results, record)
    progress.warn(record.failure)
    lines = [f"The run did not succeed. Its report is {display_path(report_in(shown, results))}."]
    if "pushed" in made:
        lines.append(f"The model had passed by then, and is pushed as {PushResult.read(made['pushed']).location}.")
    if (shown / "rejected.csv").is_file():
        lines.append(f"Its rejected rows are in {display_path(shown / 'rejected.csv')}.")
    if shown != out:
        lines.append(f"The results at the top of {display_path(out)} are still those of an earlier run.")
    return "\n".join(lines)
