"""Shapley values of functions whose exact values are known, and of a trained ensemble."""

import itertools
import math
import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from shapeline.components import load_model
from shapeline.components.lib.artifacts.model_card import Decision
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.models import explainer
from shapeline.components.lib.models.explainer import Explainer
from tests.fixtures.linear_model import LinearModel
from tests.fixtures.projects import PENGUINS


class Model(LinearModel):
    """A linear model, or else a regression by any function of a matrix."""

    def __init__(self, *arguments, function=None, **options):
        super().__init__(*arguments, **options)
        self.function, self.batches = function, []

    @classmethod
    def of(cls, function, features):
        return cls("regression", np.zeros((features, 1)), function=function)

    def outputs_with_kept_embeddings(self):
        def outputs(rows):
            self.batches.append(len(rows))
            return self.function(rows.to_pandas().to_numpy())[:, None] if self.function else self.outputs(rows)

        return outputs

    def rows(self, count, seed):
        random = np.random.default_rng(seed)
        return pa.table({name: random.normal(size=count) for name in self.names})


def enumerated(function, row, background):
    """Shapley's own formula, over every coalition."""
    count, values = len(row), np.zeros(len(row))
    masks = np.array(list(itertools.product([False, True], repeat=count)))
    mixed = np.where(masks[:, None], row, background).reshape(-1, count)
    for mask, worth in zip(masks, function(mixed).reshape(len(masks), -1).mean(axis=1), strict=True):
        size = mask.sum()
        values[mask] += worth / (count * math.comb(count - 1, max(size - 1, 0)))
        values[~mask] -= worth / (count * math.comb(count - 1, min(size, count - 1)))
    return values


def found_and_exact(function, features):
    model = Model.of(function, features)
    made, rows = Explainer(model, model.rows(256, 0)), model.rows(5, 1)
    background = made.background.to_pandas().to_numpy()
    exact = [enumerated(function, row, background) for row in rows.to_pandas().to_numpy()]
    return made.explain(rows).contributions, np.array(exact)


def test_three_features_worked_by_hand():
    model = Model.of(lambda x: x[:, 0] * x[:, 1] * x[:, 2] + x[:, 0], 3)
    background, row = pa.table(dict.fromkeys(model.names, (0.0,))), pa.table({"x0": [1.0], "x1": [2.0], "x2": [3.0]})

    found = Explainer(model, background).explain(row)

    assert (found.contributions.tolist(), found.base.tolist(), found.explained) == ([[3, 2, 2]], [0], ["prediction"])


@pytest.mark.parametrize("features", [1, 2, 6])
def test_up_to_six_features_are_exact_for_any_model(features):
    np.testing.assert_allclose(
        *found_and_exact(lambda x: np.tanh(x.prod(axis=1) + x.max(axis=1)), features), atol=1e-12
    )


def test_more_features_are_exact_if_they_interact_in_pairs():
    pairs = np.random.default_rng(0).normal(size=(10, 10))
    np.testing.assert_allclose(*found_and_exact(lambda x: (np.sin(x) @ pairs * x).sum(axis=1), 10), atol=1e-12)


def test_higher_interactions_are_close_and_an_unused_feature_gets_nothing():
    found, exact = found_and_exact(lambda x: 1 / (1 + np.exp(-(x[:, :9] * np.linspace(0, 1.5, 9)).sum(axis=1))), 10)

    assert np.linalg.norm(found - exact) < 0.08 * np.linalg.norm(exact)
    assert found[:, [0, 9]] == pytest.approx(0, abs=1e-15)


def test_a_row_adds_up_to_its_output_whatever_stands_beside_it():
    model = Model("multiclass", np.random.default_rng(0).normal(size=(12, 3)))
    rows = model.rows(70, 1)

    found = Explainer(model, model.rows(256, 0)).explain(rows)
    alone = Explainer(model, model.rows(256, 0)).explain(rows.slice(67, 1))

    outputs = model.outputs(rows)
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), outputs.max(axis=1), atol=1e-12)
    assert found.explained == [f"probability_c{index}" for index in outputs.argmax(axis=1)]
    assert alone.contributions.tolist() == found.contributions[67:68].tolist()


@pytest.mark.parametrize(
    ("task", "options", "output", "explained", "title"),
    [
        ("binary", {}, None, "probability_c0", "probability_c0"),
        ("binary", {}, "c1", "probability_c1", "probability_c1"),
        ("multiclass", {}, None, "probability_c1", "probability of the predicted class"),
        ("multiclass", {"class_weights": [9, 1]}, None, "probability_c0", "probability of the predicted class"),
        ("multiclass", {"classes": ["0", "1"]}, 0, "probability_0", "probability_0"),
        ("multilabel", {}, None, "probability_c1", "probability of the likeliest label"),
        ("regression", {}, None, "prediction_c0", "prediction_c0"),
        ("regression", {}, "c1", "prediction_c1", "prediction_c1"),
    ],
)
def test_which_output_is_explained(task, options, output, explained, title):
    model, row = Model(task, [[0, 1]], **options), pa.table({"x0": [1.0]})

    found = Explainer(model, model.rows(9, 0)).explain(row, output)

    assert (found.explained, found.to_frame().columns.name) == ([explained], title)
    assert found.to_frame().sum(axis=1).item() == pytest.approx(model.outputs(row)[0, int(explained[-1])])


def test_a_chosen_positive_class_is_explained_and_an_unknown_one_is_refused():
    model = Model("binary", [[0, 1]], classes=["no", "yes"])
    model.card.decision = Decision(positive_class="yes")
    made, rows = Explainer(model, model.rows(9, 0)), model.rows(1, 1)

    assert made.explain(rows).explained == ["probability_yes"]
    with pytest.raises(SpecError, match=r"(?s)no class 'Yes'.*did you mean 'yes'"):
        made.explain(rows, "Yes")


def test_a_feature_named_base_gives_way():
    model = Model("regression", [[1], [10]], names=["base", "base_"])
    made = Explainer(model, pa.table({"base": [1.0], "base_": [1.0]}))

    found = made.explain(pa.table({"base": [4.0], "base_": [0.0]}))

    assert found.to_frame().to_dict("records") == [{"base__": 3, "base_": -10, "base": 11}]
    assert {name: values.item() for name, values in found.strongest_columns(5).items()} == {
        "explained": "prediction",
        "base": 11,
        "feature_1": "base_",
        "contribution_1": -10,
        "feature_2": "base",
        "contribution_2": 3,
    }


def test_the_few_background_rows_have_the_mean_of_the_many():
    model = Model.of(lambda x: np.exp(x[:, 0]) + x[:, 1], 5)
    candidates = model.rows(256, 0).to_pandas()

    made = Explainer(model, pa.table(candidates))

    assert len(made.background) == 32
    assert made.explain(model.rows(1, 1)).base.item() == pytest.approx(
        model.function(candidates.values).mean(), abs=0.03
    )
    error, error_if_random = made.background.to_pandas().mean() - candidates.mean(), 32**-0.5
    assert (error**2).mean() ** 0.5 < error_if_random / 2


def test_a_wide_table_is_explained_in_bounded_batches_against_fewer_rows(monkeypatch):
    monkeypatch.setattr(explainer, "_BYTES_PER_CALL", 1000 * 8 * 300)
    model = Model.of(lambda x: x @ np.arange(300), 300)
    made, row = Explainer(model, model.rows(64, 0)), model.rows(1, 1)

    found = made.explain(row)

    expected = (row.to_pandas() - made.background.to_pandas().mean()) * np.arange(300)
    np.testing.assert_allclose(found.contributions, expected, atol=1e-8)
    assert (len(made.background), max(model.batches)) == (8, 1000)


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(PENGUINS).iloc[[0, 3, 200, 300]]


def test_an_ensemble_agrees_with_the_shap_library(first_run, penguins):
    shap = pytest.importorskip("shap")
    model = load_model(first_run.out)
    # With one year throughout, six features differ.
    rows, background = penguins.assign(year=2008), pd.read_csv(PENGUINS).iloc[5::40].assign(year=2008)

    found = model.explain(rows, "Gentoo", background)

    pool = pd.concat([background, rows])[found.columns[:-1]]

    def gentoo(sources):
        mixed = {name: pool[name].to_numpy()[own.astype(int)] for name, own in zip(pool, sources.T, strict=True)}
        return model.predict(pd.DataFrame(mixed))["probability_Gentoo"].to_numpy()

    sources = np.repeat(np.arange(len(pool), dtype=float)[:, None], 7, axis=1)
    theirs = shap.KernelExplainer(gentoo, sources[: len(background)])
    exact = theirs.shap_values(sources[len(background) :], nsamples=2**7, l1_reg=False, silent=True)
    np.testing.assert_allclose(found.drop(columns="base"), exact, atol=1e-6)
    np.testing.assert_allclose(found["base"], theirs.expected_value, atol=1e-6)
    assert found.index.equals(rows.index) and not found["year"].any()


def test_a_pushed_or_pickled_model_explains_its_prediction_against_the_mean(first_run, pushed_versions, penguins):
    model = load_model(first_run.out)

    found = model.explain(penguins)

    np.testing.assert_allclose(found.sum(axis=1), model.predict(penguins).filter(like="prob").max(axis=1), atol=1e-6)
    mean = model.predict(pd.read_csv(first_run.folder / "train.csv"))["probability_Adelie"].mean()
    assert found["base"][0] == pytest.approx(mean, abs=0.04)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(load_model(pushed_versions))).explain(penguins), found)
    assert model.explain(penguins[:0]).shape == (0, 8)


def test_predict_and_a_scoring_job_add_the_strongest_features(first_run, penguins, shapeline, tmp_path):
    data, out = tmp_path / "new.csv", tmp_path / "out.csv"
    penguins.assign(body_mass_g=[3750, None, "heavy", 3300]).to_csv(data, index=False)
    job = {"model": str(first_run.out), "data": str(data), "out": str(out), "allow_bad_rows": True}
    spec = {"name": "scores", "predict": job | {"explain": 2, "explain_output": "Gentoo"}}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec | {"validation": {"on_anomaly": "warn"}}))

    flags = ["--explain", 2, "--explain-output", "Gentoo", "--allow-bad-rows"]
    assert shapeline("predict", first_run.out, data, "--out", out, *flags).status == 0
    written = pd.read_csv(out)
    ended = shapeline("run", tmp_path / "spec.yaml", "--out", tmp_path / "job")

    assert ended.status == 0, ended.stderr
    pd.testing.assert_frame_equal(pd.read_csv(out), written)
    added = ["explained", "base", "feature_1", "contribution_1", "feature_2", "contribution_2"]
    assert list(written)[4:] == [*added, "no_prediction_reason"]
    assert written.loc[2, added].isna().all()
    first = load_model(first_run.out).explain(penguins[:1], "Gentoo").iloc[0]
    one, two = first.drop("base").abs().nlargest(2).index
    expected = ["probability_Gentoo", first["base"], one, first[one], two, first[two]]
    assert written.loc[0, added].tolist() == pytest.approx(expected)


def test_a_model_without_a_whole_background_still_predicts_and_says_what_to_do(first_run, penguins, tmp_path):
    folder = shutil.copytree(first_run.out / "model", tmp_path / "model", copy_function=shutil.copyfile)
    (folder / "background.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match=r"background\.parquet is damaged"):
        load_model(folder).explain(penguins)

    (folder / "background.parquet").unlink()
    model = load_model(folder)
    with pytest.raises(SpecError, match=r"train it again or.*background=frame"):
        model.explain(penguins)
    found = model.explain(penguins, "Adelie", background=penguins)
    np.testing.assert_allclose(found["base"], model.predict(penguins)["probability_Adelie"].mean(), atol=1e-6)
