"""The spec's `loss`, through each family and through whole runs."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from shapeline.components import DataError, SpecError, load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.core import progress
from shapeline.components.lib.families.linear.learner import LinearLearner
from shapeline.components.lib.families.trees.design import TreeDesign
from shapeline.components.lib.families.trees.learner import TreesLearner
from shapeline.components.search.settings import SearchSettings
from shapeline.components.search.step import search
from shapeline.pipelines import ShapelineRegressor, load_spec, run
from tests.fixtures.plugin_families import Ridge

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).uniform(-2, 2, 1500)
COUNTS = pd.DataFrame({"x": X, "y": np.random.default_rng(1).poisson(0.4 * np.exp(X)).clip(max=8)})
QUICK = ["label=y", "search={iterations: 1, families: [linear], folds: 1}", "train.epochs=1"]


@pytest.mark.parametrize("learner", [TreesLearner(TreeDesign()), TreesLearner(TreeDesign(leaves=8)), LinearLearner()])
def test_a_family_predicts_the_quantile_and_not_the_mean(make_records, open_data, exported, learner):
    labels = 3 * X + np.random.default_rng(1).normal(size=len(X))
    records, rows = make_records({"x": X, "y": labels}, "regression", loss={"quantile": 0.9})
    with open_data(records) as data:
        _, model = exported(data, learner)
    above_mean = model.predict(rows)["prediction"] - 3 * rows["x"].to_numpy()
    assert above_mean.median() == pytest.approx(1.28, abs=0.2)


@pytest.mark.parametrize("learner", [TreesLearner(TreeDesign(), 1000), TreesLearner(TreeDesign(leaves=31), 200)])
def test_a_huge_count_does_not_make_trees_overshoot(make_records, open_data, exported, learner):
    labels = np.random.default_rng(1).poisson(np.exp(X))
    labels[X[:1000].argmax()] = 20_000
    records, rows = make_records({"x": X, "y": labels}, "regression", loss="poisson")
    with open_data(records) as data:
        _, model = exported(data, learner)
    predicted = model.predict(rows)["prediction"]
    assert predicted.max() < 20_000
    assert (predicted / np.exp(rows["x"].to_numpy())).median() == pytest.approx(1, abs=0.2)


def test_a_users_model_learns_large_counts_that_hardly_vary(make_records, trained, user_code):
    means = 1e7 + 2e4 * X
    records, rows = make_records({"x": X, "y": np.random.default_rng(1).poisson(means)}, "regression", loss="poisson")
    code = user_code("def build(inputs, outputs): return keras.layers.Dense(outputs)(inputs['x'])")
    predicted = load_model(trained(records, model=code, epochs=20, learning_rate=0.05)).predict(rows)["prediction"]
    assert np.abs(predicted - means[-len(rows) :]).mean() < 3000


@dataclass(frozen=True)
class ShiftedRidge(Ridge):
    family = "shifted"
    losses = ("quantile",)

    @classmethod
    def propose(cls, search):
        return [("shifted", cls())]

    def fit(self, train, seed):
        [coefficients] = state = super().fit(train, seed)
        coefficients[-1] += np.quantile(train.targets - self.logits(state, train.inputs), train.quantile)
        return state


def test_a_family_that_cannot_take_the_loss_is_left_out_with_a_warning(
    make_records, trained, register_family, tmp_path, monkeypatch
):
    register_family(ridge="tests.fixtures.plugin_families:Ridge", shifted=f"{__name__}:ShiftedRidge")
    labels = 3 * X + np.random.default_rng(1).normal(size=len(X))
    columns = {"x": X, "y": labels, "z": labels + 5}
    records, rows = make_records(columns, "regression", labels=("y", "z"), loss={"quantile": 0.9})
    settings = SearchSettings(train={"epochs": 1}, iterations=1, folds=1, families=["trees", "ridge", "shifted"])
    monkeypatch.setattr(progress, "warn", (warnings := []).append)

    search(records, trained(records, epochs=1), Model(tmp_path), settings)

    assert sorted(warnings) == [
        "The family 'ridge' is left out of the search: it does not list 'quantile' in its `losses`.",
        "The family 'trees' is left out of the search: it minimises the pinball loss at the 0.9 quantile of one "
        "target only.",
    ]
    assert [entry.name for entry in Leaderboard.read(Model(tmp_path)).entries] == ["train", "1-shifted"]
    predicted = load_model(tmp_path).predict(rows)["prediction_z"]
    assert np.mean(rows["z"].to_numpy() <= predicted) == pytest.approx(0.9, abs=0.04)


def test_few_counts_are_a_regression_that_is_judged_by_its_loss_against_a_champion_of_another(project):
    train, test = COUNTS[:1000], COUNTS[1000:]
    train.to_csv(project.folder / "train.csv", index=False)
    test.to_csv(project.folder / "test.csv", index=False)
    champion = project.folder / "champion"
    run(load_spec(project.spec, [*QUICK, "loss={quantile: 0.3}"]), champion)
    metrics, old = json.loads((champion / "metrics.json").read_text()), load_model(champion).predict(test)["prediction"]
    assert (metrics["task"], metrics["loss"]) == ("regression", {"quantile": 0.3})
    assert metrics["test"]["pinball_loss"] == pytest.approx(mean_pinball_loss(test["y"], old, alpha=0.3))
    assert "for always predicting the 0.3 quantile" in (champion / "report.html").read_text()

    keys = ["loss=poisson", f"evaluate.champion={champion}", f"search.replay={champion}"]
    run(load_spec(project.spec, [*QUICK, *keys]), project.out)

    comparison = json.loads((project.out / "metrics.json").read_text())["champion"]
    new, difference = load_model(project.out).predict(test)["prediction"], comparison["differences"]["poisson_deviance"]
    assert comparison["judged_by"] == ["poisson_deviance"]
    assert difference["challenger"] == pytest.approx(mean_poisson_deviance(test["y"], new))
    assert (old == 0).any()
    assert difference["champion"] == pytest.approx(mean_poisson_deviance(test["y"], old.where(old > 0, new)), rel=1e-4)


def test_an_estimator_takes_a_loss_and_refuses_a_label_outside_its_range():
    regressor = ShapelineRegressor(loss="tweedie")
    with pytest.raises(DataError, match=r"(?s)Tweedie deviance cannot take.*numbers of 0 or more.*-1"):
        regressor.fit(COUNTS[["x"]], COUNTS["y"] - 1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["loss=poisson", "task=binary"], "applies to a regression only"),
        (["loss=mse"], "'poisson', 'tweedie' or 'mae'"),
        (["loss={quantile: 90}"], "less than 1"),
        (["loss=mae"], "does not fit the task 'regression'"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(project, keys, words):
    with pytest.raises(SpecError, match=words):
        run(load_spec(project.spec, keys), project.out)
