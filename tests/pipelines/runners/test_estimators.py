import io
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from shapeline.components import SpecError
from shapeline.pipelines import ShapelineClassifier, ShapelineRegressor
from shapeline.pipelines.spec.model import Spec

SHORT = {"train": {"epochs": 30}, "search": {"iterations": 0}}
X = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize("kind", [ShapelineClassifier, ShapelineRegressor])
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_requires_y_none",
        "check_fit1d",
        "check_fit2d_1sample",
        "check_estimators_empty_data_messages",
        "check_supervised_y_no_nan",
        "check_estimators_unfitted",
    ],
)
def test_scikit_learns_checks_that_train_nothing(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


def test_the_parameters_are_the_specs_keys_that_bear_on_training():
    keys = {field.alias or name for name, field in Spec.model_fields.items()}
    others = {"label", "evaluate", "push", "predict", "tracking", "kubeflow"}
    assert ShapelineClassifier().get_params().keys() == keys - others


def test_a_key_inside_a_section_is_set_on_a_copy():
    search = {"iterations": 1}
    estimator = ShapelineRegressor(search=search).set_params(search__folds=2, data__split__key="shop")
    assert (estimator.search, estimator.data) == ({"iterations": 1, "folds": 2}, {"split": {"key": "shop"}})
    assert search == {"iterations": 1}
    with pytest.raises(ValueError, match="Invalid parameter 'serach'"):
        estimator.set_params(serach__folds=2)


def test_the_key_transform_does_not_make_it_a_transformer():
    pipeline = make_pipeline(StandardScaler(), ShapelineRegressor(transform="features.py:derive"))
    copied = clone(pipeline.set_output(transform="pandas"))
    assert copied.get_params()["shapelineregressor__transform"] == "features.py:derive"
    assert not hasattr(copied, "transform")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"search": {"iteration": 1}}, "did you mean 'iterations'"),
        ({"search": 3}, "Bad value for 'search'"),
        ({"data": {"test": "test.csv"}}, "from X alone"),
        ({"task": "regression"}, "does not suit y"),
        ({"weight": "x1"}, "two weights"),
    ],
)
def test_a_wrong_key_is_refused_and_leaves_it_unfitted(keys, words):
    estimator = ShapelineClassifier(**keys)
    with pytest.raises(SpecError, match=words):
        estimator.fit(X, X[:, 0] > 0, sample_weight=np.ones(len(X)))
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.slow
def test_a_classifier_learns_from_a_frame_quietly_and_leaves_no_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # As text, 10 would come before 9.
    y = pd.Series(np.resize([10, -1, 9], 200), index=[7] * 200, dtype="Int16", name="kind")
    frame = pd.DataFrame({"kind": y.map({10: "a", -1: "b", 9: "c"}), "Kind_": X[:, 0], "same": 1})

    classifier = ShapelineClassifier(**SHORT).fit(frame, y)

    np.testing.assert_array_equal(classifier.predict(frame), y.to_numpy(np.int16), strict=True)
    assert classifier.classes_.tolist() == [-1, 9, 10]
    assert (classifier.classes_[classifier.predict_proba(frame).argmax(axis=1)] == y).all()
    assert classifier.feature_names_in_.tolist() == ["kind", "Kind_", "same"]
    assert any("'same'" in warning for warning in classifier.warnings_)
    with pytest.raises(ValueError, match="feature names should match"):
        classifier.predict(frame.drop(columns="same"))
    joblib.dump(classifier, stored := io.BytesIO())
    loaded = joblib.load(io.BytesIO(stored.getvalue()))
    np.testing.assert_array_equal(loaded.predict_proba(frame), classifier.predict_proba(frame))
    assert tuple(capfd.readouterr()) == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_weights_count_and_the_decision_names_a_class_of_y():
    rows, y = np.concatenate([X, X]), np.repeat(["cafe\u0301", "tea"], 200)
    keys = {"positive_class": "tea", "decision": {"threshold": 0.95}}

    classifier = ShapelineClassifier(**SHORT, **keys).fit(rows, y, sample_weight=np.where(y == "tea", 4, 1))

    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    np.testing.assert_array_equal(classifier.predict(X), y[:200], strict=True)


@pytest.mark.slow
def test_a_matrix_of_labels_is_predicted_as_one():
    classifier = ShapelineClassifier(**SHORT).fit(sparse.csr_array(X), X > 0)
    predicted = classifier.predict(X)
    assert predicted.dtype == bool and (predicted == (X > 0)).mean() > 0.9
    np.testing.assert_array_equal(classifier.predict_proba(X) > 0.5, predicted)


@pytest.mark.slow
def test_every_row_trains_the_model():
    """The rows are far apart, so trees can know a row's label only by having learnt from it."""
    rows, y = np.repeat(np.arange(40.0), 20)[:, None], np.repeat(np.arange(40) % 2 * 10.0, 20)
    search = {"iterations": 1, "families": ["trees"], "folds": 1}
    regressor = ShapelineRegressor(train={"epochs": 1}, search=search).fit(rows, y)
    assert regressor.model_.card.target_mean == pytest.approx([5], abs=1)
    assert np.abs(regressor.predict(rows) - y).max() < 5


@pytest.mark.slow
def test_a_grid_search_tunes_a_pipeline_with_several_targets():
    y = X @ [[1, 0], [2, -30]]
    pipeline = make_pipeline(StandardScaler(), ShapelineRegressor(**SHORT))
    grid = {"shapelineregressor__train__learning_rate": np.array([1e-7, 1e-2])}

    found = GridSearchCV(pipeline, grid, cv=[(np.arange(150), np.arange(150, 200))], refit=False).fit(X, y)

    slow, quick = found.cv_results_["mean_test_score"]
    assert slow < 0.5 and quick > 0.9
