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
ARCHIVES = sorted(RELEASED.glob("*.tar.xz"))
PROJECTS = ["mixed", "prices", "pictures"]


@pytest.fixture(params=ARCHIVES or [None], ids=lambda file: file and file.name.partition(".")[0])
def release(request, tmp_path):
    if request.param is None:
        pytest.skip(f"{RELEASED} holds no run folders of a release")
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def data_of(project):
    return project / yaml.safe_load((project / "spec.yaml").read_text())["data"]["train"]


@pytest.mark.parametrize("name", PROJECTS)
def test_a_released_model_predicts_what_it_did(release, name, shapeline, tmp_path):
    project = release / name
    ended = shapeline("predict", project / "run", data_of(project), "--out", tmp_path / "today.csv")
    assert ended.status == 0, ended.stderr
    today, then = pd.read_csv(tmp_path / "today.csv"), pd.read_csv(project / "predictions.csv")
    pd.testing.assert_frame_equal(today, then, rtol=1e-4, atol=1e-5)


def test_each_member_of_a_released_ensemble_loads_alone(release):
    folder = release / "prices/run"
    rows = pd.read_csv(release / "prices/d.csv", sep=";", decimal=",", encoding="cp1252")
    card = json.loads((folder / "model/model.json").read_text())
    parts = [member["weight"] * load_model(folder, member["name"]).logits(rows) for member in card["members"]]
    np.testing.assert_allclose(sum(parts) + card["bias"], load_model(folder).logits(rows), atol=1e-5)


@pytest.mark.parametrize("records", ["records", *(f"{name}/run/records" for name in PROJECTS)])
def test_every_released_record_reads_as_protobuf_reads_it(release, records):
    folder = release / records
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


@pytest.mark.parametrize("name", PROJECTS)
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


def test_a_released_folder_takes_another_run(release):
    project = release / "mixed"
    before = rows_of(project / "run")
    assert run(project / "spec.yaml", project / "run").status == "succeeded"
    assert rows_of(project / "run") == before
    assert len(load_model(project / "run").predict(pd.read_json(project / "d.jsonl", lines=True))) > 0
