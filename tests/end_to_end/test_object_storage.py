"""Data, the run's folder and models on s3:// and gs://, against SeaweedFS and fake-gcs-server."""

import csv
import json

import pytest

from shapeline.components import SpecError, load_dataset
from shapeline.components.lib.core import locks
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.paths import resolve
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.kubeflow.upload import staged
from shapeline.pipelines.run_folder.publish import RunFolder


def test_a_parallel_search_on_s3_picks_the_single_tasks_ensemble(shapeline, bucket, spec_file, local_run, ensemble_of):
    data = bucket.put("data/penguins.csv", (spec_file.parent / "penguins.csv").read_bytes())
    spec, out = load_spec(spec_file, [f"data.train={bucket.uri}/data/*.csv", "search.parallel=2"]), f"{bucket.uri}/out"

    names = [step.name for step in run(spec, out).steps]

    assert len([name for name in names if "candidate" in name]) == 6
    assert ensemble_of(Location(out)) == ensemble_of(local_run) and len(ensemble_of(local_run)[-1]) > 1
    metrics = json.loads(bucket.get("out/metrics.json"))["test"]
    assert metrics == json.loads((local_run / "metrics.json").read_text())["test"]
    assert {"out/report.html", "out/run.json", "out/model/saved_model/saved_model.pb"} <= set(bucket.names())
    assert {step.status for step in run(spec, out).steps} == {"reused"}

    assert len(list(load_dataset(f"{out}/records"))) == len(load_dataset(local_run / "records"))
    assert shapeline("predict", out, data, "--out", f"{bucket.uri}/predictions.csv").status == 0
    predictions = list(csv.DictReader(bucket.get("predictions.csv").decode().splitlines()))
    assert len(predictions) == 344 and {row["prediction"] for row in predictions} <= {"female", "male"}


def test_a_run_on_gcs_resumes_after_an_outage_and_is_pushed(shapeline, gcs_bucket, gcs_proxy, spec_file, local_run):
    data, out = gcs_bucket.put("data/t.csv", (spec_file.parent / "penguins.csv").read_bytes()), f"{gcs_bucket.uri}/out"
    settings = (f"--set=data.train={gcs_bucket.uri}/data/*.csv", f"--set=push.to={gcs_bucket.uri}/models")

    gcs_proxy.fail(r"^GET .*\.parquet\?.*alt=media|^GET /tests/.*\.parquet")
    ended = shapeline("run", spec_file, "--out", out, *settings)
    assert ended.status == 2 and "error: Cannot read gs://" in ended.stderr, ended.stderr
    assert "damaged" not in ended.stderr and "while running" not in ended.stderr

    gcs_proxy.recover()
    ended = shapeline("run", spec_file, "--out", out, *settings)
    assert ended.status == 0, ended.stderr
    metrics = json.loads(gcs_bucket.get("out/metrics.json"))["test"]
    assert metrics == json.loads((local_run / "metrics.json").read_text())["test"]
    assert {"out/report.html", "out/run.json", "models/1/saved_model.pb"} <= set(gcs_bucket.names())

    again = run(load_spec(spec_file, [each.removeprefix("--set=") for each in settings]), out)
    assert [step.name for step in again.steps if step.status != "reused"] == ["push"]
    assert Location(f"{gcs_bucket.uri}/models").names() == [".claims", ".history", ".private", "1"]

    assert shapeline("predict", f"{gcs_bucket.uri}/models", data, "--out", f"{gcs_bucket.uri}/p.csv").status == 0
    assert len(gcs_bucket.get("p.csv").splitlines()) == 345


def test_staging_replaces_a_copy_that_was_cut_short(each_bucket, spec_file):
    spec, rows = load_spec(spec_file), (spec_file.parent / "penguins.csv").read_bytes()
    staged(spec, Location(each_bucket.uri))
    [name] = each_bucket.names()
    each_bucket.put(name, rows[:100])
    staged(spec, Location(each_bucket.uri))
    assert each_bucket.get(name) == rows


def test_new_data_at_the_same_uri_is_read(bucket, spec_file):
    rows = (spec_file.parent / "penguins.csv").read_bytes()
    spec = load_spec(spec_file, [f"data.train={bucket.put('t.csv', rows)}"])
    run(spec, spec_file.parent / "out", until="ingest")
    bucket.put("t.csv", rows.replace(b"3750", b"3751"))
    assert run(spec, spec_file.parent / "out", until="ingest").steps[0].status == "ran"


def test_globs_and_folders_do_not_take_in_neighbours_with_the_same_prefix(each_bucket):
    bucket = each_bucket
    for name in ("data/a b+é.csv", "data/deep/c.csv", "data/_SUCCESS", "data-old/d.csv"):
        bucket.put(name, b"x\n1\n")
    assert [file.name for file in resolve(f"{bucket.uri}/data")] == ["a b+é.csv", "c.csv"]
    assert [file.read_text() for file in resolve(f"{bucket.uri}/data/*.csv")] == ["x\n1\n"]
    (Location(bucket.uri) / "data").remove()
    assert bucket.names() == ["data-old/d.csv"]


def test_a_second_run_is_kept_out_of_a_remote_folder(each_bucket, spec_file):
    with RunFolder(Location(each_bucket.uri), ()).locked(), pytest.raises(SpecError, match="Another run"):
        run(spec_file, each_bucket.uri)


def test_a_run_does_not_lose_its_lease_to_its_own_renewals(each_bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.006)
    with RunFolder(Location(each_bucket.uri), ()).locked() as lock:
        assert all(lock.is_held() for _ in range(100))
    assert each_bucket.names() == [".shapeline/published.json"]


def test_a_missing_object_gets_a_plain_message(shapeline, each_bucket):
    ended = shapeline("inspect", f"{each_bucket.uri}/absent.csv")
    assert ended.status == 2 and "There is no file" in ended.stderr
