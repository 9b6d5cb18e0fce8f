"""Under a split by time, the model that is pushed has learnt from the newest rows too."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shapeline.components import load_model
from shapeline.components.lib.artifacts.model_card import ModelCard, Refit
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.seen_rows import SeenRows, judged_fit
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.graph.build import pipeline_until
from shapeline.pipelines.graph.tasks import tasks_in_order

SPEC = {
    "name": "sales",
    "data": {"train": "sales.csv", "split": {"time": "day"}},
    "label": "sold",
    "intervals": 0.9,
    "features": {"price": {"kind": "number"}},
    "validation": {"on_anomaly": "warn"},
    "train": {"epochs": 2},
    "search": {"iterations": 1, "families": ["linear"]},
    "evaluate": {"champion": "models", "slices": []},
    "push": {"to": "models"},
}


def sales():
    """100 days. The shop `new` opens on day 90, in the test split, and sells 3 more."""
    random, day = np.random.default_rng(0), np.arange(1000) // 10
    shop = np.where((day >= 90) & (np.arange(1000) % 5 == 0), "new", random.choice(["a", "b"], 1000))
    price = random.normal(size=1000)
    sold = 4 * price + 3 * (shop == "new") + random.normal(0, 0.5, 1000)
    return pd.DataFrame({"day": day, "shop": shop, "price": price, "sold": sold})


def spec_in(folder, **changes):
    (folder / "spec.yaml").write_text(json.dumps(SPEC | changes))
    return load_spec(folder / "spec.yaml")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refit")
    sales().to_csv(folder / "sales.csv", index=False)
    run(spec_in(folder), folder / "run")
    return folder


def test_the_pushed_model_knows_the_newest_rows_and_keeps_what_was_chosen(folder):
    version = Location(folder / "models/1")
    rows = {"day": [99, 99], "shop": ["a", "new"], "price": [0.0, 0.0]}
    pushed, judged = (load_model(each.uri).predict(rows) for each in (version, judged_fit(version)))
    assert np.diff(pushed["prediction"]) == pytest.approx(3, abs=0.5)
    assert np.diff(judged["prediction"]) == pytest.approx(0, abs=0.5)
    widths = [(each["prediction_high"] - each["prediction_low"]).tolist() for each in (pushed, judged)]
    assert widths[0] == pytest.approx(widths[1], rel=1e-4)
    assert ModelCard.read(version).refit == Refit(rows=1000, judged_rows=850)
    assert "of the fit on 850 rows" in (folder / "run/report.html").read_text()


def test_the_rows_of_each_fit_are_known_and_not_served(folder):
    version, rows = Location(folder / "models/1"), pa.table(sales())
    assert SeenRows.of(version).contains(rows).all()
    assert SeenRows.of(judged_fit(version)).contains(rows).tolist() == [True] * 850 + [False] * 150
    arrays = [file.name for file in version.files() if file.name.endswith((".parquet", ".npy", ".npz"))]
    assert arrays == ["background.parquet"]
    assert not list((folder / "models").rglob("held_out.npz"))


def test_a_rerun_with_no_new_rows_trains_and_pushes_nothing(folder):
    steps = {step.name: step.status for step in run(spec_in(folder), folder / "run").steps}
    assert (steps["train"], steps["search"]) == ("reused", "reused")
    assert json.loads((folder / "run/pushed.json").read_text())["is_new"] is False


@pytest.mark.parametrize(
    "changes",
    [{"push": None}, {"data": {"train": "sales.csv"}}, {"data": SPEC["data"] | {"test": "sales.csv"}}],
)
def test_only_a_model_that_is_pushed_and_whose_test_rows_were_split_by_time_is_refitted(tmp_path, changes):
    assert "refit" not in [task.name for task in tasks_in_order(pipeline_until(spec_in(tmp_path, **changes), None))]
