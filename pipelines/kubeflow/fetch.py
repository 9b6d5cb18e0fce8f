"""`shapeline fetch`: a Kubeflow run's results, as a local run's folder."""

import json
from contextlib import ExitStack
from typing import Any

from kfp_server_api import V2beta1Run

from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.pipelines.console.summary import closing_summary
from shapeline.pipelines.run_folder.publish import RESULTS, RunFolder, report_in, with_reports
from shapeline.pipelines.run_folder.record import RunRecord, StepRecord
from shapeline.pipelines.spec.model import Spec
from shapeline.pipelines.spec.sections import SOURCES

from .client import Client, Cluster
from .remote_run import FINAL_STATES, RemoteRun, RunStatus

_PUBLISHED_OUTPUTS = {output for output, _ in RESULTS.values()}
_STEP_STATUS: dict[str, Any] = {"succeeded": "ran", "cached": "reused"}


def _with_its_schedule(client: Client, run: V2beta1Run) -> V2beta1Run:
    """Fill in what a scheduled run may leave to its recurring run."""
    has_pipeline = run.pipeline_spec or run.pipeline_version_reference
    if run.recurring_run_id and not has_pipeline:
        schedule = client.get_recurring_run(run.recurring_run_id)
        run.pipeline_spec, run.pipeline_version_reference = schedule.pipeline_spec, schedule.pipeline_version_reference
        run.runtime_config = run.runtime_config or schedule.runtime_config
    return run


def _compiled_pipeline(client: Client, run: V2beta1Run) -> dict[str, Any]:
    content, stored = run.pipeline_spec, run.pipeline_version_reference
    if not content and stored:
        content = client.get_pipeline_version(stored.pipeline_id, stored.pipeline_version_id).pipeline_spec
    # With settings for Kubernetes, the pipeline is one of two parts.
    return (content or {}).get("pipeline_spec", content or {})


def _spec_of(run: RemoteRun, answer: V2beta1Run) -> Spec:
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
    parameters |= (answer.runtime_config and answer.runtime_config.parameters) or {}
    for name, location in parameters.items():
        if location:
            *sections, key = SOURCES[name].path
            (values.setdefault(sections[0], {}) if sections else values)[key] = location
    return Spec.model_validate({"name": run.ir["pipelineInfo"]["name"]} | values)


def _final_outputs(status: RunStatus, unwanted: set[str]) -> dict[str, Location]:
    """Find a succeeded run's outputs. Each must be that of the pipeline's last task to make one, and be whole."""
    run = status.run
    if not (folder := run.files.folder()):
        raise run.files.not_found()
    producers = run.final_producers
    found = {name: _whole_output(status, task, name) for name, task in producers.items()}
    if gone := [name for name in producers if name in _PUBLISHED_OUTPUTS - unwanted and not found[name]]:
        raise SpecError(
            f"The run succeeded, but some of its results are missing from {folder}, so nothing was fetched.",
            found="\n".join(f"{name}, of the task {producers[name]}" for name in gone),
            fix="restore them, or start the run again; check whether the bucket has a rule that deletes old files",
        )
    return {name: location for name, location in found.items() if location}


def _outputs_before_failure(status: RunStatus) -> dict[str, Location]:
    """Find the latest output of each name, among the tasks that a failed run completed."""
    done = [task for task in status.run.tasks if status.states.get(task.name) in _STEP_STATUS]
    if any(task.outputs for task in done) and not status.run.files.folder():
        raise status.run.files.not_found()
    producers = {name: task.name for task in done for name in task.outputs}
    if "evaluation" not in producers:
        # It may be only the search's starting model, which the report would present as the run's.
        producers.pop("model", None)
    return {name: found for name, task in producers.items() if (found := _whole_output(status, task, name))}


def _whole_output(status: RunStatus, task: str, name: str) -> Location | None:
    return status.attempts[task].whole_output(name) if task in status.attempts else None


def _step_record(status: RunStatus, task: str) -> StepRecord:
    record = StepRecord(name=task, status=_STEP_STATUS.get(status.states[task], "failed"), seconds=0)
    if attempt := status.attempts.get(task):
        record.seconds, record.warnings = attempt.outcome.seconds, attempt.outcome.warnings
        record.metadata = {name: each.metadata for name, each in attempt.outcome.outputs.items() if each.metadata}
    return record


def _record(status: RunStatus, spec: Spec, model: Location | None) -> RunRecord:
    start, end = status.answer.created_at, status.answer.finished_at
    return RunRecord(
        status="succeeded" if status.has_succeeded else "failed",
        failure="" if status.has_succeeded else spec.hide_secrets(status.failure()),
        spec={key: value for key, value in spec.for_recording().items() if key != "kubeflow"},
        runner="kubeflow",
        until=None,
        started=start.isoformat(timespec="seconds"),
        seconds=max((end - start).total_seconds(), 0) if end else 0,
        steps=[_step_record(status, task) for task in status.states],
        versions={name: at for each in status.attempts.values() for name, at in each.outcome.versions.items()},
        platform=status.run.page,
        devices=ModelCard.read(model).devices if model else None,
    )


def _ended_run(cluster: Cluster, run_id: str, root: str | None) -> tuple[RunStatus, Spec]:
    client = cluster.connect(needs_namespace=False)
    with cluster.requesting(f"show the run {run_id}", if_absent="give the id that ends the address of the run's page"):
        answer = client.get_run(run_id)
    if answer.state not in FINAL_STATES:
        page = cluster.page(f"runs/details/{run_id}")
        raise SpecError(f"The run has not ended: it is {(answer.state or 'pending').lower()}.", fix=f"see {page}")
    elsewhere = "its outputs' addresses are in Kubeflow's UI, and `shapeline predict` reads a model there"
    with cluster.requesting(f"show the pipeline of the run {run_id}", if_absent=elsewhere):
        answer = _with_its_schedule(client, answer)
        ir = _compiled_pipeline(client, answer)
    try:
        run = RemoteRun(cluster, client, answer, ir, root)
        spec = _spec_of(run, answer)
    except (KeyError, ValueError, SpecError):
        summary = f"The run {run_id} is not of a pipeline that this Shapeline compiles from a spec."
        raise SpecError(summary, fix=elsewhere) from None
    return RunStatus(run, answer, run.files.attempts()), spec


def fetch(cluster: Cluster, run_id: str, out: Location, root: str | None, with_records: bool) -> str:
    """Copy a run's results to a folder, in place of those that it holds, and return what to tell the user."""
    folder = RunFolder(out)
    folder.refuse_if_foreign()
    status, spec = _ended_run(cluster, run_id, root)
    unwanted = {"records"} if spec.label and not with_records else set()
    made = _final_outputs(status, unwanted) if status.has_succeeded else _outputs_before_failure(status)
    record = _record(status, spec, made.get("model"))
    with full_disk_explained(out), folder.locked(), ExitStack() as copies:
        results = with_reports(made, spec, record, folder.scratch)
        results = {name: results[name] for name in (results.keys() & _PUBLISHED_OUTPUTS) - unwanted}
        if not record.failure:
            if out.is_remote:
                # A bucket's results are replaced in place, so a download must not be able to fail midway.
                results = {name: Location(copies.enter_context(at.local_copy())) for name, at in results.items()}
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
