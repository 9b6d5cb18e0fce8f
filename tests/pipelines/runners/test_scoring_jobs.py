import json

import pytest

from shapeline.components.lib.schema import tfdv
from tests.fixtures.scoring import IDS, read_rows

PREDICT = "predict: {model: models, data: in, out: scores, keep: [id]}\n"


@pytest.fixture
def job(shapeline, pushed_versions, new_rows, tmp_path):
    def call(*overrides, flags=()):
        return shapeline("run", spec, "--out", tmp_path / "job", *(f"--set={each}" for each in overrides), *flags)

    spec = tmp_path / "job.yaml"
    spec.write_text("name: nightly\n" + PREDICT)
    return call


def test_a_job_scores_with_the_newest_version_and_a_broken_file_leaves_that_in_place(job, new_rows, tmp_path):
    ended = job()

    assert ended.status == 0 and f"344 rows, with {tmp_path}/models/2" in ended.stdout
    scores = tmp_path / "scores/predictions.csv"
    assert [row["id"] for row in read_rows(scores)[: len(IDS)]] == IDS
    record = json.loads((tmp_path / "job/run.json").read_text())
    assert [step["name"] for step in record["steps"]] == ["validate_new_data", "predict"]
    assert "search" not in record["spec"] and "344 rows were scored" in (tmp_path / "job/report.html").read_text()

    earlier = scores.read_bytes()
    for row in new_rows.rows:
        row["body_mass_g"] = "" if row["body_mass_g"] == "NA" else int(row["body_mass_g"]) / 1000
        del row["sex"]
    new_rows.save()

    ended = job()

    assert ended.status == 3 and "'sex'" in ended.stderr
    assert ("Feature 'body_mass_g'" in ended.stderr) == tfdv.is_available()
    assert scores.read_bytes() == earlier and (tmp_path / "job/scoring.json").exists()
    failed = json.loads((tmp_path / "job/failed/run.json").read_text())
    assert [(step["name"], step["status"]) for step in failed["steps"]] == [("validate_new_data", "failed")]


def test_bad_rows_within_the_limit_are_blank(job, new_rows, tmp_path):
    new_rows.rows[5]["year"] = new_rows.rows[6]["year"] = "soon"
    new_rows.save()

    assert job("validation.max_bad_rows=1").status == 3 and not (tmp_path / "scores").exists()
    ended = job("validation.max_bad_rows=2")

    assert ended.status == 0 and "2 rows, each with its reason" in ended.stdout
    rows = read_rows(tmp_path / "scores/predictions.csv")
    assert [place for place, row in enumerate(rows) if not row["prediction"]] == [5, 6]
    assert len(read_rows(tmp_path / "job/rejected.csv")) == 2


def test_a_job_can_stop_at_the_check(job, tmp_path):
    ended = job(flags=["--until=validate_data"])

    assert ended.status == 0 and "without --until" in ended.stdout and not (tmp_path / "scores").exists()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("predict.model=in", "no model has been pushed"),
        ("predict.model=job", "this run's own folder"),
        ("predict.data=absent.csv", "predict.data: There is no file"),
        ("predict.out=in/scores", "inside the data"),
        ("predict.out=job/failed", "the run's own results"),
    ],
)
def test_a_wrong_place_is_refused_before_any_step(job, tmp_path, override, words):
    ended = job(override)

    assert ended.status == 2 and words in ended.stderr and not (tmp_path / "job").exists()


def test_a_job_does_not_take_over_a_training_runs_folder(shapeline, job, finished, tmp_path):
    before = finished.results()

    ended = shapeline("run", tmp_path / "job.yaml", "--out", finished.out)

    assert ended.status == 2 and "results of a training run" in ended.stderr and finished.results() == before


def test_one_spec_trains_pushes_and_scores(shapeline, finished, new_rows, tmp_path):
    sections = f"push: {{to: models}}\npredict: {{model: models, data: {new_rows.file}, out: scores.parquet}}\n"
    finished.spec.write_text(finished.spec.read_text() + sections)
    version = "models/1"

    ended = shapeline("run", finished.spec, "--out", finished.out)

    assert ended.status == 0 and finished.ran()[-3:] == ["push", "validate_new_data", "predict"]
    assert f"version 1, {version}" in ended.stdout and f"344 rows, with {version}" in ended.stdout
    assert ["serve", "shapeline", "serve", "models"] in [line.split() for line in ended.stdout.splitlines()]
    assert "344 rows were scored" in (finished.out / "scoring.html").read_text()
    assert "were scored" not in (finished.out / "report.html").read_text()

    new_rows.rows = [row | {"year": "soon"} for row in new_rows.rows]
    new_rows.save()
    ended = shapeline("run", finished.spec, "--out", finished.out)

    assert ended.status == 3 and f"is pushed as {version}" in ended.stderr and "failed/scoring.html" in ended.stderr


def test_a_job_runs_wholly_on_s3(shapeline, job, bucket, pushed_versions, new_rows, tmp_path):
    for file in (path for path in pushed_versions.rglob("*") if path.is_file()):
        bucket.put(str(file.relative_to(tmp_path)), file.read_bytes())
    bucket.put("in/new.csv", new_rows.file.read_bytes())
    places = {"model": "models", "data": "in/", "out": "scores/"}
    flags = [f"--set=predict.{key}={bucket.uri}/{name}" for key, name in places.items()]

    assert shapeline("run", tmp_path / "job.yaml", "--out", f"{bucket.uri}/job", *flags).status == 0

    assert job().status == 0
    assert bucket.get("scores/predictions.csv") == (tmp_path / "scores/predictions.csv").read_bytes()
    assert json.loads(bucket.get("job/scoring.json"))["model"] == f"{bucket.uri}/models/2"
