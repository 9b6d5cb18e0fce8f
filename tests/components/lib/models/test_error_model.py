"""Intervals that follow each row's noise."""

import numpy as np
import pandas as pd
import pytest

from shapeline.components import load_model
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.models.error_model import fit_error_model
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.training.decision_options import DecisionSettings
from shapeline.components.train.step import decide
from shapeline.pipelines import load_spec, run
from tests.components.lib.models.test_decision_rule import served

pytestmark = pytest.mark.slow


def noisy(rows, seed=0):
    """The noise of y follows a number and a category, which say nothing of y itself. That of z is even."""
    random = np.random.default_rng(seed)
    x, spread = random.uniform(-1, 1, (2, rows))
    shop = random.choice(["calm", "wild"], rows)
    noise = np.exp(spread) * np.where(shop == "wild", 1, 0.4)
    labels = {"y": 3 * x + noise * random.normal(size=rows), "z": x + random.normal(size=rows)}
    return {"x": x, "spread": spread, "shop": shop} | labels, noise


def test_each_fifth_by_noise_is_covered_through_every_door(make_records, trained, tmp_path):
    keys = {"labels": ("y", "z"), "kinds": {"shop": "category"}, "eval_rows": 3000}
    records, rows = make_records(noisy(5000)[0], "regression", **keys)
    folder = Model(tmp_path / "model")

    decide(trained(records, epochs=10), folder, DecisionSettings(intervals=0.9))

    model, (new, noise) = load_model(folder), noisy(10_000, seed=1)
    out = model.predict(new)
    is_covered = (out["prediction_low_y"] <= new["y"]) & (new["y"] <= out["prediction_high_y"])
    assert is_covered.groupby(pd.qcut(noise, 5, labels=False)).mean().tolist() == pytest.approx([0.9] * 5, abs=0.05)
    assert (out["prediction_high_y"] - out["prediction_y"]).mean() == pytest.approx(1.645 * noise.mean(), rel=0.1)
    assert np.ptp(out["prediction_high_z"] - out["prediction_z"]) < 1e-9
    assert model.predict(rows[:0]).columns.equals(out.columns)
    for outputs in served(folder, records, rows):
        np.testing.assert_allclose(outputs["prediction_low"], model.predict(rows).filter(like="low"), atol=1e-3)


def test_the_errors_of_a_key_are_not_learnt_from_its_own_rows(make_records, trained):
    random = np.random.default_rng(0)
    customer = np.arange(1500) // 15
    trait, effect = random.normal(size=(2, 100))
    columns = {"customer": customer, "trait": trait[customer], "y": effect[customer]}
    records, _ = make_records(columns, "regression", kinds={"customer": "ignore"}, eval_rows=750, split_key="customer")

    rows = HeldOut.read(trained(records, epochs=1))

    np.testing.assert_allclose(rows.noise.numbers[:, 0], columns["trait"][750:], rtol=1e-6)
    errors = np.abs(rows.outputs - rows.labels)[:, 0]
    assert fit_error_model(rows.noise, rows.outputs[:, 0], errors, rows.weights) is None
    by_row = rows.noise._replace(folds=np.arange(750) % 5)
    assert fit_error_model(by_row, rows.outputs[:, 0], errors, rows.weights) is not None


def test_a_pushed_refit_keeps_the_scales_of_derived_columns_and_dates(project):
    columns, _ = noisy(3000)
    frame = pd.DataFrame(columns).drop(columns="z")
    frame["day"] = pd.date_range("2020-01-01", periods=3000, freq="6h").strftime("%d.%m.%Y")
    frame.to_csv(project.folder / "train.csv", index=False)
    (project.folder / "derive.py").write_text("def derive(columns):\n    return {'twice': 2 * columns['spread']}\n")
    keys = ["label=y", "intervals=0.9", "data.test=null", "data.split={time: day, eval: 0.4}", "push.to=models"]
    keys += ["transform=derive.py:derive", "features.spread.kind=ignore", "train.epochs=1"]

    run(load_spec(project.spec, [*keys, "search={iterations: 1, families: [linear]}"]), project.out)

    model = load_model(project.folder / "models")
    rows = frame[:2].assign(spread=[-0.9, 0.9], shop=["calm", "wild"])
    quiet, loud = model.predict(rows).eval("prediction_high - prediction")
    assert model.card.refit
    assert (quiet, loud) == pytest.approx((1.645 * 0.4 * np.exp(-0.9), 1.645 * np.exp(0.9)), rel=0.6)
    assert "predicted error" in (project.out / "report.html").read_text()
