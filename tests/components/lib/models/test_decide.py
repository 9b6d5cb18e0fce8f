import numpy as np
import pytest
import sklearn.metrics
from pydantic import ValidationError
from scipy import special, stats

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.models.decide import choose_decision, choose_intervals
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.training.decision_options import DecisionGoal, DecisionSettings


def decided(truth, probability, weights=None, **goal):
    """`bad`, the first class, is the positive one."""
    probability = np.array(probability)
    weights = np.ones(len(truth)) if weights is None else np.array(weights, float)
    rows = HeldOut(1 - np.array(truth, int), np.c_[probability, 1 - probability], weights, were_fitted_to=False)
    return choose_decision(DecisionGoal(**goal), ("bad", "good"), "bad", rows)


def draw(rows, seed, gap=1):
    """One row in twenty is positive, and its score is higher by `gap`."""
    random = np.random.default_rng(seed)
    truth = random.random(rows) < 0.05
    return truth, special.expit(random.normal(size=rows) + gap * truth - 3)


@pytest.mark.parametrize(
    ("goal", "weights", "threshold"),
    [
        ({"min_precision": 0.7}, [1] * 7, 0.55),
        ({"min_precision": 0.74}, [1] * 7, 0.75),
        ({"min_precision": 0.7}, [1, 1, 3, 1, 1, 1, 1], 0.75),
        ({"min_recall": 0.45}, [1] * 7, 0.75),
        ({"min_recall": 0.5}, [1] * 7, 0.55),
        ({"min_recall": 1}, [1] * 7, 0.35),
        ({"threshold": 0.123}, [1] * 7, 0.123),
    ],
)
def test_thresholds_worked_by_hand(goal, weights, threshold):
    """With each row a hundred times, the bounds lie about 0.04 below the shares."""
    rows = [1, 1, 0, 1, 0, 1, 0], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], weights
    decision = decided(*(100 * each for each in rows), **goal)
    assert (decision.threshold, decision.goal_met) == (pytest.approx(threshold), True)


@pytest.mark.parametrize("goal", [{"min_precision": 0.5}, {"min_recall": 0.8}, {"min_recall": 0.97}])
def test_a_minimum_that_is_said_to_be_met_holds_on_new_rows(goal):
    decisions = [decided(*draw(1000, seed, gap=2.5), **goal) for seed in range(200)]
    scores = special.logit([each.threshold for each in decisions if each.goal_met]) + 3
    recall, false_rate = stats.norm.sf(scores - 2.5), stats.norm.sf(scores)
    reached = recall if "min_recall" in goal else recall / (recall + 19 * false_rate)
    assert len(reached) > 190
    assert 0.01 < np.mean(reached < next(iter(goal.values()))) < 0.11


def test_a_model_with_no_mistake_meets_any_precision():
    assert decided([1] * 25 + [0] * 25, np.linspace(0.9, 0.1, 50), min_precision=0.99).goal_met


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_a_cut_that_parts_the_classes_is_taken(metric):
    assert decided([1, 1, 0, 0, 0], [0.9, 0.03, 0.01, 0.001, 0], maximize=metric).threshold == pytest.approx(0.02)


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_a_maximum_holds_on_new_rows(metric):
    def on_all_rows(threshold):
        score = special.logit(threshold) + 3
        recall, false_rate = stats.norm.sf(score - 1), stats.norm.sf(score)
        f1 = 0.1 * recall / (0.05 * recall + 0.95 * false_rate + 0.05)
        return f1 if metric == "f1" else (recall + 1 - false_rate) / 2

    thresholds = np.array([decided(*draw(1200, seed), maximize=metric).threshold for seed in range(30)])
    assert on_all_rows(thresholds).min() > 0.93 * on_all_rows(np.linspace(0.01, 0.99, 999)).max()


def test_the_held_out_figures_are_those_of_the_threshold():
    truth, probability = draw(2000, 0)
    decision = decided(truth, probability.round(2), min_recall=0.8)
    called = probability.round(2) >= decision.threshold
    assert decision.held_out_recall == pytest.approx(sklearn.metrics.recall_score(truth, called))
    assert decision.held_out_precision == pytest.approx(sklearn.metrics.precision_score(truth, called))
    assert (decision.held_out_recall >= 0.8, decision.warnings) == (True, [])


def test_a_precision_out_of_reach_is_said_and_the_best_is_used():
    decision = decided([0, 1, 1, 0], [0.9, 0.8, 0.7, 0.1], min_precision=0.9)
    assert (decision.goal_met, decision.threshold) == (False, pytest.approx(0.4))
    assert "No threshold reaches decision.min_precision of 0.9" in decision.warnings[0]


def test_held_out_rows_of_one_class_choose_nothing():
    decision = decided([0, 0], [0.2, 0.1], maximize="f1")
    assert (decision.goal_met, decision.threshold) == (False, None)
    assert "none of the 2 held-out rows are 'bad'" in decision.warnings[0]


def intervals_of(errors, level, weights=None):
    errors = np.array(errors, float).reshape(len(errors), -1)
    weights = np.ones(len(errors)) if weights is None else np.array(weights, float)
    return choose_intervals(level, HeldOut(np.zeros_like(errors), errors, weights, were_fitted_to=False))[0]


def test_the_margin_is_the_conformal_rank_of_each_targets_errors():
    errors = np.random.default_rng(0).permutation(np.arange(1, 100))
    intervals = intervals_of(np.c_[errors, -10 * errors], 0.9)
    assert (intervals.margins, intervals.warnings) == ([90, 900], [])


def test_heavier_rows_count_for_more():
    assert intervals_of([1] * 500 + [5] * 500, 0.8, [9] * 500 + [1] * 500).margins == [1]


@pytest.mark.parametrize(("rows", "words"), [(8, "which needs 9"), (9, "to set intervals: 0.9 closely")])
def test_too_few_rows_are_said(rows, words):
    intervals = intervals_of(range(1, rows + 1), 0.9)
    assert intervals.margins == [rows]
    assert words in intervals.warnings[0]


def contract(task, *classes):
    return Contract(features=(Feature(name="y", dtype="string"),), labels=("y",), task=task, classes=classes)


@pytest.mark.parametrize(
    ("written", "classes"), [(1, "0 1"), ("1.0", "0 1"), (True, "False True"), ("true", "False True"), ("a", "A a")]
)
def test_positive_class_may_be_written_as_the_data_has_it(written, classes):
    settings = DecisionSettings(positive_class=written)
    assert settings.positive_in(contract("binary", *classes.split())) == classes.split()[1]


@pytest.mark.parametrize(
    ("keys", "task", "words"),
    [
        ({"positive_class": "badd"}, "binary", "did you mean 'bad'"),
        ({"positive_class": "bad"}, "multiclass", "a binary task"),
        ({"decision": {"maximize": "f1"}}, "regression", "a binary task"),
        ({"decision": {"threshold": 0.2}}, "multilabel", "a binary task"),
        ({"intervals": 0.9}, "binary", "a regression task"),
    ],
)
def test_a_key_that_does_not_fit_is_refused(keys, task, words):
    with pytest.raises(SpecError, match=words):
        DecisionSettings(**keys).check(contract(task, "bad", "good"))


@pytest.mark.parametrize(
    "keys", [{"decision": {}}, {"decision": {"maximize": "f1", "min_recall": 0.5}}, {"intervals": 90}, {"intervals": 1}]
)
def test_a_goal_is_one_share(keys):
    with pytest.raises(ValidationError):
        DecisionSettings(**keys)
