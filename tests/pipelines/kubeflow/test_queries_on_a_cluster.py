import json

import pandas as pd
import pytest

from tests.fixtures.databases import PASSWORD

URL = "data.database=postgresql://ml:$DB_PASSWORD@db/loans"
SECRET = "kubeflow.secrets=[{name: db, env: {DB_PASSWORD: password}}]"


@pytest.fixture
def compile_with(shapeline, spec_file, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    monkeypatch.chdir(spec_file.parent)
    common = ("compile", spec_file, "--out=pipeline.yaml", "--set=data.train=s3://queries/loans.sql")
    return lambda *keys: shapeline(*common, *(f"--set={each}" for each in keys))


def test_a_compiled_pipeline_names_the_password_and_does_not_hold_it(compile_with, spec_file):
    assert compile_with(URL, SECRET).status == 0
    text = (spec_file.parent / "pipeline.yaml").read_text()
    assert "ml:$DB_PASSWORD@db" in text and "envVar: DB_PASSWORD" in text and "s3cr" not in text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ([URL], "DB_PASSWORD, which the pods would not have"),
        ([URL, "kubeflow.env.DB_PASSWORD=s3cret"], "kubeflow.env holds the password"),
        (["data.database=$URL", "kubeflow.env.URL=postgresql://ml:s3cret@db"], "kubeflow.env holds the password"),
        (["data.database=postgresql://ml:s3cret@db"], "holds a password"),
        (["data=postgresql://ml:s3cr/et@db"], "Bad value for 'data'"),
        (["postgresql://ml:s3cret@db"], "Cannot read --set"),
    ],
)
def test_a_password_that_is_not_in_a_secret_is_refused_and_not_shown(compile_with, keys, words):
    ended = compile_with(*keys)
    assert ended.status == 2 and words in ended.stderr and "s3cr" not in ended.stderr


def test_a_sqlite_file_must_be_on_a_volume(submit):
    ended = submit("--set=data.train=s3://queries/loans.sql", "--set=data.database=sqlite:///loans.db")
    assert ended.status == 2 and "A cluster cannot read the database in loans.db" in ended.stderr


def test_a_scoring_job_queries_once_in_a_pod_and_is_fetched(
    kubeflow, launcher, shapeline, tmp_path, local_run, in_sqlite
):
    in_sqlite.load("penguins", local_run.parent / "penguins.csv")
    (tmp_path / "new.sql").write_text("SELECT * FROM penguins")
    volumes = [{"claim": "models", "mount": str(local_run)}, {"claim": "work", "mount": str(tmp_path)}]
    job = {
        "name": "scoring",
        "data": {"database": in_sqlite.url},
        "predict": {"model": str(local_run), "data": "new.sql", "out": "scores.csv"},
        "kubeflow": {"pipeline_root": launcher.root, "volumes": volumes},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert shapeline("submit", tmp_path / "job.yaml", "--host", kubeflow.url).status == 0
    launcher.run_submitted()
    assert launcher.states == dict.fromkeys(["query", "validate-new-data", "data-gate", "predict"], "SUCCEEDED")
    assert len(pd.read_csv(tmp_path / "scores.csv")) == 344
    fetched = shapeline("fetch", "r1", "--host", kubeflow.url, "--out", tmp_path / "here")
    assert fetched.status == 0, fetched.stderr
    assert json.loads((tmp_path / "here" / "run.json").read_text())["spec"]["data"]["database"] == in_sqlite.url


def test_a_pod_logs_in_with_its_secret_and_its_failure_is_stored_without_it(
    on_cluster, launcher, postgres, bucket, tmp_path
):
    launcher.secrets = {"password": PASSWORD}
    (tmp_path / "rows.sql").write_text("SELECT * FROM absent")
    database = f"data.database=postgresql://ml:$DB_PASSWORD@127.0.0.1:{postgres}/postgres"

    waited = on_cluster(f"data.train={tmp_path}/rows.sql", database, SECRET)

    assert "The run failed in query." in waited.stderr and 'relation "absent" does not exist' in waited.stderr
    [outcome] = [bucket.get(name) for name in bucket.names() if name.endswith("outcome.json")]
    assert b"absent" in outcome and b"s3cr" not in outcome
