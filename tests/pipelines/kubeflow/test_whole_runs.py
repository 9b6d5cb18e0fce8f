"""Submitted pipelines run to their end: real steps and SeaweedFS, under stand-ins for the server and launcher."""

import csv
import functools
import json
import os
import sys

import pandas as pd
import pytest

from shapeline.components import load_dataset, load_model
from shapeline.components.api.catalog import load_step
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.training.jobs import MemberStore
from tests.pipelines.kubeflow.launcher import KILLED


def test_a_run_outlives_a_lost_search_and_its_results_come_back(
    on_cluster, launcher, kubeflow, fetch, shapeline, bucket, local_run, ensemble_of, tmp_path, monkeypatch
):
    trained, put = [], MemberStore.put

    def put_then_lose_the_pod(store, job, *rest):
        member = put(store, job, *rest)
        if member.folder.is_remote:
            trained.append(job.key)
            if len(trained) == 1:
                raise SystemExit(KILLED)
        return member

    monkeypatch.setattr(MemberStore, "put", put_then_lose_the_pod)
    keys = ("kubeflow.retries=1", f"push.to={tmp_path}/models", "evaluate.thresholds.accuracy=0.1")

    waited = on_cluster(*keys, anew=("search", "evaluate"))

    assert waited.status == 0, waited.stderr
    assert launcher.tries["search"] == 2 and 1 < len(trained) == len(set(trained))
    assert "Resuming the search from 1 earlier fit." in waited.stderr
    assert not [name for name in bucket.names() if "/workspace/" in name]
    expected, model = json.loads((local_run / "metrics.json").read_text())["test"], launcher.uris["search", "model"]
    said = [line.split() for line in waited.stderr.partition("The run succeeded.")[2].splitlines()]
    assert ["auc", f"{expected['auc']:.4g}"] in said and ["model", model] in said
    assert ["pushed", "version", "1,", f"{tmp_path}/models/1"] in said

    [viewer] = json.loads(launcher.read("evaluate", "mlpipeline_ui_metadata"))["outputs"]
    assert viewer == {"type": "tensorboard", "source": model.replace("minio://", "s3://") + "/tensorboard"}
    assert any(f"{bucket.uri}/{name}".startswith(viewer["source"]) and "tfevents" in name for name in bucket.names())

    kubeflow.workflow_is_deleted = True
    fetched, here = fetch(), tmp_path / "here"
    assert fetched.status == 0 and "Penguins finished in 2 min" in fetched.stdout, fetched.stderr
    assert set(os.listdir(here)) == {*os.listdir(local_run), "pushed.json"} - {"records"}
    assert json.loads((here / "metrics.json").read_text())["test"] == expected
    assert ensemble_of(here) == ensemble_of(local_run) and load_model(here).members
    records = [json.loads((each / "run.json").read_text()) for each in (here, local_run)]
    assert records[0]["versions"] == records[1]["versions"]
    assert records[0]["steps"][0]["metadata"] == records[1]["steps"][0]["metadata"] != {}
    ours, theirs = (each["spec"] for each in records)
    assert {key for key in theirs if ours.get(key) != theirs[key]} == {"kubeflow", "push", "evaluate"}
    assert shapeline("predict", here, local_run.parent / "penguins.csv", "--out", tmp_path / "p.csv").status == 0
    assert fetch("--records").status == 0
    assert len(load_dataset(here / "records")) == len(load_dataset(local_run / "records"))


def is_the_searchs(model, launcher):
    """The train step's model has no leaderboard."""
    return (Location(model) / "leaderboard.json").read_bytes() == launcher.read("search", "model", "leaderboard.json")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and ".shapeline" not in file.parts}


def test_a_run_too_large_for_kubeflows_details_gives_the_searchs_model(
    on_cluster, launcher, kubeflow, fetch, tmp_path, monkeypatch
):
    for step in map(load_step, ("train_candidates", "select_candidate")):
        # The search then trains the candidates itself, which spares 18 tasks their start.
        idle = functools.wraps(step.function)(lambda candidates, **_: (candidates / "none").write_text(""))
        monkeypatch.setitem(vars(step), "function", idle)

    waited = on_cluster("search.parallel=8")

    assert kubeflow.workflow.is_compressed and "search" not in json.dumps(kubeflow.workflow.task_details)
    assert "[28/28] model_gate: succeeded" in waited.stderr and launcher.uris["search", "model"] in waited.stderr
    assert fetch().status == 0 and (tmp_path / "here/metrics.json").exists()
    assert is_the_searchs(tmp_path / "here/model", launcher)


def test_a_fetch_that_fails_leaves_the_earlier_folder_whole(on_cluster, launcher, fetch, tmp_path, monkeypatch):
    assert on_cluster().status == 0 and fetch().status == 0
    before, model, copy_to = contents(tmp_path / "here"), Location(launcher.uris["search", "model"]), Location.copy_to

    def lose_the_store(source, target):
        copy_to(source, target)
        if source == model:
            raise OSError("the store is gone")

    with monkeypatch.context() as patch:
        patch.setattr(Location, "copy_to", lose_the_store)
        assert "the store is gone" in fetch().stderr and contents(tmp_path / "here") == before
    (model / "leaderboard.json").remove()
    refused = fetch()
    assert refused.status == 2 and "model, of the task search" in refused.stderr
    assert contents(tmp_path / "here") == before


def test_a_run_that_was_started_with_the_cache_on_has_the_earlier_runs_results(
    on_cluster, launcher, kubeflow, fetch, tmp_path
):
    launcher.uses_cache = True
    assert on_cluster().status == 0
    kubeflow.run_id = "r2"

    waited = on_cluster()

    assert {task for task, state in launcher.states.items() if state != "CACHED"} == {"data-gate", "model-gate"}
    assert "search: cached" in waited.stderr and "/r1/search/" in waited.stderr and "  auc " in waited.stderr
    assert fetch().status == 0 and load_model(tmp_path / "here").members
    steps = json.loads((tmp_path / "here/run.json").read_text())["steps"]
    assert [each["name"] for each in steps if each["status"] != "reused"] == ["data_gate", "model_gate"]


def test_a_scheduled_run_is_fetched_to_a_bucket(submit, cluster_flags, launcher, fetch, bucket):
    assert submit(*cluster_flags(), "--schedule=7d").status == 0
    launcher.run_submitted(kind="recurringruns")
    assert fetch(f"--out={bucket.uri}/fetched").status == 0
    assert is_the_searchs(f"{bucket.uri}/fetched/model", launcher)


def test_a_run_of_an_earlier_releases_pipeline_is_fetched_without_outcomes(
    on_cluster, launcher, kubeflow, fetch, tmp_path
):
    assert on_cluster().status == 0
    for task in launcher.states:
        Location(launcher.uris[task, "outcome"]).remove()
    for component in kubeflow.posted("runs")[-1][1]["pipeline_spec"]["pipeline_spec"]["components"].values():
        del component["outputDefinitions"]["artifacts"]["outcome"]
    assert fetch().status == 0
    assert is_the_searchs(tmp_path / "here/model", launcher)


def test_a_killed_search_leaves_no_model_in_the_fetched_record(on_cluster, fetch, tmp_path, monkeypatch):
    monkeypatch.setattr("shapeline.components.search.adanet.open_search", lambda *_: sys.exit(KILLED))
    assert "search was killed: pod deleted." in on_cluster(anew=["search"]).stderr
    assert fetch().status == 0 and json.loads((tmp_path / "here/run.json").read_text())["devices"] is None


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


@pytest.mark.parametrize("pods_reach_root", [True, False])
def test_rejected_data_stops_at_the_gate_with_its_report_and_rows(
    on_cluster, launcher, kubeflow, fetch, tmp_path, pods_reach_root
):
    launcher.pods_reach_root, kubeflow.workflow_is_deleted = pods_reach_root, True

    waited = on_cluster("validation.max_bad_rows=0", anew=["validate-data"])

    assert list(launcher.states.items())[-2:] == [("validate-data", "SUCCEEDED"), ("data-gate", "FAILED")]
    cause = waited.stderr.partition("error: The run failed in data_gate.")[2]
    assert waited.status == 2 and "missing in 11 of 344 rows" in cause
    assert waited.stderr.count("missing in 11 of 344 rows") == cause.count("missing in 11 of 344 rows")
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


def test_a_clusters_tasks_log_one_mlflow_run_and_a_rollback_outlasts_the_next_run(
    on_cluster, tracker, launcher, kubeflow, shapeline, tmp_path
):
    assert on_cluster(*tracker.keys, f"push.to={tmp_path}/models").status == 0

    [run] = tracker.runs()
    scores = json.loads(launcher.read("evaluate", "evaluation", "metrics.json"))["test"]
    assert run.info.status == "FINISHED" and run.data.tags["shapeline.run"] == "r1"
    assert run.data.metrics["test_auc"] == scores["auc"] and run.data.params["label"] == '["sex"]'
    logged = {"leaderboard.json", "lineage.json", "metrics.json", "model", "report.html"}
    assert set(os.listdir(tracker.files(run))) == logged and tracker.registered() == ["1"]

    second = (*tracker.keys, f"push.to={tmp_path}/models", "search.iterations=0", "train.epochs=1")
    kubeflow.run_id = "r2"
    assert f"{tmp_path}/models/2" in on_cluster(*second).stderr
    assert shapeline("rollback", tmp_path / "models", 1).status == 0
    assert tracker.registered() == ["1", "2", "3"]
    kubeflow.run_id = "r3"
    waited = on_cluster(*second)
    assert waited.status == 0 and "nothing: version 2 was this model, and is withdrawn" in waited.stderr, waited.stderr
    assert not (tmp_path / "models/4").exists() and tracker.registered() == ["1", "2", "3"]


def test_a_clusters_run_that_is_stopped_is_logged_with_its_cause_and_report(on_cluster, tracker):
    assert on_cluster(*tracker.keys, "validation.max_bad_rows=0").status == 2

    [run] = tracker.runs()
    assert run.info.status == "FAILED" and "missing in 11 of 344 rows" in run.data.tags["mlflow.note.content"]
    assert "The data was rejected" in (tracker.files(run) / "report.html").read_text()
