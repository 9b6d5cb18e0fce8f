"""Runs logged to a real MLflow server, and read back with MLflow's own client."""

import json
import socket
from pathlib import Path

import pandas as pd
import pytest

from shapeline.components import SpecError, load_model
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.runners.local import LocalExecutor
from shapeline.pipelines.spec.origin import origin_of


@pytest.fixture
def run_tracked(shapeline, finished, tracker):
    return lambda *keys: shapeline(
        "run", "spec.yaml", "--out", "out", *(f"--set={key}" for key in (*tracker.keys, *keys))
    )


def test_a_run_logs_its_settings_metrics_leaderboard_lineage_and_report(
    run_tracked, finished, tracker, closed_port, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_port}")
    ended = run_tracked("features.sex.on_anomaly=warn", "kubeflow.env.TOKEN=very-secret")

    [run] = tracker.runs()
    assert ended.status == 0 and f"/runs/{run.info.run_id}" in ended.stderr
    assert run.info.status == "FINISHED"
    assert run.data.params["train.epochs"] == "10" and json.loads(run.data.params["label"]) == ["species"]
    assert json.loads(run.data.params["features"])["sex"]["on_anomaly"] == "warn"
    metrics = json.loads((finished.out / "metrics.json").read_text())
    assert run.data.metrics["test_log_loss"] == metrics["test"]["log_loss"]
    assert run.data.metrics["baseline_accuracy"] == metrics["baseline"]["accuracy"]
    assert run.data.metrics["train_rows"] + run.data.metrics["eval_rows"] == 258
    assert sorted(each.dataset.name for each in run.inputs.dataset_inputs) == ["test.csv", "train.csv"]

    files = tracker.files(run)
    assert (files / "report.html").read_text() == (finished.out / "report.html").read_text()
    entries = json.loads((finished.out / "model/leaderboard.json").read_text())["entries"]
    assert list(pd.read_json(files / "leaderboard.json", orient="split")["name"]) == [each["name"] for each in entries]
    assert json.loads((files / "lineage.json").read_text())["data"]["rows"]["test"] == 86
    assert "very-secret" not in str(run.data.params) + "".join(file.read_text() for file in files.iterdir())


def test_mlflows_latest_version_is_the_one_in_service_through_a_push_and_a_rollback(
    run_tracked, shapeline, finished, tracker
):
    rows = pd.read_csv("test.csv")
    assert run_tracked("push.to=models").status == 0
    assert run_tracked("push.to=models").status == 0
    assert tracker.registered() == ["1"]
    assert run_tracked("push.to=models", "seed=1").status == 0
    first, second = (load_model(f"models/{number}").predict(rows) for number in (1, 2))
    assert not first.equals(second) and tracker.latest().predict(rows).equals(second)

    assert shapeline("rollback", "models", 1).status == 0

    assert tracker.registered() == ["1", "2", "3"] and tracker.latest().predict(rows).equals(first)
    assert run_tracked("push.to=models", "seed=1").status == 0
    assert tracker.registered() == ["1", "2", "3"]
    uploaded = tracker.files(tracker.runs()[0]) / "model"
    assert names_in(uploaded) == names_in(Path("models/1")) | {"MLmodel"}


def names_in(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


def test_a_run_stopped_by_a_gate_is_logged_with_its_cause_and_is_not_registered(run_tracked, tracker):
    assert run_tracked("evaluate.thresholds.log_loss=0", "push.to=models").status == 2

    [run] = tracker.runs()
    assert run.info.status == "FAILED" and run.data.metrics["test_log_loss"] > 0
    note = run.data.tags["mlflow.note.content"]
    assert "missed a threshold" in note and all(line.startswith("    ") for line in note.splitlines())
    assert "missed a threshold" in (tracker.files(run) / "report.html").read_text()
    assert tracker.registered() == []


def test_a_run_whose_data_is_gone_is_logged_without_last_weeks_results(run_tracked, finished, tracker):
    (finished.folder / "train.csv").unlink()

    assert run_tracked().status == 2

    [run] = tracker.runs()
    assert run.info.status == "FAILED" and "train.csv" in run.data.tags["mlflow.note.content"]
    assert not run.data.metrics and names_in(tracker.files(run)) == {"lineage.json"}


def test_runs_go_on_beside_an_experiment_that_was_deleted(run_tracked, tracker):
    tracker.client.delete_experiment(tracker.client.create_experiment(tracker.name))

    assert run_tracked().status == run_tracked().status == 0

    assert [run.info.status for run in tracker.runs(" (2)")] == ["FINISHED"] * 2


def test_a_run_has_its_metrics_and_ends_though_the_artifact_store_is_out_of_reach(run_tracked, finished, tracker):
    tracker.client.create_experiment(tracker.name, artifact_location=str(finished.folder / "train.csv/artifacts"))

    ended = run_tracked()

    [run] = tracker.runs()
    assert ended.status == 0 and "Not a directory" in ended.stderr
    assert run.info.status == "FINISHED" and run.data.params["train.epochs"] == "10"
    assert {"test_accuracy", "search_loss", "train_rows"} <= run.data.metrics.keys()


def test_an_interrupted_run_is_logged_as_killed(finished, tracker, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalExecutor, "execute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(load_spec("spec.yaml", [*tracker.keys, "seed=5"]), "out")

    assert [each.info.status for each in tracker.runs()] == ["KILLED"]


def test_a_scoring_job_logs_its_rows_and_its_model(shapeline, finished, tracker):
    Path("score.yaml").write_text("name: score\npredict: {model: out, data: test.csv, out: scored.csv}\n")

    assert shapeline("run", "score.yaml", "--out", "job", *(f"--set={key}" for key in tracker.keys)).status == 0

    [run] = tracker.runs()
    assert run.data.metrics["scored_rows"] == 86 and run.data.tags["shapeline.scored_with"].endswith("out/model")
    assert (tracker.files(run) / "report.html").read_text() == Path("job/report.html").read_text()


def test_a_server_that_is_down_neither_stops_nor_loses_a_run(run_tracked, tracker, closed_port, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

    ended = run_tracked("push.to=models", f"tracking.mlflow=http://127.0.0.1:{closed_port}")

    assert ended.status == 0 and load_model("models").members
    assert "could not be logged to MLflow" in ended.stderr and "Connection refused" in ended.stderr
    assert run_tracked("push.to=models").status == 0
    assert tracker.registered() == ["1"] and "test_accuracy" in tracker.runs()[0].data.metrics


def test_a_server_that_never_answers_does_not_hide_the_runs_own_failure(shapeline, finished, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        keys = (f"tracking.mlflow=http://127.0.0.1:{silent.getsockname()[1]}", "evaluate.thresholds.log_loss=0")
        ended = shapeline("run", "spec.yaml", "--out", "out", *(f"--set={key}" for key in keys))

    assert ended.status == 2 and "timed out" in ended.stderr
    assert "missed a threshold" in ended.stderr.partition("error:")[2]


@pytest.mark.parametrize(
    ("address", "advice"),
    [("mlflow:5000", "http://"), ("./mlruns", "http://"), ("https://me:hunter2@mlflow", "MLFLOW_TRACKING_PASSWORD")],
)
def test_an_address_that_is_no_server_or_holds_a_password_is_refused(project, address, advice):
    with pytest.raises(SpecError, match=advice) as refusal:
        load_spec(project.spec, [f"tracking.mlflow={address}"])

    assert "hunter2" not in str(refusal.value)


def test_an_address_copied_from_the_browser_names_the_server(project):
    spec = load_spec(project.spec, ["tracking.mlflow=http://mlflow:5000/team/#/experiments/3?searchFilter="])

    assert spec.tracking.mlflow == "http://mlflow:5000/team"


def test_tracking_does_not_make_the_model_another(project):
    tracked = load_spec(project.spec, ["tracking.mlflow=http://mlflow:5000"])

    assert origin_of(tracked).training_hash == origin_of(load_spec(project.spec)).training_hash
