"""Following a run on Kubeflow to its end."""

import time
from typing import Any

from kfp_server_api import V2beta1Run

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.core.wording import aligned

from .client import REQUEST_FAILURES, Client, Cluster
from .remote_run import RemoteRun, outputs_in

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


def _progress_lines(run: RemoteRun) -> dict[str, str]:
    names, states = [task.name for task in run.tasks], run.states()
    if run.run.state == "CANCELING":
        return {"": "The run is being cancelled."}
    if run.was_cancelled:
        states = {name: "succeeded" if state == "succeeded" else "cancelled" for name, state in states.items()}
    lines = {name: f"[{names.index(name) + 1}/{len(names)}] {name}: {state}" for name, state in states.items()}
    return lines if lines or run.has_ended else {"": "The run is pending."}


def _results(run: RemoteRun) -> list[tuple[str, str]]:
    """List what the steps said of their outputs, as far as their logs can be read."""
    producers = {output: task.name for task in run.tasks for output in task.outputs}

    def last(output: str) -> dict[str, Any]:
        return outputs_in(run.log_of(producers[output])).get(output, {}) if output in producers else {}

    scores = last("evaluation").get("metadata", {})
    lines = [(name.replace("_", " "), f"{value:.4g}") for name, value in scores.items() if value is not None]
    main = "model" if "model" in producers else "records"
    addresses = {main: last(main).get("uri")}
    addresses |= {output: last(output).get("metadata", {}).get("location") for output in ("pushed", "predictions")}
    return lines + [(name, address) for name, address in addresses.items() if address]


def wait_for(cluster: Cluster, client: Client, run_id: str, ir: dict[str, Any]) -> None:
    """Print each change of a step's state, then the results. Raise unless the run succeeds."""
    said: dict[str, str] = {}
    while True:
        run = RemoteRun(cluster, client, _poll(cluster, client, run_id), ir)
        for name, line in _progress_lines(run).items():
            if said.get(name) != line:
                said[name] = line
                progress.say(cluster.without_token(line))
        if run.has_ended:
            break
        time.sleep(POLL_SECONDS)
    if run.run.state != "SUCCEEDED":
        error = ShapelineError(run.failure())
        error.add_note(f"\nEach step's log is at {run.page}\nFor the report and any rejected rows: {run.fetch_command}")
        raise error
    progress.say("The run succeeded.")
    if results := _results(run):
        progress.say("\n".join(f"  {line}" for line in aligned(results)))
    progress.say(f"On its page, click a report or the metrics in the graph, then Visualization: {run.page}")
    progress.say(f"To bring the results here: {run.fetch_command}")
