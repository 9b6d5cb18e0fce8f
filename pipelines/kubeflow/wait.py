"""Following a run on Kubeflow to its end."""

import time
from typing import Any

from kfp_server_api import V2beta1Run

from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.core.wording import aligned, duration
from shapeline.pipelines.console.summary import describe_push

from .client import REQUEST_FAILURES, Client, Cluster
from .remote_run import FINAL_STATES, RemoteRun, RunStatus
from .run_files import Attempt

POLL_SECONDS = 5.0

_MAX_FAILED_POLLS = 24
"""How many polls in a row may fail: a run outlasts restarts of the server and of a port-forward."""


def _poll(cluster: Cluster, client: Client, run_id: str) -> V2beta1Run:
    with cluster.requesting("show the run, which may still be going on"):
        for _ in range(_MAX_FAILED_POLLS):
            try:
                return client.get_run(run_id)
            except REQUEST_FAILURES as error:
                if 400 <= (getattr(error, "status", 0) or 0) < 429:
                    raise
            time.sleep(POLL_SECONDS)
        return client.get_run(run_id)


class _Follower:
    """Polls a run, and prints what is new."""

    def __init__(self, run: RemoteRun) -> None:
        self._run = run
        self._has_read_store = False
        self._lines: dict[str, str] = {}
        self._messages: set[str] = set()
        self.store_error: Exception | None = None

    def poll(self) -> RunStatus:
        answer = _poll(self._run.cluster, self._run.client, self._run.id)
        attempts: dict[str, Attempt] = {}
        # A store that is out of reach can take a minute to say so. One that never answered is tried again at the end.
        if self._has_read_store or not self.store_error or answer.state in FINAL_STATES:
            try:
                attempts, self.store_error, self._has_read_store = self._run.files.attempts(), None, True
            except (OSError, ShapelineError) as error:
                self.store_error = error
        return RunStatus(self._run, answer, attempts)

    def show(self, status: RunStatus) -> None:
        if status.answer.state == "CANCELING":
            self._show_line("", "The run is being cancelled.")
            return
        if not status.states and not status.has_ended:
            self._show_line("", f"The run is {(status.answer.state or 'pending').lower()}.")
        names = [task.name for task in self._run.tasks]
        for task, state in status.states.items():
            if attempt := status.attempts.get(task):
                self._show_messages(attempt)
            self._show_line(task, f"[{names.index(task) + 1}/{len(names)}] {task}: {state}", _detail(status, task))

    def _show_messages(self, attempt: Attempt) -> None:
        for texts, show in ((attempt.outcome.notes, progress.say), (attempt.outcome.warnings, progress.warn)):
            for text in texts:
                if text not in self._messages:
                    self._messages.add(text)
                    show(text)

    def _show_line(self, task: str, line: str, detail: str = "") -> None:
        # A pending pod's reason may change, but a step's time is no news once its end has been shown.
        news = line + detail if line.endswith("pending") else line
        if self._lines.get(task) != news:
            self._lines[task] = news
            progress.say(self._run.cluster.without_token(line + detail))


def _detail(status: RunStatus, task: str) -> str:
    if status.states[task] == "pending" and (reason := status.pods[task].message):
        return f" ({reason})"
    if status.states[task] == "succeeded" and task in status.attempts:
        outcome = status.attempts[task].outcome
        return f" in {duration(outcome.seconds)}" if outcome.state == "succeeded" else ""
    return ""


def _results(status: RunStatus) -> list[tuple[str, str]]:
    """List what the steps recorded of the pipeline's final outputs."""
    producers = status.run.final_producers
    made = {
        name: output
        for task, attempt in status.attempts.items()
        for name, output in attempt.outcome.outputs.items()
        if producers.get(name) == task
    }
    scores = made["evaluation"].metadata if "evaluation" in made else {}
    lines = [(name.replace("_", " "), f"{value:.4g}") for name, value in scores.items() if value is not None]
    if (main := "model" if "model" in producers else "records") in made:
        lines.append((main, made[main].uri))
    if "pushed" in made:
        lines.append(("pushed", describe_push(PushResult(**made["pushed"].metadata))))
    if "predictions" in made:
        lines.append(("predictions", made["predictions"].metadata["location"]))
    return lines


def wait_for(cluster: Cluster, client: Client, started: V2beta1Run, ir: dict[str, Any]) -> None:
    """Print each change of a step's state, its notes and warnings, then the results. Raise unless the run succeeds."""
    run = RemoteRun(cluster, client, started, ir)
    follower = _Follower(run)
    while True:
        status = follower.poll()
        follower.show(status)
        if status.has_ended:
            break
        time.sleep(POLL_SECONDS)
    if problem := follower.store_error or (status.has_succeeded and not status.attempts and run.files.not_found()):
        progress.warn(f"The steps' warnings and results cannot be shown. {problem}")
    if not status.has_succeeded:
        error = ShapelineError(status.failure())
        error.add_note(f"\nEach step's log is at {run.page}\nFor the report and any rejected rows: {run.fetch_command}")
        raise error
    progress.say("The run succeeded.")
    if results := _results(status):
        progress.say("\n".join(f"  {line}" for line in aligned(results)))
    progress.say(f"On its page, click a report or the metrics in the graph, then Visualization: {run.page}")
    progress.say(f"To bring the results here: {run.fetch_command}")
