"""What users stored with a release opens, whole: entire run folders that the release itself wrote.

The archives are too large for the repository. SHAPELINE_RELEASED names their folder, and without it these tests skip.
"""

import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml

from shapeline.components import load_dataset, load_model
from shapeline.pipelines import load_spec, run

pytestmark = pytest.mark.slow

RELEASED = Path(os.environ.get("SHAPELINE_RELEASED", Path(__file__).parents[3] / "shared" / "released"))
PROJECTS = {
    "e3f9061": ["mixed", "prices", "pictures"],
    # `loans` has trees, a linear model, a threshold and a pushed version. `waves` has kernels and intervals.
    "fba64e3": ["mixed", "prices", "pictures", "loans", "waves"],
}
each_project = pytest.mark.parametrize(
    ("release", "name"), [(commit, name) for commit, names in PROJECTS.items() for name in names], indirect=["release"]
)
each_release = pytest.mark.parametrize("release", PROJECTS, indirect=True)


@pytest.fixture
def release(request, tmp_path):
    file = RELEASED / f"{request.param}.tar.xz"
    if not file.exists():
        pytest.skip(f"{RELEASED} does not hold the run folders of {request.param}")
    with tarfile.open(file) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def data_of(project):
    return project / yaml.safe_load((project / "spec.yaml").read_text())["data"]["train"]


@each_project
def test_a_released_model_predicts_what_it_did(release, name, shapeline, tmp_path):
    project = release / name
    ended = shapeline("predict", project / "run", data_of(project), "--out", tmp_path / "today.csv")
    assert ended.status == 0, ended.stderr
    today, then = pd.read_csv(tmp_path / "today.csv"), pd.read_csv(project / "predictions.csv")
    pd.testing.assert_frame_equal(today, then, rtol=1e-4, atol=1e-5)


@each_release
def test_each_member_of_a_released_ensemble_loads_alone(release):
    folder = release / "prices/run"
    rows = pd.read_csv(release / "prices/d.csv", sep=";", decimal=",", encoding="cp1252")
    card = json.loads((folder / "model/model.json").read_text())
    parts = [member["weight"] * load_model(folder, member["name"]).logits(rows) for member in card["members"]]
    np.testing.assert_allclose(sum(parts) + card["bias"], load_model(folder).logits(rows), atol=1e-5)


@each_release
def test_every_released_record_reads_as_protobuf_reads_it(release):
    for folder in [release / "records", *release.glob("*/run/records")]:
        assert_records_read_as_protobuf_reads_them(folder)


def assert_records_read_as_protobuf_reads_them(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    compression = "GZIP" if manifest["compression"] == "gzip" else ""
    for split, shards in manifest["splits"].items():
        stored = tf.data.TFRecordDataset([str(folder / shard["path"]) for shard in shards], compression)
        rows = list(load_dataset(folder, split))
        assert len(rows) == sum(shard["rows"] for shard in shards) > 0
        for row, record in zip(rows, stored.as_numpy_iterator(), strict=True):
            written = tf.train.Example.FromString(record).features.feature
            for feature in manifest["contract"]["features"]:
                name = feature["name"]
                if name not in written:
                    assert row[f"{name}:missing"]
                    continue
                values = list(getattr(written[name], manifest["encodings"][name]["kind"]).value)
                if feature["encoded_image"]:
                    values = tf.io.decode_image(values[0], feature["shape"][2]).numpy().ravel()
                read = np.ravel(getattr(row[name], "flat_values", row[name]))
                np.testing.assert_array_equal(read.astype("f4") if read.dtype.kind == "f" else read, values)


def rows_of(run_folder):
    manifest = json.loads((run_folder / "records/manifest.json").read_text())
    return sum(shard["rows"] for shards in manifest["splits"].values() for shard in shards)


@each_project
def test_a_released_run_serves_as_baseline_schema_and_replay(release, name, tmp_path):
    project = release / name
    earlier = [
        "schema=run/schema.pbtxt",
        "search.replay=run",
        "validation.baseline=run",
        "train.epochs=1",
        "search.epochs=1",
    ]
    assert run(load_spec(project / "spec.yaml", earlier), tmp_path / "again").status == "succeeded"
    then, today = (
        json.loads((folder / "model/architecture.json").read_text()) for folder in (project / "run", tmp_path / "again")
    )
    replayed = [member["name"] for member in today["members"]]
    assert replayed
    assert set(replayed) <= {member["name"] for member in then["members"]}
    assert rows_of(tmp_path / "again") == rows_of(project / "run")


@each_release
def test_a_released_folder_takes_another_run(release):
    project = release / "mixed"
    before = rows_of(project / "run")
    assert run(project / "spec.yaml", project / "run").status == "succeeded"
    assert rows_of(project / "run") == before
    assert len(load_model(project / "run").predict(pd.read_json(project / "d.jsonl", lines=True))) > 0


@pytest.mark.parametrize("release", ["fba64e3"], indirect=True)
def test_a_released_version_predicts_serves_as_champion_and_can_be_rolled_back_to(release, shapeline):
    project = release / "loans"
    served, then = project / "served", pd.read_csv(project / "predictions.csv")
    rows = pd.read_csv(project / "d.csv", sep=";", dtype=str)
    pd.testing.assert_frame_equal(load_model(served).predict(rows), then, rtol=1e-4, atol=1e-5, check_dtype=False)

    another = load_spec(project / "spec.yaml", ["seed=1", "validation.baseline=served", "evaluate.champion=served"])
    assert run(another, project / "run").status == "succeeded"
    assert json.loads((project / "run/metrics.json").read_text())["champion"]
    assert shapeline("rollback", served, 1).status == 0
    assert [each["version"] for each in json.loads(shapeline("versions", served, "--json").stdout)] == [1, 2, 3]
    pd.testing.assert_frame_equal(load_model(served).predict(rows), then, rtol=1e-4, atol=1e-5, check_dtype=False)
