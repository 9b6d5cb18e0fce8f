"""When a run is logged. Tracking comes after the work, and its failure is only ever a warning.

Our own runners log a run once it has ended. On a cluster nothing outlives the tasks, so each adds what it has made.
"""

import functools
import os
import socket
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.artifacts.versions import newest_version, read_records
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ShapelineError, SpecError, explain
from shapeline.components.lib.core.process import process_state_restored
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.signature import Step
from shapeline.pipelines.spec.secrets import hide_secrets
from shapeline.pipelines.spec.tracking import TrackedJob

_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # MLflow's own defaults would wait a quarter of an hour for a server that does not answer.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}
_LOGGED_OUTPUTS = {"table", "evaluation", "report", "pushed", "scoring_report"}
_MAX_CAUSE_LENGTH = 300


@contextmanager
def tracked_run(job: TrackedJob | None, without_secrets: Callable[[str], str]) -> Iterator[dict[str, Location]]:
    """Log the run that the block is, however it ends. The block adds its artifacts to the dict that it is given."""
    artifacts: dict[str, Location] = {}
    if not job:
        yield artifacts
        return
    if not find_spec("mlflow"):
        raise SpecError("tracking.mlflow needs MLflow's client.", fix='pip install ".[mlflow]" in the checkout')
    with _logged_afterwards(job, uuid.uuid4().hex, artifacts, without_secrets, ends_run=True):
        yield artifacts


@contextmanager
def tracked_task(
    step: Step, settings: Settings, locations: Mapping[str, Sequence[str]], parameters: Mapping[str, str]
) -> Iterator[None]:
    """Add what a cluster's task makes, or its failure, to the MLflow run that the tasks of one Kubeflow run share."""
    if "tracking" not in parameters:
        yield
        return
    job = TrackedJob.model_validate_json(parameters["tracking"])
    ports = step.ports_of(Role.INPUT, Role.OUTPUT)
    # A task with nothing to add spares its pod MLflow's import.
    has_results = any(port.role is Role.OUTPUT and port.name in _LOGGED_OUTPUTS for port in ports)
    artifacts = {port.name: Location(uri) for port in ports for uri in locations[port.name]} if has_results else {}
    without_secrets = functools.partial(hide_secrets, spec=settings.model_dump(mode="json", include={"beam"}))
    with _logged_afterwards(job, parameters["run_id"], artifacts, without_secrets, step.name == job.last_step):
        yield


def track_rollback(folder: Location, number: int) -> None:
    """Register the version that a rollback has put in service, if the last push was tracked."""
    pushes = [record for _, record in sorted(read_records(folder).items()) if not record.restores]
    spec = pushes[-1].lineage.spec if pushes and pushes[-1].lineage else None
    if not spec or not spec.get("tracking") or not (version := newest_version(folder)):
        return
    job = TrackedJob(name=spec["name"], options=spec["tracking"], runner="rollback")
    with _errors_as_warnings(job, "The rollback", "repeat it, or MLflow's latest version stays the withdrawn one"):
        from .mlflow_run import MlflowRun

        run = MlflowRun.open(job, uuid.uuid4().hex, time.time(), f"Rollback to version {number}")
        try:
            run.register(version)
        finally:
            run.end("FINISHED")


@contextmanager
def _logged_afterwards(
    job: TrackedJob, key: str, artifacts: Mapping[str, Location], without_secrets: Callable[[str], str], ends_run: bool
) -> Iterator[None]:
    started, status, failure = time.time(), "FINISHED" if ends_run else "", ""
    try:
        yield
    except BaseException as error:
        status = "FAILED" if isinstance(error, Exception) else "KILLED"
        # Another library's message could quote anything, a password too.
        failure = without_secrets(str(error)) if isinstance(error, ShapelineError) else type(error).__name__
        raise
    finally:
        if status or artifacts:
            with _errors_as_warnings(job, "This run", "its results are whole, and running it again logs them"):
                from .mlflow_run import MlflowRun
                from .results import log_results

                run = MlflowRun.open(job, key, started)
                try:
                    log_results(run, artifacts)
                finally:
                    if status:
                        run.end(status, failure)
                progress.say(f"Logged to MLflow: {run.page}")


@contextmanager
def _errors_as_warnings(job: TrackedJob, subject: str, consequence: str) -> Iterator[None]:
    with process_state_restored():
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        try:
            yield
        except Exception as error:
            progress.warn(
                explain(
                    f"{subject} could not be logged to MLflow at {job.options.mlflow}; {consequence}.",
                    found=_cause(error),
                    fix="check the server, its artifact store, and the MLFLOW_TRACKING_ variables for its credentials",
                )
            )


def _cause(error: BaseException) -> str:
    """Give the socket's own error, if it is one that MLflow, requests and urllib3 have each wrapped in a longer one."""
    inner: BaseException | None = error
    while inner and not isinstance(inner, ConnectionError | TimeoutError | socket.gaierror | ssl.SSLError):
        inner = inner.__cause__ or inner.__context__
    error = inner or error
    return " ".join(str(error).split())[:_MAX_CAUSE_LENGTH] or type(error).__name__
