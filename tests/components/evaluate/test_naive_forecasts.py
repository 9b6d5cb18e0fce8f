"""The comparison with the last known value, against pandas and sums worked by hand."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics

from shapeline.components.api.write_records import write_splits
from shapeline.components.evaluate import naive_forecasts, uncertainty
from shapeline.components.evaluate.as_of_join import LatestLabels
from shapeline.components.evaluate.assessment import Training, assess
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.lib.core.contract import Feature, QuantileLoss
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.report.page import write_report
from shapeline.pipelines.console.summary import metrics_summary

STORE = "<b>store</b>"


def test_the_join_matches_pandas_whatever_the_order_of_the_stream():
    random = np.random.default_rng(0)

    def draw(rows, first_key):
        keys = random.integers(first_key, first_key + 30, rows).astype(np.uint64)
        return pd.DataFrame({"key": keys, "time": random.integers(0, 25, rows).astype(float)})

    asked = draw(200, 0).sort_values("time")
    stream = draw(900, 5).assign(label=random.normal(size=900), weight=random.integers(0, 3, 900).astype(float))
    stream.loc[::50, "time"] = np.nan
    join = LatestLabels(asked["key"].to_numpy(), asked["time"].to_numpy(), 1)
    for start in range(0, 900, 100):
        keys, times, labels, weights = (column.to_numpy() for _, column in stream[start : start + 100].items())
        join.add(keys, times, labels[:, None], weights)

    sums = stream.assign(label=stream["label"] * stream["weight"]).groupby(["time", "key"], as_index=False).sum()
    merged = pd.merge_asof(asked, sums[sums["weight"] > 0], on="time", by="key", allow_exact_matches=False)
    expected = (merged["label"] / merged["weight"]).dropna()
    assert join.known_rows().tolist() == expected.index.tolist()
    assert join.values()[:, 0] == pytest.approx(expected.to_numpy())


def panel(stores=6, days=10):
    """Each store's label is 100 times its number, plus the day."""
    rows = pd.DataFrame(itertools.product(range(stores), range(days)), columns=[STORE, "day"])
    rows["y"] = 100.0 * rows[STORE] + rows["day"]
    return rows.assign(x0=rows["y"] + 0.5)


@pytest.fixture
def compared(linear_model, tmp_path, monkeypatch):
    """Assess a model that predicts `x0`. By default days 0 to 4 are train, 5 and 6 eval, and the rest test."""
    monkeypatch.setattr(uncertainty, "RESAMPLES", 40)

    def compared(rows, splits=None, model=None, **roles):
        model = model or linear_model("regression", [[1]], classes=["y"], weight="w" if "w" in rows else None)
        contract = model.card.contract
        known = {feature.name for feature in contract.features}
        others = [Feature(name=name, dtype=str(rows[name].dtype).lower()) for name in rows if name not in known]
        contract = contract.model_copy(update={"features": (*contract.features, *others), "split_time": "day"} | roles)
        model.card.contract = contract
        splits = np.select([rows["day"] < 5, rows["day"] < 7], ["train", "eval"], "test") if splits is None else splits
        tables = {name: pa.Table.from_pandas(part, preserve_index=False) for name, part in rows.groupby(splits)}
        folder = Location(tmp_path)
        write_splits(folder / "records", contract, tables)
        training = Training(records=folder / "records")
        metrics, diagnostics = assess(model, [tables["test"]], "test", EvaluationSettings(slices=()), training)
        for each in (metrics, diagnostics, model.card):
            each.write(folder)
        write_report(folder / "report.html", "run", model=folder, evaluation=folder)
        return metrics, (tmp_path / "report.html").read_text()

    return compared


def test_a_panel_is_compared_by_its_store_with_both_forecasts(compared):
    metrics, report = compared(panel())

    last, previous = metrics.last_value, metrics.previous_value
    assert (last.key, last.rows, last.judged_by, last.standing) == ([STORE], 18, "rmse", "better")
    assert last.forecast == pytest.approx({"rmse": np.sqrt((1 + 4 + 9) / 3), "mae": 2})
    assert (previous.forecast, previous.model) == ({"rmse": 1, "mae": 1}, {"rmse": 0.5, "mae": 0.5})
    assert "Naive forecasts" in report
    assert "at least as well" not in report
    assert STORE not in report
    assert f"rmse 2.160, by '{STORE}'; this model: better" in metrics_summary(metrics)


def test_a_model_that_loses_to_the_last_value_is_told_so_and_may_still_be_pushed(compared):
    rows = panel()
    metrics, report = compared(rows.assign(x0=rows["y"] + 10))

    assert "The model does no better than the last known value" in report
    assert report.count("RMSE is 2.16, and the model&#39;s 10.") == 1
    assert (metrics.last_value.standing, metrics.reasons_not_to_push) == ("worse", [])


def test_losing_only_to_labels_that_the_model_was_not_given_is_no_warning(compared):
    rows = panel()
    _, report = compared(rows.assign(x0=rows["y"] + 1.5))

    assert "The model beats the baseline" in report
    assert "If that label is known when you predict, add it as a feature." in report


def test_rows_of_a_new_or_blank_key_are_left_out_for_the_model_too(compared):
    rows = panel().astype({STORE: "Int64"})
    rows = rows[(rows[STORE] < 5) | (rows["day"] >= 7)].copy()
    rows.loc[rows[STORE] >= 4, "x0"] += 50
    rows.loc[rows[STORE] == 4, STORE] = pd.NA

    metrics, _ = compared(rows, id=STORE)

    assert (metrics.last_value.rows, metrics.last_value.rows_without_value) == (12, 6)
    assert metrics.last_value.model["rmse"] == 0.5
    assert (metrics.previous_value.rows, metrics.previous_value.rows_without_value) == (14, 4)


def test_keys_that_are_held_out_have_a_previous_value_of_their_own_but_only_the_tables_last_value(compared):
    rows = panel()
    metrics, _ = compared(rows, np.where(rows[STORE] < 5, "train", "test"), split_key=STORE)

    # Store 5 has 500 + day, and the others' mean of the day before is 200 + day - 1.
    assert (metrics.last_value.key, metrics.last_value.forecast["mae"]) == ([], 301)
    assert (metrics.previous_value.key, metrics.previous_value.rows) == ([STORE], 9)


def test_a_key_of_two_columns_is_found_from_a_sample_of_one_day(compared, monkeypatch):
    monkeypatch.setattr(naive_forecasts, "_MAX_ROWS", 30)
    rows = panel(stores=60, days=8)
    rows = rows.assign(order=np.arange(len(rows)), item=rows[STORE] % 10, **{STORE: rows[STORE] // 10})

    metrics, report = compared(rows)

    assert (metrics.last_value.key, metrics.last_value.forecast["mae"]) == ([STORE, "item"], 1)
    assert "a sample of 30 test rows" in report


def test_rows_that_share_a_time_and_have_no_key_give_their_weighted_mean(compared):
    rows = panel(stores=2)
    metrics, _ = compared(rows.assign(w=1 + 2.0 * rows.pop(STORE)))

    # The mean is 75 + day - 1: 74 above the store that weighs 1, and 26 below the one that weighs 3.
    assert (metrics.previous_value.key, metrics.previous_value.forecast["mae"]) == ([], (74 + 3 * 26) / 4)


def test_a_deviance_gives_way_to_rmse_only_where_a_forecast_is_zero(compared):
    rows = panel()
    rows.loc[8, "y"] = 0

    metrics, _ = compared(rows, loss="poisson")

    test = rows[rows["day"] >= 7]
    expected = sklearn.metrics.mean_poisson_deviance(test["y"], 100 * test[STORE] + 6)
    assert metrics.last_value.forecast["poisson_deviance"] == pytest.approx(expected)
    assert (metrics.last_value.judged_by, list(metrics.previous_value.forecast)) == (
        "poisson_deviance",
        ["rmse", "mae"],
    )


def test_the_forecast_of_a_quantile_is_shifted_by_that_quantile_of_the_changes(compared):
    metrics, _ = compared(panel(), loss=QuantileLoss(quantile=0.9))

    # Every change is 1, so the last value becomes that of day 7, and falls short by 0, 1 and 2.
    assert metrics.last_value.forecast["pinball_loss"] == pytest.approx(0.9)


def test_a_repeated_class_is_judged_by_its_auc(compared, linear_model):
    model = linear_model("multiclass", [[0, 1, 2]])
    rows = panel(stores=20).drop(columns=["x0", "y"]).join(model.draw(200)[0].to_pandas())

    metrics, _ = compared(rows, model=model)

    test = rows.assign(previous=rows.groupby(STORE)["y"].shift())[rows["day"] >= 7]
    auc = sklearn.metrics.roc_auc_score(test["y"], pd.get_dummies(test["previous"]), multi_class="ovr")
    naive = metrics.previous_value
    assert (naive.judged_by, "log_loss" in naive.forecast) == ("auc", False)
    assert (naive.forecast["auc"], naive.model["auc"]) == pytest.approx((auc, metrics.test["auc"]))
    assert naive.forecast["accuracy"] == pytest.approx((test["y"] == test["previous"]).mean())


def test_test_rows_that_precede_every_other_row_get_no_comparison(compared):
    rows = panel()
    metrics, report = compared(rows, np.where(rows["day"] > 0, "train", "test"))

    assert "last_value" not in metrics.model_dump()
    assert "Naive forecasts" not in report
