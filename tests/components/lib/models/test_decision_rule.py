"""Trained models answer alike through `predict` and both signatures."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import tensorflow as tf

from shapeline.components import SpecError, load_model
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.training.decision_options import DecisionSettings
from shapeline.components.search.settings import SearchSettings
from shapeline.components.search.step import search
from shapeline.components.train.step import decide
from shapeline.pipelines import load_spec, run

pytestmark = pytest.mark.slow


def columns(rows=1000):
    random = np.random.default_rng(0)
    signal, group = random.normal(size=rows), random.choice(["a", "b"], rows)
    return {"net income": signal, "a.b": group}, signal + (group == "a") + random.normal(size=rows)


def served(folder, records, rows):
    """Give the outputs of each signature on the eval split."""
    signatures = tf.saved_model.load(str(folder / "saved_model")).signatures
    inputs = load_model(folder).card.inputs
    request = {each.key: tf.constant(rows[each.feature].to_pylist(), each.dtype) for each in inputs}
    shards = sorted(str(file) for file in records.files() if file.name.startswith("eval"))
    examples = next(iter(tf.data.TFRecordDataset(shards).batch(len(rows))))
    return signatures["serving_default"](**request), signatures["serve_examples"](examples=examples)


def test_a_threshold_ignores_class_weights_and_is_used_by_every_door(make_records, trained):
    features, risk = columns()
    weights = np.random.default_rng(1).uniform(0.5, 2, 1000)
    table = features | {"w": weights, "y": np.where(risk > 2.2, "bad", "good")}
    records, rows = make_records(table, "binary", ("bad", "good"), weight="w", kinds={"a.b": "category"})

    folder = trained(records, epochs=5, class_weights="balanced", decision={"min_recall": 0.5})

    model = load_model(folder)
    decision, out = model.card.decision, model.predict(rows)
    assert decision.positive_class == "bad"
    assert (out["prediction"] == "bad").equals(out["probability_bad"] >= decision.threshold)
    scored = {"y_true": rows["y"].to_pylist(), "y_pred": out["prediction"], "sample_weight": weights[800:]}
    assert decision.held_out_precision == pytest.approx(sklearn.metrics.precision_score(**scored, pos_label="bad"))
    assert sklearn.metrics.recall_score(**scored, pos_label="bad") >= 0.5
    assert model.card.baseline_outputs[0] == pytest.approx(np.average(risk[:800] > 2.2, weights=weights[:800]))
    for outputs in served(folder, records, rows):
        assert [name.decode() for name in outputs["prediction"].numpy()] == out["prediction"].tolist()
        np.testing.assert_allclose(tf.sigmoid(outputs["logits"])[:, 0], out["probability_good"], atol=1e-5)


@pytest.mark.parametrize("cuts", [[2.8], [0.5, 2.8]])
def test_class_weights_move_the_prediction_and_leave_the_probabilities_true(make_records, trained, cuts):
    features, risk = columns(2000)
    labels, classes = np.digitize(risk, cuts), range(len(cuts) + 1)
    task = "binary" if len(cuts) == 1 else "multiclass"
    records, rows = make_records(features | {"y": labels}, task, classes, kinds={"a.b": "category"})

    folder = trained(records, epochs=15, class_weights="balanced")

    out, shares = load_model(folder).predict(rows), np.bincount(labels[:1600]) / 1600
    probabilities = out.filter(like="probability").to_numpy()
    assert probabilities[:, -1].mean() == pytest.approx(shares[-1], abs=0.02)
    expected = (probabilities / shares).argmax(axis=1)
    assert out["prediction"].tolist() == expected.tolist() != probabilities.argmax(axis=1).tolist()
    for outputs in served(folder, records, rows):
        assert outputs["prediction"].numpy().astype(int).tolist() == expected.tolist()


def test_the_positive_class_is_the_champions_however_it_is_spelt(make_records, trained, tmp_path):
    features, risk = columns(300)
    records, _ = make_records(features | {"y": risk > 0.3}, "binary", (False, True), kinds={"a.b": "category"})
    plain, champion, folder = trained(records, epochs=2), Model(tmp_path / "1"), Model(tmp_path / "model")
    card = ModelCard.read(plain)
    assert card.rarer_class == "False"
    earlier = card.contract.model_copy(update={"classes": ("false", "true")})
    card.model_copy(update={"contract": earlier, "target_mean": [0.51, 0.49]}).write(champion)

    decide(plain, folder, DecisionSettings(decision={"min_recall": 0.9}), champion.uri)

    assert ModelCard.read(folder).decision.positive_class == "True"


def test_a_model_that_is_decided_again_loses_its_earlier_threshold(make_records, trained, tmp_path):
    features, risk = columns(300)
    records, rows = make_records(features | {"y": risk > 0.3}, "binary", (False, True), kinds={"a.b": "category"})
    tuned, folder = trained(records, epochs=2, decision={"threshold": 1e-6}), Model(tmp_path / "model")

    decide(tuned, folder, DecisionSettings(positive_class="True"))

    out = load_model(folder).predict(rows)
    likelier = (out["probability_True"] > 0.5).tolist()
    assert out["prediction"].tolist() == likelier != load_model(tuned).predict(rows)["prediction"].tolist()
    for outputs in served(folder, records, rows):
        assert [name.decode() for name in outputs["prediction"].numpy()] == list(map(str, likelier))


@pytest.mark.parametrize("labels", [("y",), ("y", "z")])
def test_intervals_are_added_to_a_model_and_change_nothing_else(make_records, trained, tmp_path, labels):
    features, value = columns()
    table = features | dict(zip(labels, (1000 + 50 * value, -value), strict=False))
    records, rows = make_records(table, "regression", labels=labels, kinds={"a.b": "category"})
    plain, folder = trained(records, epochs=3), Model(tmp_path / "model")

    decide(plain, folder, DecisionSettings(intervals=0.9))

    before, out = load_model(plain).predict(rows), load_model(folder).predict(rows)
    pd.testing.assert_frame_equal(out[before.columns], before)
    low, high = (out.filter(like=f"prediction_{end}").to_numpy() for end in ("low", "high"))
    actual = rows.select(labels).to_pandas().to_numpy()
    # 181 of 200 is the conformal rank, and that row lies on its bound.
    assert set(((low <= actual) & (actual <= high)).sum(axis=0)) <= {180, 181}
    for outputs in served(folder, records, rows):
        assert outputs["prediction_low"].shape == outputs["prediction"].shape
        np.testing.assert_allclose(outputs["prediction_low"], low.squeeze(), atol=1e-3)
        np.testing.assert_allclose(outputs["prediction_high"], high.squeeze(), atol=1e-3)


def test_only_a_target_that_was_never_negative_is_kept_from_negative_predictions(make_records, trained):
    features, value = columns()
    count = np.maximum(value, 0).round()
    in_eval, unweighted = (np.where(np.arange(1000) == row, -1, count) for row in (900, 0))
    labels = {"count": count, "unweighted": unweighted, "in_eval": in_eval, "signed": value}
    table = features | labels | {"w": np.minimum(np.arange(1000.0), 1)}
    records, rows = make_records(table, "regression", labels=tuple(labels), weight="w", kinds={"a.b": "category"})

    folder = trained(records, epochs=5, intervals=0.9)

    model, expected = load_model(folder), [0, 0, -1, -1]
    for out in (model.predict(rows), load_model(folder, member="train").predict(rows)):
        for column in ("prediction", "prediction_low"):
            assert [np.sign(out[f"{column}_{name}"].min()) for name in labels] == expected
    for outputs in served(folder, records, rows):
        for column in ("prediction", "prediction_low"):
            assert np.sign(outputs[column].numpy().min(axis=0)).tolist() == expected


def test_a_search_with_folds_decides_on_its_out_of_fold_rows_too(make_records, trained, tmp_path):
    features, risk = columns(300)
    records, _ = make_records(features | {"y": risk > 1}, "binary", (False, True), kinds={"a.b": "category"})
    keys = {"iterations": 1, "epochs": 20, "folds": 2, "generator": "simple", "train": {"epochs": 20}}

    search(records, trained(records, epochs=20), Model(tmp_path), SearchSettings(**keys, decision={"maximize": "f1"}))

    rows = HeldOut.read(Model(tmp_path))
    assert load_model(tmp_path).card.decision.held_out_rows == 300
    assert sklearn.metrics.roc_auc_score(rows.labels, rows.outputs[:, 1]) > 0.7


def test_train_alone_refuses_a_wrong_class(rings, trained):
    with pytest.raises(SpecError, match="does not apply to a multiclass task"):
        trained(rings[0], positive_class="1")


def test_a_run_is_warned_of_a_class_it_never_predicts_and_a_decision_then_trains_nothing(project, shapeline):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(size=3000)})
    frame["y"] = np.where(random.random(3000) < 0.3 * frame["x"] ** 3, "no", "yes")
    frame[:2400].to_csv(project.folder / "train.csv", index=False)
    frame[2400:].to_csv(project.folder / "test.csv", index=False)
    base = ["label=y", "search.time_limit=60s"]

    ended = shapeline("run", project.spec, "--out", project.out, *(f"--set={each}" for each in base))
    assert "never predicts 'no'; `decision`" in ended.stdout
    assert "The model never predicts &#39;no&#39;" in (project.out / "report.html").read_text()

    run(load_spec(project.spec, [*base, "positive_class=no", "decision.maximize=f1"]), project.out)
    assert project.ran() == ["check_decision", "decide", "evaluate"]
    predicted = load_model(project.out).predict(frame[2400:])["prediction"]
    f1 = json.loads((project.out / "metrics.json").read_text())["test"]["f1"]
    assert 0.2 < f1 == pytest.approx(sklearn.metrics.f1_score(frame["y"][2400:], predicted, pos_label="no"))

    run(load_spec(project.spec, [*base, "decision.threshold=0.1"]), project.out, until="train")
    assert project.ran() == ["check_decision", "decide"]
    assert load_model(project.out).card.decision.threshold == 0.1

    with pytest.raises(SpecError, match="'no' or 'yes'"):
        run(load_spec(project.spec, [*base, "positive_class=bad", "seed=1"]), project.out)
    assert json.loads((project.out / "failed/run.json").read_text())["steps"][-1]["name"] == "check_decision"


def test_the_saved_model_answers_no_examples_with_no_rows(first_run):
    saved = tf.saved_model.load(str(first_run.out / "model/saved_model"))
    outputs = saved.signatures["serve_examples"](examples=tf.constant([], tf.string))
    assert (outputs["prediction"].shape, outputs["probabilities"].shape) == ((0,), (0, 3))
