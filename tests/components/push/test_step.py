import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from shapeline.components import ModelError, SpecError, load_model
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.candidate import example_request
from shapeline.pipelines import load_spec, run


def push(project, *overrides):
    record = run(load_spec(project.spec, ["push.to=models", *overrides]), project.out)
    return record.steps[-1].metadata["pushed"]


def answer(version):
    """Do with request.json what a model server does: make a tensor of each input, and call the signature."""
    request = json.loads((version / "request.json").read_text(), object_hook=decoded)
    signature = tf.saved_model.load(str(version)).signatures[request["signature_name"]]
    specs = signature.structured_input_signature[1]
    assert set(request["instances"][0]) == set(specs)
    rows = {key: tf.constant([row[key] for row in request["instances"]], spec.dtype) for key, spec in specs.items()}
    return signature(**rows)


def decoded(value):
    return base64.b64decode(value["b64"]) if list(value) == ["b64"] else value


def test_a_version_is_a_saved_model_that_stands_alone(finished):
    assert push(finished) == {"location": str(finished.folder / "models/1"), "version": 1, "is_new": True}
    rows = pd.read_csv(finished.folder / "test.csv")
    expected = load_model(finished.out).predict(rows)
    shutil.rmtree(finished.out)

    for folder in ("models", "models/1"):
        assert load_model(finished.folder / folder).predict(rows).equals(expected)
    assert answer(finished.folder / "models/1")["probabilities"].numpy().sum() == pytest.approx(1)


def test_only_a_changed_model_is_pushed(finished):
    push(finished)
    assert push(finished)["is_new"] is False
    shutil.rmtree(finished.out)
    assert push(finished)["is_new"] is False
    assert push(finished, "search.mixture=mean", "search.force_growth=true")["version"] == 2
    shutil.rmtree(finished.folder / "models")
    assert push(finished)["is_new"] is True


def test_a_model_that_misses_a_threshold_is_not_pushed(finished, shapeline):
    with pytest.raises(ModelError, match="missed a threshold"):
        push(finished, "evaluate.thresholds.log_loss=1e-9")
    assert not (finished.folder / "models").exists()

    # Nor by the step alone, in a pipeline that goes on after the evaluation failed.
    inputs = {"model": "model", "schema": "model/schema", "statistics": "statistics", "evaluation": "failed"}
    flags = [word for flag, path in inputs.items() for word in (f"--{flag}", finished.out / path)]
    ended = shapeline("step", "push", *flags, "--to", finished.folder / "models", "--pushed", finished.folder / "out2")
    assert ended.status == 2 and "log_loss must be at most" in ended.stderr
    assert not (finished.folder / "models").exists()


def test_a_replay_of_the_specs_own_pushes_is_skipped_only_while_there_are_none(finished, capsys):
    assert push(finished, "search.replay=models")["is_new"] is True
    assert "search.replay is skipped" in capsys.readouterr().err
    assert push(finished, "search.replay=models")["is_new"] is False
    assert "is skipped" not in capsys.readouterr().err
    with pytest.raises(SpecError, match=r"search\.replay"):
        push(finished, "search.replay=other-models")


@pytest.mark.parametrize(
    ("to", "problem"), [("train.csv", "it is a file"), ("out/models", "overlaps the run"), (".", "overlaps the run")]
)
def test_a_wrong_destination_is_refused_before_any_step(project, to, problem):
    with pytest.raises(SpecError, match=problem):
        push(project, f"push.to={to}")
    assert not project.out.exists()


@pytest.mark.slow
def test_the_example_request_fits_every_form_of_feature(tmp_path):
    random = np.random.default_rng(0)
    with (tmp_path / "rows.jsonl").open("w") as file:
        for row in range(80):
            Image.new("RGB", (9, 7), (row, 0, 0)).save(tmp_path / f"{row}.png")
            values = {
                "unit price": random.normal(),
                "when": f"2024-03-{row % 28 + 1:02d}",
                "account": 1234567890123456789 + row % 3,
                "review": f"the parcel number {row} came late and the box was wet",
                "series": random.normal(size=(row % 5 + 2, 3)).tolist(),
                "tags": ["a", "b", "c"][: row % 3 + 1],
                "photo": f"{row}.png",
                "y": row % 2,
            }
            print(json.dumps(values), file=file)
    features = {"photo": {"kind": "image"}, "account": {"kind": "category"}, "review": {"kind": "text"}}
    spec = {"name": "forms", "data": {"train": "rows.jsonl"}, "label": "y", "features": features}
    spec |= {"train": {"epochs": 1}, "search": {"iterations": 0}}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    run(tmp_path / "spec.yaml", tmp_path / "out", until="search")
    model = tmp_path / "out/model"
    card = ModelCard.read(Location(model))
    (model / "saved_model/request.json").write_text(example_request(card, Location(model / "statistics")))
    assert len(card.inputs) == 7
    assert np.isfinite(answer(model / "saved_model")["probabilities"]).all()
