"""One run on an MLflow tracking server, and the registry beside it."""

import datetime
import itertools
import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Dataset, DatasetInput, InputTag, LifecycleStage, Metric, Param, Run, RunTag

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.spec.tracking import TrackedJob

_KEY_TAG = "shapeline.run"
_VERSION_TAG = "shapeline.version"
_LOCATION_TAG = "shapeline.location"
_MAX_VALUE_LENGTH = 6000
_MAX_DIGEST_LENGTH = 32
_MLMODEL = {"flavors": {"python_function": {"loader_module": "shapeline.components"}}}
"""With this file beside it, `mlflow.pyfunc.load_model` opens a version through that module's `_load_pyfunc`."""


@dataclass(frozen=True)
class MlflowRun:
    client: MlflowClient
    job: TrackedJob
    run: Run
    is_new: bool
    """False if an earlier task of a cluster's run has created it."""

    @classmethod
    def open(cls, job: TrackedJob, key: str, started: float, title: str = "") -> Self:
        """Find the run that has this key, or else create it."""
        client = MlflowClient(tracking_uri=job.options.mlflow, registry_uri=job.options.mlflow)
        experiment = _experiment_id(client, job.options.experiment or job.name)
        if found := client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'", max_results=1):
            return cls(client, job, found[0], is_new=False)
        tags = {_KEY_TAG: key, "shapeline.runner": job.runner}
        if git := job.origin.git:
            tags |= {"mlflow.source.git.commit": git.commit, "mlflow.source.git.dirty": str(git.dirty).lower()}
        title = title or f"{job.name} {datetime.datetime.fromtimestamp(started, datetime.UTC):%Y-%m-%d %H:%M:%S}"
        return cls(client, job, client.create_run(experiment, int(started * 1000), tags, title), is_new=True)

    @property
    def id(self) -> str:
        return self.run.info.run_id

    @property
    def page(self) -> str:
        return f"{self.job.options.mlflow}/#/experiments/{self.run.info.experiment_id}/runs/{self.id}"

    def log_spec(self, spec: dict[str, Any]) -> None:
        self.client.log_batch(self.id, params=_params(spec))

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        # MLflow keeps once what is logged twice for one time, as two of a cluster's tasks may do.
        time = self.run.info.start_time
        metrics = [Metric(name, value, time, step) for name, value in values.items() if value is not None]
        self.client.log_batch(self.id, metrics=metrics)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, text[:_MAX_VALUE_LENGTH]) for name, text in tags.items()])

    def log_json(self, name: str, values: dict[str, Any]) -> None:
        self.client.log_dict(self.id, values, name)

    def log_file(self, name: str, file: Location) -> None:
        self.client.log_text(self.id, file.read_text(), name)

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Log rows that MLflow shows as a table. Its own `log_table` would append them to any that are there."""
        self.log_json(name, {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]})
        self.set_tags({"mlflow.loggedArtifacts": json.dumps([{"path": name, "type": "table"}])})

    def log_dataset(self, context: str, location: str, digest: str) -> None:
        name = location.rstrip("/").rpartition("/")[2]
        dataset = Dataset(name, digest[:_MAX_DIGEST_LENGTH], "local", json.dumps({"uri": location}))
        self.client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])

    def register(self, version: Location) -> None:
        """Upload a pushed version and add it to the registry, unless it is the latest there already."""
        name = re.sub(r"[/:@]", "-", self.job.name)
        tags = {_VERSION_TAG: version.name, _LOCATION_TAG: version.uri}
        self.set_tags(tags)
        try:
            latest = self.client.get_registered_model(name).latest_versions
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            latest = self.client.create_registered_model(name).latest_versions
        if any(tags.items() <= each.tags.items() for each in latest or ()):
            return
        with version.local_copy() as path:
            self.client.log_artifacts(self.id, str(path), "model")
        self.client.log_text(self.id, yaml.safe_dump(_MLMODEL), "model/MLmodel")
        registered = self.client.create_model_version(name, f"{self.run.info.artifact_uri}/model", self.id, tags)
        progress.say(f"Registered version {version.name} in MLflow, as models:/{name}/{registered.version}.")

    def end(self, status: str, failure: str = "") -> None:
        # MLflow shows the note as Markdown, in which indented text stays text.
        if failure or "mlflow.note.content" in self.run.data.tags:
            self.set_tags({"mlflow.note.content": textwrap.indent(failure, "    ")})
        self.client.set_terminated(self.id, status)


def _experiment_id(client: MlflowClient, name: str) -> str:
    """A deleted experiment takes no runs but keeps its name, so the runs go on under that name and a number."""
    free_name, numbers = name, itertools.count(2)
    while found := client.get_experiment_by_name(free_name):
        if found.lifecycle_stage == LifecycleStage.ACTIVE:
            return found.experiment_id
        free_name = f"{name} ({next(numbers)})"
    return client.create_experiment(free_name)


def _params(spec: dict[str, Any]) -> list[Param]:
    """Give a param for each key that has a value. MLflow restricts their names, so `features` stays one JSON value."""
    values: dict[str, Any] = {}
    for key, value in spec.items():
        if isinstance(value, dict) and key != "features":
            values |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            values[key] = value
    return [
        Param(key, (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_MAX_VALUE_LENGTH])
        for key, value in values.items()
        if value not in (None, "", [], {})
    ]
