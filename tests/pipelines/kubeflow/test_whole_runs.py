"""Submitted pipelines run to their end: real steps and SeaweedFS, under stand-ins for the server and launcher."""

import csv
import json
import os

import pandas as pd
import pytest

from shapeline.components import load_dataset, load_model
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.training.jobs import MemberStore
from tests.pipelines.kubeflow.launcher import Launcher


@pytest.fixture(scope="module")
def earlier():
    return {}


@pytest.fixture
def launcher(kubeflow, bucket, shapeline, monkeypatch, tmp_path, earlier):
    return Launcher(kubeflow, bucket, shapeline, monkeypatch, tmp_path, earlier)


@pytest.fixture
def on_cluster(submit, launcher, local_run, tmp_path):
    """Run the spec, and then follow that run with --wait."""

    def on_cluster(*keys, anew=()):
        volumes = f"[{{claim: data, mount: {local_run.parent}}}, {{claim: out, mount: {tmp_path}}}]"
        pods = (f"pipeline_root={launcher.root}", f"volumes={volumes}", "image=r.example/s:1")
        common = (f"data.train={local_run.parent}/penguins.csv", *(f"kubeflow.{each}" for each in pods))
        flags = [f"--set={each}" for each in (*common, *keys)]
        assert submit(*flags).status == 0
        launcher.run_submitted(anew)
        return submit(*flags, "--wait")

    return on_cluster


@pytest.fixture
def fetch(shapeline, kubeflow, tmp_path):
    return lambda *flags: shapeline("fetch", "r1", "--host", kubeflow.url, "--out", tmp_path / "here", *flags)


def test_a_run_outlives_a_lost_search_and_its_results_come_back(
    on_cluster, launcher, fetch, shapeline, bucket, local_run, ensemble_of, tmp_path, monkeypatch
):
    trained, put = [], MemberStore.put

    def put_then_lose_the_pod(store, job, *rest):
        member = put(store, job, *rest)
        if member.folder.is_remote:
            trained.append(job.key)
            if len(trained) == 1:
                raise OSError("the node is gone")
        return member

    monkeypatch.setattr(MemberStore, "put", put_then_lose_the_pod)
    keys = ("kubeflow.retries=1", f"push.to={tmp_path}/models", "evaluate.thresholds.accuracy=0.1")

    waited = on_cluster(*keys, anew=("search", "evaluate"))

    assert waited.status == 0, waited.stderr
    assert launcher.tries["search"] == 2 and 1 < len(trained) == len(set(trained))
    assert not [name for name in bucket.names() if "/workspace/" in name]
    expected, model = json.loads((local_run / "metrics.json").read_text())["test"], launcher.uris["search", "model"]
    said = [line.split() for line in waited.stderr.partition("The run succeeded.")[2].splitlines()]
    assert ["auc", f"{expected['auc']:.4g}"] in said and ["model", model] in said
    assert ["pushed", f"{tmp_path}/models/1"] in said

    [viewer] = json.loads(launcher.read("evaluate", "mlpipeline_ui_metadata"))["outputs"]
    assert viewer == {"type": "tensorboard", "source": model.replace("minio://", "s3://") + "/tensorboard"}
    assert any(f"{bucket.uri}/{name}".startswith(viewer["source"]) and "tfevents" in name for name in bucket.names())

    fetched, here = fetch(), tmp_path / "here"
    assert fetched.status == 0 and "Penguins finished in 2 min" in fetched.stdout, fetched.stderr
    assert set(os.listdir(here)) == {*os.listdir(local_run), "pushed.json"} - {"records"}
    assert json.loads((here / "metrics.json").read_text())["test"] == expected
    assert ensemble_of(here) == ensemble_of(local_run) and load_model(here).members
    ours, theirs = (json.loads((each / "run.json").read_text())["spec"] for each in (here, local_run))
    assert {key for key in theirs if ours.get(key) != theirs[key]} == {"kubeflow", "push", "evaluate"}
    assert shapeline("predict", here, local_run.parent / "penguins.csv", "--out", tmp_path / "p.csv").status == 0
    assert fetch("--records").status == 0
    assert len(load_dataset(here / "records")) == len(load_dataset(local_run / "records"))


def test_a_transform_and_its_helpers_travel_to_the_pods_and_into_the_model(
    on_cluster, launcher, spec_file, local_run, tmp_path
):
    spec_file.with_name("units.py").write_text("GRAMS = 1000")
    spec_file.with_name("features.py").write_text(
        "import units\ndef derive(c):\n    return {'kilograms': c['body_mass_g'] / units.GRAMS}\n"
    )
    keys = ("transform=features.py:derive", "features.body_mass_g.kind=ignore", "search.iterations=0")

    waited = on_cluster(*keys, f"push.to={tmp_path}/models")

    assert waited.status == 0 and launcher.states["transform"] == "SUCCEEDED", waited.stderr
    kilograms = Profile.read(Location(tmp_path / "models/1/statistics")).splits["train"].features["kilograms"]
    assert kilograms.median == pytest.approx(4.05, abs=0.15)
    row = pd.read_csv(local_run.parent / "penguins.csv")[:1]
    light, heavy = load_model(tmp_path / "models/1").logits(pd.concat([row, row.assign(body_mass_g=6000)]))
    assert light != heavy


def test_rejected_data_stops_at_the_gate_with_its_report_and_rows(on_cluster, launcher, fetch, tmp_path):
    waited = on_cluster("validation.max_bad_rows=0")

    assert list(launcher.states.items())[-2:] == [("validate-data", "SUCCEEDED"), ("data-gate", "FAILED")]
    cause = waited.stderr.partition("error: The run failed in data_gate.")[2]
    assert waited.status == 2 and "missing in 11 of 344 rows" in cause
    assert f"The report of this run is {launcher.uris['validate-data', 'report']}." in cause
    report = launcher.read("validate-data", "report").decode()
    assert "<title>Penguins" in report and "The data was rejected" in report

    assert "Its rejected rows are in" in fetch().stdout
    assert len(list(csv.DictReader((tmp_path / "here" / "rejected.csv").read_text("utf-8-sig").splitlines()))) == 11
    assert "The data was rejected" in (tmp_path / "here" / "report.html").read_text()


def test_a_missed_threshold_keeps_the_report_and_neither_pushes_nor_fetches_the_model(
    on_cluster, launcher, fetch, shapeline, tmp_path
):
    waited = on_cluster("evaluate.thresholds.log_loss=0", f"push.to={tmp_path}/models")

    assert list(launcher.states.items())[-2:] == [("evaluate", "SUCCEEDED"), ("model-gate", "FAILED")]
    assert waited.status == 2 and "The model missed a threshold" in waited.stderr
    assert b"log_loss" in launcher.read("evaluate", "evaluation", "metrics.json")
    assert fetch().status == 0 and not (tmp_path / "models").exists()
    assert {"report.html", "metrics.json"} == {"report.html", "metrics.json", "model"} & {
        *os.listdir(tmp_path / "here")
    }
    refused = shapeline("predict", tmp_path / "here", "absent.csv", "--out", tmp_path / "p.csv")
    assert refused.status == 2 and "The run failed in model_gate" in refused.stderr


def test_a_scoring_job_with_a_bad_row_has_its_report_and_scores_nothing(
    submit, launcher, fetch, spec_file, local_run, bucket, tmp_path
):
    rows = spec_file.with_name("penguins.csv")
    rows.write_text(rows.read_text().replace("3750", "heavy", 1))
    spec_file.write_text(f"name: nightly\npredict: {{model: {local_run}, data: penguins.csv, out: {bucket.uri}/out}}")
    endpoint = f"--set=kubeflow.env.AWS_ENDPOINT_URL={os.environ['AWS_ENDPOINT_URL']}"
    assert submit(f"--set=kubeflow.pipeline_root={launcher.root}", endpoint).status == 0

    launcher.run_submitted()

    assert launcher.states == {"validate-new-data": "SUCCEEDED", "data-gate": "FAILED"}
    assert b"heavy" in launcher.read("validate-new-data", "scoring_report")
    assert fetch().status == 0 and "heavy" in (tmp_path / "here" / "rejected.csv").read_text()


def test_a_clusters_tasks_log_one_mlflow_run_and_register_its_version(on_cluster, tracker, launcher, tmp_path):
    assert on_cluster(*tracker.keys, f"push.to={tmp_path}/models").status == 0

    [run] = tracker.runs()
    scores = json.loads(launcher.read("evaluate", "evaluation", "metrics.json"))["test"]
    assert run.info.status == "FINISHED" and run.data.tags["shapeline.run"] == "r1"
    assert run.data.metrics["test_auc"] == scores["auc"] and run.data.params["label"] == '["sex"]'
    logged = {"leaderboard.json", "lineage.json", "metrics.json", "model", "report.html"}
    assert set(os.listdir(tracker.files(run))) == logged and tracker.registered() == ["1"]


def test_a_clusters_run_that_is_stopped_is_logged_with_its_cause_and_report(on_cluster, tracker):
    assert on_cluster(*tracker.keys, "validation.max_bad_rows=0").status == 2

    [run] = tracker.runs()
    assert run.info.status == "FAILED" and "missing in 11 of 344 rows" in run.data.tags["mlflow.note.content"]
    assert "The data was rejected" in (tracker.files(run) / "report.html").read_text()
