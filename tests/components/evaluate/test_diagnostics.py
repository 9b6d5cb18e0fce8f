import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sklearn.metrics
from scipy import stats

from shapeline.components.evaluate import curves, importance, kubeflow
from shapeline.components.evaluate.assessment import assess
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.evaluate.slices import automatic_slicings, named_slicings
from shapeline.components.lib.artifacts.metrics import Diagnostics
from shapeline.components.lib.artifacts.model_card import Decision
from shapeline.components.lib.artifacts.types import Curves, Evaluation
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.tasks import TASKS
from tests.fixtures.linear_model import scored_rows


def diagnosed(model, table, **settings):
    return assess(model, [table], "test", EvaluationSettings(**settings))[1]


def test_the_curves_agree_with_scikit_learn(linear_model):
    model = linear_model("binary", [[0, 2], [0, 1]])
    model.card.target_mean = [0.6, 0.4]
    table, labels = model.draw(5_000)
    probability = model.outputs(table)[:, 1]

    diagnostics = diagnosed(model, table)

    roc = diagnostics.roc
    assert len(roc.threshold) <= curves.ROC_POINTS
    assert sklearn.metrics.auc(roc.false_positive_rate, roc.true_positive_rate) == pytest.approx(
        sklearn.metrics.roc_auc_score(labels, probability), abs=1e-3
    )
    curve, area = diagnostics.precision_recall, sklearn.metrics.average_precision_score(labels, probability)
    assert curve.area == pytest.approx(area)
    assert sklearn.metrics.auc(curve.recall, curve.precision) == pytest.approx(area, abs=5e-3)


def test_calibration_spreads_a_rare_class_over_all_its_bins():
    random = np.random.default_rng(0)
    probability = np.sort(random.beta(1, 99, 20_000))
    labels = (random.random(20_000) < 2 * probability).astype(int)

    bins = curves.calibration(
        scored_rows("binary", labels, np.c_[1 - probability, probability], np.ones(20_000)), random
    )

    groups = np.split(np.arange(20_000), np.round(np.cumsum(bins.share)[:-1] * 20_000).astype(int))
    assert len(groups) == 10
    assert bins.predicted == pytest.approx([probability[group].mean() for group in groups])
    assert bins.observed == pytest.approx([labels[group].mean() for group in groups])
    top = stats.binomtest(labels[groups[-1]].sum(), len(groups[-1])).proportion_ci(method="wilson")
    assert bins.spread[-1] == pytest.approx(top, rel=1e-4)


def test_slices_use_the_models_threshold(linear_model):
    model = linear_model("binary", [[0, 2]], extra=[Feature(name="id", dtype="int64", kind="ignore")])
    model.card.decision = Decision(positive_class="c0", threshold=0.2)
    table, labels = model.draw(400)
    truth, probability = labels[1::2] == 0, model.outputs(table)[1::2, 0]

    (slicing,) = diagnosed(model, table.append_column("id", pa.array(np.arange(400) % 2)), slices=("id",)).slicings

    scores = slicing.slices[1].scores
    assert scores["f1"] == pytest.approx(sklearn.metrics.f1_score(truth, probability >= 0.2))
    assert scores["pr_auc"] == pytest.approx(sklearn.metrics.average_precision_score(truth, probability))


def test_a_confusion_matrix_of_many_classes_keeps_the_confused_ones_and_every_row():
    classes = [str(index) for index in range(300)]
    labels = np.array([*range(300), 250, 250, 250])
    rows = scored_rows("multiclass", labels, np.eye(300)[[*range(300), 299, 299, 7]], np.ones(303))

    matrix = curves.smaller_confusion(curves.confusion(rows, classes), 4)

    assert matrix.classes == ["7", "250", "299", "(other classes)"]
    assert matrix.counts == [[1, 0, 0, 0], [1, 1, 2, 0], [0, 0, 1, 0], [0, 0, 0, 297]]
    assert [tuple(dict(mistake).values()) for mistake in curves.commonest_mistakes(rows, classes)] == [
        ("250", "299", 2),
        ("250", "7", 1),
    ]


def test_kubeflow_metadata_is_what_kfps_own_artifacts_hold(linear_model, tmp_path):
    from kfp import dsl

    model = linear_model("binary", [[0, 2], [0, 1]], classes=["<=50K", ">50K"])
    table, labels = model.draw(300)
    metrics, diagnostics = assess(model, [table], "test", EvaluationSettings())
    evaluation, drawn = Evaluation(tmp_path / "evaluation"), Curves(tmp_path / "curves")

    kubeflow.publish(metrics, diagnostics, evaluation, drawn)

    scalars, classification, roc = dsl.Metrics(), dsl.ClassificationMetrics(), diagnostics.roc
    for name in TASKS["binary"].metrics:
        scalars.log_metric(name, metrics.test[name])
    classification.log_roc_curve(roc.false_positive_rate, roc.true_positive_rate, roc.threshold)
    counts = sklearn.metrics.confusion_matrix(labels, model.outputs(table).argmax(axis=1)).tolist()
    classification.log_confusion_matrix(["<=50K", ">50K"], counts)
    assert evaluation.metadata == scalars.metadata
    assert json.loads(json.dumps(drawn.metadata, allow_nan=False)) == classification.metadata


def test_importance_is_the_rise_that_theory_gives(linear_model):
    model = linear_model("regression", [[1], [0], [3]])

    ranking = diagnosed(model, model.draw(2_000)[0]).importance

    # Shuffling a standard normal input of coefficient c adds 2c² to a squared error of 1.
    assert [entry.feature for entry in ranking] == ["x2", "x0", "x1"]
    assert [entry.rise for entry in ranking] == pytest.approx([19**0.5 - 1, 3**0.5 - 1, 0], rel=0.08, abs=1e-9)


def test_the_few_features_that_matter_among_a_thousand_are_found_within_the_budget(linear_model):
    coefficients = np.full((1000, 1), 0.01)
    coefficients[[17, 500, 999], 0] = [6, -4, 2]
    model = linear_model("regression", coefficients)
    table, labels = model.draw(1_000)
    rows = scored_rows("regression", labels, model.outputs(table), np.ones(1_000))
    model.rows_predicted = 0

    ranking, _ = importance.permutation_importance(
        model.outputs, model.card.contract.inputs, table, rows, np.random.default_rng(0)
    )

    assert [entry.feature for entry in ranking[:3]] == ["x17", "x500", "x999"]
    assert model.rows_predicted * 1000 <= importance.MAX_PREDICTED_VALUES


def test_one_seed_gives_one_result(linear_model):
    model = linear_model("regression", [[1], [2]])
    table, _ = model.draw(300)
    assert (
        diagnosed(model, table, seed=2**70) == diagnosed(model, table, seed=2**70) != diagnosed(model, table, seed=-1)
    )


def test_slices_go_by_importance_unless_the_spec_names_them(linear_model):
    model = linear_model("binary", [[0, 0]] * 7 + [[0, 3]], extra=[Feature(name="id", dtype="int64", kind="ignore")])
    table, labels = model.draw(400)
    table = table.append_column("id", pa.array(np.arange(400) % 2))

    automatic = diagnosed(model, table).slicings
    (named,) = diagnosed(model, table, slices=("id",)).slicings

    assert (len(automatic), automatic[0].feature) == (6, "x7")
    assert [one.rows for one in automatic[0].slices] == pytest.approx([100] * 4, abs=10)
    assert [one.value for one in named.slices] == ["0", "1"]
    assert named.slices[1].scores["log_loss"] == pytest.approx(
        sklearn.metrics.log_loss(labels[1::2], model.outputs(table)[1::2])
    )


def test_automatic_slices_quote_no_id_and_no_value_that_few_rows_have():
    columns = {
        "patient_id": ["P1", "P2"] * 20,
        "town": ["Oslo"] * 20 + ["Bergen"] * 17 + ["Utsira"] * 3,
        "salary": [31_417 + 1_013 * step for step in range(40)],
        "born": [f"{1960 + step}-05-17" for step in range(40)],
    }
    features = [Feature(name=name, dtype="string", kind="category") for name in ("patient_id", "town")]
    rows = scored_rows("regression", np.zeros((40, 1)), np.ones((40, 1)), np.ones(40))
    features += [Feature(name="salary", dtype="int64"), Feature(name="born", dtype="string", kind="datetime")]
    found = automatic_slicings(features, pa.table(columns), rows)
    assert [{one.value: one.rows for one in slicing.slices} for slicing in found] == [
        {"Bergen": 17, "Oslo": 20, "(1 other value)": 3},
        {"under 42000": 11, "42000 to under 52000": 10, "52000 to under 62000": 10, "from 62000": 9},
        {"before 1970": 10, "1970 to before 1980": 10, "1980 to before 1990": 10, "from 1990": 10},
    ]


@pytest.mark.parametrize("label", [np.inf, 1e200])
def test_a_label_that_would_overflow_is_refused(linear_model, label):
    with pytest.raises(DataError, match="A value of 'c0' cannot be scored"):
        diagnosed(linear_model("regression", [[1]]), pa.table({"x0": [1.0, 2.0], "c0": [1.0, label]}))


DAYS = [datetime.datetime(2024, 1, day) for day in range(1, 13)]


@pytest.mark.parametrize(
    ("dtype", "kind", "values", "expected"),
    [
        ("string", "category", ["b", None, "a", "b"], {"a": 1, "b": 2, "(missing)": 1}),
        ("bool", "category", [True, False, True], {"False": 1, "True": 2}),
        ("float64", "number", [0.5, float("nan"), None], {"0.5": 1, "(missing)": 2}),
        ("int64", "number", [*range(1, 13)], {"1 to 3": 3, "4 to 6": 3, "7 to 9": 3, "10 to 12": 3}),
        ("int64", "number", [0] * 88 + [*range(1, 13)], {"0": 88, "1 to 12": 12}),
        ("int64", "category", [*range(53), 52], {**{str(n): 1 for n in range(49)}, "52": 2, "(3 other values)": 3}),
        ("datetime64[us]", "datetime", DAYS, {f"2024-01-{d:02} to 2024-01-{d + 2:02}": 3 for d in (1, 4, 7, 10)}),
    ],
)
def test_every_row_falls_in_one_slice(dtype, kind, values, expected):
    rows = scored_rows("regression", np.zeros((len(values), 1)), np.ones((len(values), 1)), np.ones(len(values)))
    (slicing,) = named_slicings([Feature(name="f", dtype=dtype, kind=kind)], pa.table({"f": values}), rows)
    assert {one.value: one.rows for one in slicing.slices} == expected


@pytest.mark.parametrize(("name", "message"), [("x_0", "did you mean 'x0'"), ("v", "one value in each row")])
def test_a_slice_that_cannot_be_made_is_refused(linear_model, name, message):
    model = linear_model("regression", [[1]], extra=[Feature(name="v", dtype="float32", shape=(3,))])
    with pytest.raises(SpecError, match=message):
        assess(model, [], "test", EvaluationSettings(slices=(name,)))


def test_diagnostics_of_version_2_open():
    diagnostics = Diagnostics.read(Evaluation(Path(__file__).with_name("version_2")))
    assert diagnostics.precision_recall.area == pytest.approx(diagnostics.precision_recall.positive_share)
