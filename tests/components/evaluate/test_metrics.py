import json
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import sklearn.metrics

from shapeline.components.evaluate import assessment, gates
from shapeline.components.evaluate.assessment import assess
from shapeline.components.evaluate.metrics import areas, score
from shapeline.components.evaluate.scored_rows import Reservoir
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import Decision, Intervals, ModelCard
from shapeline.components.lib.core.contract import QuantileLoss
from shapeline.components.lib.core.errors import DataError, ModelError, SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.report.headline import metric_warnings
from tests.fixtures.linear_model import scored_rows

THREE = [[2, 0, -1], [0, 1, -1]]
TWO = [[0, 2], [0, -1]]


def assessed(model, table, split="test", **settings):
    uneven_batches = [table.slice(0, 1), table.slice(1, 150), table.slice(151)]
    return assess(model, uneven_batches, split, EvaluationSettings(slices=(), **settings))


def scikit_learns(labels, outputs, weights, positive=1, threshold=None):
    """Give the metrics that are sums over rows, and the predicted classes."""
    predicted = outputs.argmax(axis=1)
    if threshold:
        predicted = np.where(outputs[:, positive] >= threshold, positive, 1 - positive)
    mean = {"pos_label": positive, "average": "binary"} if outputs.shape[1] == 2 else {"average": "macro"}
    found = sklearn.metrics.precision_recall_fscore_support(
        labels, predicted, sample_weight=weights, zero_division=0, **mean
    )
    return dict(zip(("precision", "recall", "f1"), found, strict=False)) | {
        "accuracy": sklearn.metrics.accuracy_score(labels, predicted, sample_weight=weights),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(labels, predicted, sample_weight=weights),
        "log_loss": sklearn.metrics.log_loss(labels, outputs, sample_weight=weights),
    }, predicted


def scikit_learns_areas(truth, outputs, weights):
    return {
        "auc": sklearn.metrics.roc_auc_score(truth, outputs, sample_weight=weights),
        "pr_auc": sklearn.metrics.average_precision_score(truth, outputs, sample_weight=weights),
    }


@pytest.mark.parametrize(
    ("task", "coefficients", "positive", "threshold"),
    [("binary", TWO, 1, None), ("binary", TWO, 0, 0.2), ("binary", TWO, 1, 0.9), ("multiclass", THREE, 1, None)],
)
def test_class_metrics_equal_scikit_learns_under_row_weights(linear_model, task, coefficients, positive, threshold):
    width = len(coefficients[0])
    model = linear_model(task, coefficients, weight="w")
    model.card.target_mean = shares = [0.7, 0.3] if task == "binary" else [0.5, 0.3, 0.2]
    if threshold:
        model.card.decision = Decision(positive_class=f"c{positive}", threshold=threshold)
    table, labels = model.draw(500)
    weights, outputs, guesses = table["w"].to_numpy(), model.outputs(table), np.tile(shares, (500, 1))
    columns = positive if task == "binary" else slice(None)
    truth = np.eye(width)[labels][:, columns]

    metrics, diagnostics = assessed(model, table)

    sums, predicted = scikit_learns(labels, outputs, weights, positive, threshold)
    assert metrics.test == pytest.approx(sums | scikit_learns_areas(truth, outputs[:, columns], weights))
    assert metrics.baseline == pytest.approx(
        scikit_learns(labels, guesses, weights, positive)[0] | scikit_learns_areas(truth, guesses[:, columns], weights)
    )
    for scores, scale in ((metrics.members["twice"], 2.0), (metrics.mean_of_members, 1.25)):
        assert scores == pytest.approx(
            scikit_learns(labels, model.outputs(table, scale), weights, positive, threshold)[0]
        )
    by_class = sklearn.metrics.precision_recall_fscore_support(labels, predicted, sample_weight=weights, average=None)
    for name, values in zip(("precision", "recall", "f1"), by_class, strict=False):
        assert [scores[name] for scores in metrics.outputs.values()] == pytest.approx(values)
    assert diagnostics.confusion.counts == sklearn.metrics.confusion_matrix(labels, predicted).tolist()


def test_the_areas_equal_scikit_learns_where_probabilities_tie():
    random = np.random.default_rng(0)
    probability, weights = random.integers(0, 6, 300) / 5, random.integers(0, 3, 300).astype(float)
    labels = (random.random(300) < 0.1 + probability / 2).astype(int)
    rows = scored_rows("binary", labels, np.column_stack([1 - probability, probability]), weights)
    assert areas(rows) == pytest.approx(scikit_learns_areas(labels, probability, weights))


@pytest.mark.parametrize(
    ("target_mean", "class_weights", "positive"),
    [([0.05, 0.95], None, "c0"), ([0.9, 0.1], None, "c1"), ([0.5, 0.5], None, "c1"), ([0.5, 0.5], [10, 1 / 1.9], "c0")],
)
def test_the_positive_class_is_by_default_the_rarer(linear_model, target_mean, class_weights, positive):
    model = linear_model("binary", TWO, class_weights=class_weights)
    # Only a model in format version 1 has class weights and no class shares.
    model.card = ModelCard.model_validate(model.card.model_dump() | {"format_version": 1, "target_mean": target_mean})
    metrics, _ = assessed(model, model.draw(200)[0])
    assert metrics.decision.positive_class == positive
    assert metrics.test["recall"] == metrics.outputs[positive]["recall"]


def test_a_class_that_is_never_predicted_is_named_and_counts_as_nought(linear_model):
    model = linear_model("multiclass", [[2, -2, 0]])
    table, labels = model.draw(400)
    metrics, _ = assessed(model, table, thresholds={"recall": 0.9, "f1": 0.1})
    assert metrics.never_predicted == ["c2"]
    assert metrics.test["precision"] == pytest.approx(scikit_learns(labels, model.outputs(table), None)[0]["precision"])
    assert metrics.failed_gates == [f"recall must be at least 0.9, and is {metrics.test['recall']:.6g}"]


def test_multilabel_metrics_equal_scikit_learns(linear_model):
    model = linear_model("multilabel", THREE, weight="w")
    table, labels = model.draw(400)
    outputs, weights = model.outputs(table), table["w"].to_numpy()
    each = [scikit_learns(labels[:, k], np.c_[1 - outputs[:, k], outputs[:, k]], weights)[0] for k in range(3)]

    metrics, _ = assessed(model, table)

    assert metrics.test == pytest.approx(
        {name: np.mean([scores[name] for scores in each]) for name in each[0]}
        | {"exact_match": sklearn.metrics.accuracy_score(labels, outputs > 0.5, sample_weight=weights)}
        | scikit_learns_areas(labels, outputs, weights)
    )


@pytest.mark.parametrize(("margin", "is_short"), [(1.645, False), (1.0, True)])
def test_coverage_is_the_share_of_labels_within_the_bounds(linear_model, margin, is_short):
    model = linear_model("regression", [[3]])
    model.card.intervals = Intervals(level=0.9, margins=[margin], held_out_rows=100)
    table, labels = model.draw(2000)
    metrics, _ = assessed(model, table)
    assert metrics.test["coverage"] == pytest.approx(np.mean(np.abs(labels - model.outputs(table)) <= margin))
    assert sum("The intervals cover" in each for each in metric_warnings(metrics)) == is_short


@pytest.mark.parametrize(
    ("loss", "name", "scikit_learns"),
    [
        ("poisson", "poisson_deviance", sklearn.metrics.mean_poisson_deviance),
        ("tweedie", "tweedie_deviance", partial(sklearn.metrics.mean_tweedie_deviance, power=1.5)),
        ("mae", "mae", sklearn.metrics.mean_absolute_error),
        (QuantileLoss(quantile=0.9), "pinball_loss", partial(sklearn.metrics.mean_pinball_loss, alpha=0.9)),
    ],
)
def test_a_chosen_loss_is_a_metric_with_its_own_baseline_and_threshold(linear_model, loss, name, scikit_learns):
    model, random = linear_model("regression", [[3]], weight="w"), np.random.default_rng(0)
    model.card.contract, model.card.best_constant = model.card.contract.model_copy(update={"loss": loss}), [2.5]
    x, weights = random.exponential(size=(2, 400))
    labels = random.poisson(3 * x).astype(float)

    metrics, _ = assessed(model, pa.table({"x0": x, "w": weights, "c0": labels}), thresholds={name: 0.01})

    assert metrics.test[name] == pytest.approx(scikit_learns(labels, 3 * x, sample_weight=weights))
    assert metrics.baseline[name] == pytest.approx(scikit_learns(labels, np.full(400, 2.5), sample_weight=weights))
    assert metrics.confidence[name][0] < metrics.test[name] < metrics.confidence[name][1]
    assert [check.metric for check in metrics.missed] == [name]
    share = pytest.approx(np.average(labels <= 3 * x, weights=weights)) if name == "pinball_loss" else None
    assert metrics.test.get("share_below") == share


@pytest.mark.parametrize("coefficients", [[[3], [1]], [[3, 100], [1, -40]]])
def test_regression_metrics_equal_scikit_learns(linear_model, coefficients):
    model = linear_model("regression", coefficients, weight="w")
    table, labels = model.draw(400)
    arguments = {"y_true": labels, "y_pred": model.outputs(table), "sample_weight": table["w"].to_numpy()}

    metrics, diagnostics = assessed(model, table)

    scorers = {
        "rmse": sklearn.metrics.root_mean_squared_error,
        "mae": sklearn.metrics.mean_absolute_error,
        "r2": sklearn.metrics.r2_score,
    }
    assert metrics.test == pytest.approx({name: scorer(**arguments) for name, scorer in scorers.items()})
    assert [target["r2"] for target in metrics.outputs.values()] == pytest.approx(
        sklearn.metrics.r2_score(**arguments, multioutput="raw_values")
    )
    assert [sum(residuals.shares) for residuals in diagnostics.residuals] == pytest.approx([1] * labels.shape[1])


def test_r2_keeps_its_digits_when_the_labels_are_time_stamps():
    labels = 1.7e12 + np.array([[0.0], [2.0], [4.0]])
    assert score(scored_rows("regression", labels, labels + 1, np.ones(3)))["r2"] == pytest.approx(1 - 3 / 8)


def test_what_the_rows_do_not_define_is_null_and_misses_its_threshold(linear_model, tmp_path):
    model = linear_model("binary", TWO)
    table, labels = model.draw(400)

    metrics, diagnostics = assessed(model, table.filter(labels == 1), thresholds={"auc": 0.1})

    metrics.write(Location(tmp_path))
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["auc"] is None
    assert diagnostics.roc is None
    with pytest.raises(ModelError, match="auc not defined"):
        gates.raise_if_stopped(metrics)


def test_a_class_absent_from_the_test_rows_is_left_out_of_the_auc(linear_model):
    model = linear_model("multiclass", THREE)
    table, labels = model.draw(400)
    table, labels = table.filter(labels < 2), labels[labels < 2]
    each = [sklearn.metrics.roc_auc_score(labels == k, model.outputs(table)[:, k]) for k in range(2)]

    assert assessed(model, table)[0].test["auc"] == pytest.approx(np.mean(each))


def test_scores_of_another_split_are_not_filed_under_test(linear_model, tmp_path):
    model = linear_model("binary", TWO)
    metrics, _ = assessed(model, model.draw(200)[0], split="eval")

    metrics.write(Location(tmp_path))

    content = json.loads((tmp_path / "metrics.json").read_text())
    assert "test" not in content
    assert content["format_version"] == 3
    assert content["eval"] == Metrics.read(Location(tmp_path)).scores == metrics.eval


def test_sums_stay_exact_when_the_rows_outgrow_the_sample(linear_model, monkeypatch):
    monkeypatch.setattr(assessment, "OUTPUT_SAMPLE_BYTES", 200_000)
    model = linear_model("binary", TWO)
    table, labels = model.draw(40_000)
    order = np.argsort(labels)
    table, labels = table.take(order), labels[order]
    outputs = model.outputs(table)

    batches = (table.slice(start, 4000) for start in range(0, 40_000, 4000))
    metrics, _ = assess(model, batches, "test", EvaluationSettings())

    assert (metrics.rows, metrics.test["log_loss"]) == (
        40_000,
        pytest.approx(sklearn.metrics.log_loss(labels, outputs)),
    )
    assert 3_000 < metrics.sampled_rows <= 5_000
    assert metrics.test["auc"] == pytest.approx(sklearn.metrics.roc_auc_score(labels, outputs[:, 1]), abs=0.02)


def test_a_sample_is_uniform_within_its_bytes_and_keeps_rows_together():
    sample = Reservoir(100_000, ["n"], np.random.default_rng(0))
    for start in range(0, 100_000, 5_000):
        numbers = np.arange(start, start + 5_000, dtype=float)
        sample.add(scored_rows("regression", numbers[:, None], numbers[:, None], numbers), pa.table({"n": numbers}))

    kept = sample.features()["n"].to_numpy()

    assert 60_000 < sample.scored().nbytes + sample.features().nbytes <= 100_000
    assert kept.tolist() == sample.scored().weights.tolist()
    assert np.histogram(kept, 4, (0, 100_000))[0] / len(kept) == pytest.approx([0.25] * 4, abs=0.04)


def test_thresholds_know_which_way_is_better_and_report_every_miss():
    scores = {"accuracy": 0.8, "log_loss": 0.5, "auc": 0.9}
    checks = gates.check_thresholds({"accuracy": 0.85, "log_loss": 0.4, "auc": 0.9}, scores)
    parts = {"baseline": {}, "members": {}, "mean_of_members": {}, "outputs": {}}
    metrics = Metrics(task="binary", split="test", rows=9, sampled_rows=9, test=scores, thresholds=checks, **parts)

    assert [check.met for check in checks] == [False, False, True]
    with pytest.raises(
        ModelError, match=r"(?s)2 thresholds.*accuracy at least 0.85.*log_loss at most 0.4.*accuracy 0.8"
    ):
        gates.raise_if_stopped(metrics)


def test_a_threshold_of_another_task_is_refused_before_any_row_is_scored(linear_model):
    model = linear_model("regression", [[1], [1]])
    with pytest.raises(SpecError, match="rmse, mae, r2"):
        assessed(model, model.draw(200)[0], thresholds={"accuracy": 0.9})
    assert model.rows_predicted == 0


def test_outputs_that_are_not_numbers_are_an_error(linear_model):
    table, _ = linear_model("regression", [[1], [1]]).draw(200)
    with pytest.raises(ModelError, match="not a number"):
        assessed(linear_model("regression", [[np.nan], [1]]), table)


def test_rows_that_all_weigh_nothing_are_an_error(linear_model):
    model = linear_model("binary", TWO, weight="w")
    table = model.draw(200)[0].drop(["w"]).append_column("w", pa.array(np.zeros(200)))
    with pytest.raises(DataError, match="weigh 0"):
        assessed(model, table)
