"""`shapeline submit`: a run, a recurring run or a pipeline version on Kubeflow."""

import datetime
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import kfp
from google.protobuf.json_format import MessageToDict
from kfp.dsl.graph_component import GraphComponent
from kfp_server_api import V2beta1PipelineVersion, V2beta1RecurringRun

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.pipelines.graph.build import build_pipeline
from shapeline.pipelines.graph.cluster_checks import check_for_kubeflow, check_gpu_numbers
from shapeline.pipelines.graph.pods import image_for, launcher_root
from shapeline.pipelines.spec.model import Spec

from .client import Cluster, Version
from .compile import ir_text
from .upload import local_paths, staged, staging_area
from .wait import wait_for

_OLDEST = (2, 4, 1)
_FIRST_WITH_RETRY_POLICY = (2, 18, 2)

_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_CRON_FIELD = r"(?:[\d*?,/-]|[A-Za-z]{3})+"
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


@dataclass(frozen=True)
class Request:
    """The flags of `shapeline submit` that say what to make."""

    experiment: str | None = None
    wait: bool = False
    upload: bool = False
    schedule: str | None = None


def _check(spec: Spec, request: Request) -> None:
    if request.wait and (request.upload or request.schedule):
        raise SpecError("--upload and --schedule start no run now, so there is none to wait for.", fix="drop --wait")
    check_gpu_numbers(spec)
    check_for_kubeflow(spec)
    image = image_for(spec.kubeflow, has_gpu=False)
    if not spec.kubeflow.image:
        progress.warn(f"The nodes must already hold {image}. Otherwise push it, and name it in kubeflow.image.")
    if not spec.label and not spec.only_scores:
        progress.say("The spec has no label, so the pipeline ends at write_tfrecords.")
    if request.schedule and (local := local_paths(spec)):
        progress.warn(f"Every run will read today's copy of {', '.join(local)}. For new data, give URIs.")


def _upload_version(cluster: Cluster, client: kfp.Client, file: str, name: str, stamp: str) -> V2beta1PipelineVersion:
    # The client's own look-up by name leaves out the namespace.
    named = json.dumps({"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]})
    if found := client.list_pipelines(filter=named, namespace=cluster.namespace).pipelines:
        return client.upload_pipeline_version(file, f"{name}-{stamp}", pipeline_id=found[0].pipeline_id)
    pipeline = client.upload_pipeline(file, name, namespace=cluster.namespace)
    return client.list_pipeline_versions(pipeline.pipeline_id).pipeline_versions[0]


def submit(spec: Spec, cluster: Cluster, request: Request, show_page: Callable[[str], None]) -> None:
    """Stage the spec's local files, and make what was asked for. `show_page` gets the address of each thing's page."""
    trigger = _trigger_of(request.schedule) if request.schedule is not None else None
    _check(spec, request)
    area = staging_area(spec)
    client = cluster.connect()
    _check_version(client.version, spec)
    spec = staged(spec, area) if area else spec
    pipeline = build_pipeline(spec)
    _retry_failures(client.version, pipeline)
    stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S")
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        file = Path(scratch) / f"{spec.slug}.yaml"
        file.write_text(ir_text(pipeline), encoding="utf-8")
        job: dict[str, object] = {"pipeline_package_path": str(file)}
        if request.upload:
            with cluster.requesting("store the pipeline"):
                version = _upload_version(cluster, client, str(file), spec.slug, stamp)
            job = {"pipeline_id": version.pipeline_id, "version_id": version.pipeline_version_id}
            progress.say(f"Uploaded {version.display_name}.")
            show_page(cluster.page(f"pipelines/details/{version.pipeline_id}/version/{version.pipeline_version_id}"))
            if not trigger:
                return
        with cluster.requesting("open the experiment"):
            experiment = client.create_experiment(request.experiment or spec.name, namespace=cluster.namespace)
        job |= {
            "params": spec.parameters(),
            "pipeline_root": launcher_root(spec.kubeflow),
            "service_account": spec.kubeflow.service_account,
        }
        if trigger:
            recurring = _replace_schedule(cluster, client, spec.slug, experiment.experiment_id, **job, **trigger)
            show_page(cluster.page(f"recurringrun/details/{recurring}"))
            return
        with cluster.requesting("start the run"):
            run = client.run_pipeline(experiment.experiment_id, job_name=f"{spec.slug}-{stamp}", **job)
    progress.say(f"Started {run.display_name}.")
    show_page(cluster.page(f"runs/details/{run.run_id}"))
    if request.wait:
        wait_for(cluster, client, run, MessageToDict(pipeline.pipeline_spec))


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _check_version(version: Version | None, spec: Spec) -> None:
    if not version or version >= _OLDEST:
        return
    options, summary = spec.kubeflow, f"This Kubeflow Pipelines is {_dotted(version)}"
    retries = any(each.retries for each in (options, *options.steps.values()))
    if keys := [f"kubeflow.{key}" for key, used in (("secrets", options.secrets), ("retries", retries)) if used]:
        raise SpecError(f"{summary}, which cannot honour {' or '.join(keys)}.", expected=f"{_dotted(_OLDEST)} or later")
    progress.warn(f"{summary}, and the oldest that Shapeline supports is {_dotted(_OLDEST)}.")


def _retry_failures(version: Version | None, pipeline: GraphComponent) -> None:
    """Have failed steps retried, and not only lost pods, where both the server and KFP's SDK can be told to."""
    tasks = pipeline.pipeline_spec.root.dag.tasks
    # A gate would only fail again.
    retried = [task.retry_policy for name, task in tasks.items() if "-gate" not in name]
    if not (retried := [each for each in retried if each.max_retry_count]):
        return
    if version and version >= _FIRST_WITH_RETRY_POLICY and hasattr(retried[0], "policy"):
        for each in retried:
            each.policy = each.POLICY_ALWAYS
    else:
        progress.say(
            "A stock Kubeflow may retry only a step whose pod is lost. To have a step that fails retried too, remove"
            " retryPolicy from templateDefaults in Argo's workflow-controller-configmap."
        )


def _without_day_7(days: str) -> str:
    """Rewrite one entry of the weekday field. Cron takes 0 or 7 for Sunday, and Kubeflow only 0."""
    ending = re.fullmatch(rf"(?:([0-7]|{'|'.join(_DAYS)})-)?7(?:/([1-9]))?", days.lower())
    if not ending:
        return days
    first = _DAYS.index(ending[1]) if ending[1] in _DAYS else int(ending[1] or 7)
    return ",".join(str(day) for day in sorted({day % 7 for day in range(first, 8, int(ending[2] or 1))}))


def _trigger_of(schedule: str) -> dict[str, object]:
    if interval := re.fullmatch(r"([1-9]\d*)([mhd])", schedule):
        return {"interval_second": int(interval[1]) * _SECONDS[interval[2]]}
    fields = schedule.split()
    if len(fields) not in (5, 6) or not all(re.fullmatch(_CRON_FIELD, each) for each in fields):
        raise SpecError(
            f"--schedule {schedule!r} is not a schedule.",
            expected="an interval such as 30m, 6h or 7d, or a cron line such as '0 3 * * 1'",
        )
    fields[-1] = ",".join(map(_without_day_7, fields[-1].split(",")))
    # Kubeflow's cron lines begin with the second, so a usual one would run every hour instead of every day.
    return {"cron_expression": " ".join(["0", *fields][-6:])}


def _recurring_runs(client: kfp.Client, experiment_id: str) -> Iterator[V2beta1RecurringRun]:
    token = ""
    while True:
        page = client.list_recurring_runs(page_token=token, page_size=100, experiment_id=experiment_id)
        yield from page.recurring_runs or ()
        if not (token := page.next_page_token):
            return


def _replace_schedule(cluster: Cluster, client: kfp.Client, name: str, experiment_id: str, **job: object) -> str:
    """Make a recurring run, turn off the experiment's earlier ones of that name, and return its id."""
    with cluster.requesting("list the recurring runs"):
        earlier = [each for each in _recurring_runs(client, experiment_id) if each.display_name == name]
    # The new one comes first, so that a refusal leaves the earlier one running.
    with cluster.requesting("make the recurring run"):
        made = client.create_recurring_run(experiment_id, job_name=name, no_catchup=True, **job)
    progress.say(f"Scheduled {name}.")
    for each in earlier:
        if each.status != "DISABLED":
            page = cluster.page(f"recurringrun/details/{each.recurring_run_id}")
            # Deleting it would also end the run that it has under way.
            with cluster.requesting(f"turn off the earlier schedule, which now runs beside the new one: {page}"):
                client.disable_recurring_run(each.recurring_run_id)
            progress.say(f"Its earlier schedule is turned off: {page}")
    return made.recurring_run_id
