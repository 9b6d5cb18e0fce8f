import json

import pyarrow.parquet as pq
import pytest

from shapeline.components.lib.artifacts.predictions import CheckedModel
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models import load
from shapeline.components.lib.sources.formats import csv
from tests.fixtures.scoring import read_rows


@pytest.fixture
def step(shapeline, first_run, new_rows, tmp_path, monkeypatch):
    """Call the step on the penguins, cut into several pieces as a large file is."""
    monkeypatch.setattr(csv, "BLOCK_BYTES", 4096)

    def call(out, *flags, model=first_run.out, data=new_rows.file, **settings):
        outputs = ("--predictions", tmp_path / "step/predictions", "--scoring-report", tmp_path / "step/report.html")
        sources = ("--model", model, "--data", data, "--out", out)
        return shapeline(
            "step", "predict", *sources, *outputs, "--overwrite", "--settings", json.dumps(settings), *flags
        )

    return call


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_the_step_writes_what_the_command_does(step, shapeline, first_run, new_rows, tmp_path, monkeypatch, format):
    new_rows.rows[170]["year"] = "soon"
    own = tmp_path / f"own.{format}"
    shapeline("predict", first_run.out, new_rows.save(), "--out", own, "--keep=id", "--allow-bad-rows")
    loads, whole_load = [], load.tf.saved_model.load
    monkeypatch.setattr(load.tf.saved_model, "load", lambda path: loads.append(path) or whole_load(path))

    ended = step(tmp_path / "out", format=format, keep=["id"], allow_bad_rows=True)

    assert ended.status == 0 and len(loads) == 1
    [file] = (tmp_path / "out").iterdir()
    if format == "parquet":
        assert pq.read_table(file) == pq.read_table(own) and pq.read_metadata(file).num_row_groups > 3
    else:
        assert file.read_bytes() == own.read_bytes()
    metadata = json.loads(ended.stdout)["predictions"]["metadata"]
    assert metadata == {"model": str(first_run.out / "model"), "location": str(file), "rows": 344, "blank_rows": 1}
    assert [path.name for path in (tmp_path / "step/predictions").iterdir()] == ["scoring.json"]


def test_the_summary_counts_the_files_own_rows(step, tmp_path):
    step(tmp_path / "p.csv")

    rows = read_rows(tmp_path / "p.csv")
    for output in json.loads((tmp_path / "step/predictions/scoring.json").read_text())["outputs"]:
        assert output["rows"] == sum(row["prediction"] == output["name"] for row in rows) > 0
        assert output["mean"] == pytest.approx(sum(float(row[f"probability_{output['name']}"]) for row in rows) / 344)
    assert "344 rows were scored" in (tmp_path / "step/report.html").read_text()


def test_faults_of_every_piece_are_reported_and_earlier_predictions_stay(step, new_rows, tmp_path):
    step(tmp_path / "out")
    earlier = (tmp_path / "out/predictions.csv").read_bytes()
    new_rows.rows[3]["year"] = new_rows.rows[340]["year"] = "soon"
    new_rows.save()

    ended = step(tmp_path / "out")

    assert ended.status == 3 and "in 2 of 344 rows" in ended.stderr and "predict.allow_bad_rows" in ended.stderr
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == {"predictions.csv": earlier}


def test_a_folder_on_s3_keeps_other_files_and_loses_earlier_predictions(step, bucket, first_run, new_rows):
    Location(first_run.out / "model").copy_to(Location(bucket.uri) / "model")
    data = bucket.put("in/new.csv", new_rows.file.read_bytes())
    bucket.put("out/notes.txt", b"mine")
    bucket.put("out/predictions.jsonl", b'{"mine": 1}\n')
    places = {"model": f"{bucket.uri}/model", "data": data}

    assert step(f"{bucket.uri}/out/", **places).status == 0
    assert len(bucket.get("out/predictions.csv").splitlines()) == 345
    assert step(f"{bucket.uri}/out/", format="parquet", **places).status == 0
    refused = step(f"{bucket.uri}/out/", format="jsonl", **places)

    assert refused.status == 2 and "not an earlier scoring's" in refused.stderr
    left = [name for name in bucket.names() if name.startswith("out/")]
    assert left == ["out/notes.txt", "out/predictions.jsonl", "out/predictions.parquet"]
    assert bucket.get("out/predictions.jsonl") == b'{"mine": 1}\n'


def test_the_version_that_was_checked_scores_though_a_newer_has_come(step, pushed_versions, tmp_path):
    CheckedModel(location=str(pushed_versions / "1")).write(Location(tmp_path / "findings"))

    newest = step(tmp_path / "out", model=pushed_versions)
    checked = step(tmp_path / "out", "--new-findings", tmp_path / "findings", model=pushed_versions)

    used = [json.loads(ended.stdout)["predictions"]["metadata"]["model"] for ended in (newest, checked)]
    assert used == [str(pushed_versions / "2"), str(pushed_versions / "1")]
