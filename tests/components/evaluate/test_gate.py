"""Which models the gate lets through to `push`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from shapeline.components import ModelError
from shapeline.components.evaluate.champion import best_recent_version, judged_as_best_recent
from shapeline.components.lib.artifacts.metrics import Comparison, Difference, Metrics
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import load_spec, run

SPEC = """\
name: visits
data: {train: train.csv}
label: cost
train: {epochs: 12}
search: {iterations: 0, folds: 1}
evaluate: {champion: models}
push: {to: models}
"""


def visits(seed=0):
    """A cost of variance 2: half of it is the patient's own, and the other half is the dose's."""
    random, patient = np.random.default_rng(seed), np.repeat(np.arange(60), 15)
    dose = random.normal(size=900)
    cost = dose + np.linspace(-1.7, 1.7, 60)[patient] + random.normal(0, 0.3, 900)
    return pd.DataFrame({"patient_id": [f"P{each}" for each in patient], "dose": dose, "tax": cost / 5, "cost": cost})


def week(folder, rows, *overrides):
    rows.to_csv(folder / "train.csv", index=False)
    run(load_spec(folder / "spec.yaml", overrides), folder / "out")
    return json.loads((folder / "out/metrics.json").read_text())


@pytest.mark.slow
def test_a_leak_is_not_pushed_unless_declared_and_then_blocks_no_honest_model(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    with pytest.raises(ModelError, match=r"'tax' leaks the label 'cost'.*features\.tax\.kind"):
        week(tmp_path, visits())
    assert "The model was not pushed" in (tmp_path / "out/report.html").read_text()
    week(tmp_path, visits(), "features.tax.kind=number")

    metrics = week(tmp_path, visits(1), "features.tax.kind=ignore")

    assert metrics["champion"]["is_unfit"] and (tmp_path / "models/2").is_dir()
    assert metrics["test"]["r2"] > 0.85
    assert metrics["recurring_id"]["unseen"]["r2"] == pytest.approx(0.48, abs=0.15)
    page = (tmp_path / "out/report.html").read_text()
    assert "hold only for known values of &#39;patient_id&#39;" in page and "data.split.key: patient_id" in page

    with pytest.raises(ModelError, match=r"(?s)champion's recorded.*'dose', which the data lacks"):
        week(tmp_path, visits(2).drop(columns=["tax", "dose"]))


@pytest.mark.parametrize(
    ("changes", "best"),
    [
        ([-0.05, 0.01, 0.01, 0.01], "2"),
        ([0.01, 0.01, -0.03], None),
        ([0.05, None, 0.01], "3"),
        ([0.01] * 12, "4"),
    ],
)
def test_the_best_recent_version_follows_from_the_recorded_differences(first_run, tmp_path, changes, best):
    """`changes` are each version's log loss less its champion's, from version 2; None if it had no champion."""
    metrics, folder = Metrics.read(Location(first_run.out)), Location(tmp_path)
    for number, change in enumerate([None, *changes], 1):
        shutil.copytree(first_run.out / "model/saved_model", tmp_path / str(number))
        metrics.champion = change and Comparison(
            location=f"elsewhere/{number - 1}",
            rows=200,
            differences={"log_loss": Difference(challenger=0.5 + change, champion=0.5, interval=(-1, 1))},
            judged_by=["log_loss"],
            worse_in=[],
            seen_rows=0,
        )
        metrics.write(folder / str(number))
    assert best_recent_version(folder, folder / str(len(changes) + 1)) == (best and folder / best)
    assert best_recent_version(folder, folder / str(len(changes) + 1), "poisson") is None


@pytest.mark.parametrize(("champions_loss", "is_stopped"), [(0.58, True), (0.7, False)])
def test_the_best_recent_version_does_not_keep_a_clearly_worse_champion_in_service(champions_loss, is_stopped):
    def against(loss):
        change = 0.58 - loss
        difference = Difference(challenger=0.58, champion=loss, interval=(change - 0.02, change + 0.02))
        worse_in = ["log_loss"] if change > 0.02 else []
        judged = {"judged_by": ["log_loss"], "worse_in": worse_in, "seen_rows": 0}
        return Comparison(location="models/1", rows=500, differences={"log_loss": difference}, **judged)

    assert bool(judged_as_best_recent(against(0.5), against(champions_loss)).worse_in) == is_stopped
