from dataclasses import replace

import numpy as np
import pytest
import sklearn.metrics
from scipy import special, stats

from shapeline.components.evaluate import uncertainty
from shapeline.components.evaluate.metrics import score
from tests.fixtures.linear_model import scored_rows


def rare_class(rows, offset=-3.0):
    random = np.random.default_rng(0)
    probability = special.expit(1.5 * random.normal(size=rows) + offset)
    labels = (random.random(rows) < probability).astype(int)
    return scored_rows("binary", labels, np.c_[1 - probability, probability], np.ones(rows), threshold=0.1)


def confidence(rows, split_rows=None):
    return uncertainty.confidence_intervals(score(rows), rows, split_rows or len(rows), seed=0)


@pytest.mark.parametrize(
    ("name", "metric"),
    [("auc", sklearn.metrics.roc_auc_score), ("recall", lambda truth, p: (p[truth == 1] >= 0.1).mean())],
)
def test_intervals_agree_with_scipys_bootstrap(name, metric):
    rows = rare_class(1500)
    options = {"paired": True, "vectorized": False, "method": "percentile", "n_resamples": 300, "random_state": 0}
    expected = stats.bootstrap((rows.labels, rows.outputs[:, 1]), metric, **options).confidence_interval
    assert confidence(rows)[name] == pytest.approx(expected, abs=0.15 * (expected.high - expected.low))


@pytest.mark.parametrize("times", [1, 4])
def test_a_thinned_split_keeps_the_spread_of_all_its_rows(times):
    rows = rare_class(200_000, offset=-7)
    scores, found = score(rows), confidence(rows, times * len(rows))
    low, high = found["recall"]
    expected = 2 * 1.96 * np.sqrt(scores["recall"] * (1 - scores["recall"]) / (times * rows.labels.sum()))
    assert low < scores["recall"] < high
    assert high - low == pytest.approx(expected, rel=0.15)


def test_two_models_resamples_are_paired():
    rows = rare_class(30_000)
    first, second = (
        uncertainty.deviations(each, 30_000, seed=3) for each in (rows, rows.with_outputs(rows.outputs**1.01))
    )
    assert (first["log_loss"] - second["log_loss"]).std() < first["log_loss"].std() / 20


@pytest.mark.parametrize("by", ["keys", "times"])
def test_copies_of_a_row_in_one_group_narrow_no_interval(by):
    """Twenty copies of each row say no more than one. Time is cut into 30 blocks, so its estimate is rougher."""
    once = rare_class(600, offset=-1)
    groups = np.repeat(np.arange(600), 20)
    expected, found = confidence(once), confidence(replace(once[groups], **{by: groups}))
    for name in ("log_loss", "auc", "pr_auc", "recall"):
        assert np.diff(found[name]) == pytest.approx(np.diff(expected[name]), rel=0.15 if by == "keys" else 0.35)


def test_intervals_of_fifty_keys_cover_the_true_value(monkeypatch):
    monkeypatch.setattr(uncertainty, "RESAMPLES", 100)
    keys, covered = np.repeat(np.arange(50), 20), 0
    for random in map(np.random.default_rng, range(100)):
        errors = 0.9 * random.normal(size=50)[keys] + np.sqrt(1 - 0.81) * random.normal(size=1000)
        rows = scored_rows("regression", errors[:, None], np.zeros((1000, 1)), np.ones(1000), keys=keys)
        low, high = uncertainty.confidence_intervals(score(rows), rows, 1000, seed=0)["mae"]
        covered += low < np.sqrt(2 / np.pi) < high
    assert 87 <= covered < 100


def test_a_metric_that_no_resample_moves_gets_no_interval():
    rows = scored_rows("binary", np.array([0, 1, 1]), np.array([[0.95, 0.05], [0.2, 0.8], [0.4, 0.6]]), np.ones(3))
    assert list(confidence(rows)) == ["log_loss"]
