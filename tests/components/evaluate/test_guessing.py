from pathlib import Path

import numpy as np
import pytest
from scipy import special

from shapeline.components.evaluate.guessing import label_shift, learnt_nothing
from shapeline.components.evaluate.scored_rows import ScoredRows
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import History, TraceRow
from shapeline.components.lib.core.contract import QuantileLoss
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.estimator import TIME_IS_UP
from tests.fixtures.linear_model import scored_rows

TASKS = {"binary": [[0, 3]], "multiclass": [[3, 0, -3]], "multilabel": [[3, 1, -3]], "regression": [[3, -2]]}


def scored(model, rows, seed=0, scale=1.0):
    table, labels = model.draw(rows, seed)
    model.card.target_mean = model.outputs(model.draw(2000)[0]).mean(axis=0).tolist()
    return scored_rows(model.task, labels, model.outputs(table, scale), np.ones(rows))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("rows", [30, 2000])
def test_a_model_that_learnt_is_not_warned_of(linear_model, task, rows):
    model = linear_model(task, TASKS[task])
    assert learnt_nothing(model.card, scored(model, rows), "test") is None


@pytest.mark.parametrize("task", TASKS)
def test_luck_on_a_small_split_is_rarely_taken_for_learning(linear_model, task):
    model = linear_model(task, TASKS[task])
    outputs = scored(model, 20, seed=1000, scale=0.1).outputs
    verdicts = [
        learnt_nothing(model.card, scored(model, 20, seed).with_outputs(outputs), "test") for seed in range(100)
    ]
    assert verdicts.count(None) <= 3
    assert any("only 20 rows" in verdict.causes[0] for verdict in verdicts if verdict)


def test_one_answer_for_all_rows_is_guessing_even_if_it_suits_the_test_rows_better(linear_model):
    card = linear_model("binary", TASKS["binary"]).card
    card.target_mean = [0.5, 0.5]
    rows = scored_rows("binary", (np.arange(1000) < 900).astype(int), np.tile([0.1, 0.9], (1000, 1)), np.ones(1000))
    assert learnt_nothing(card, rows, "test").evidence.startswith("On 1,000 test rows its log loss is 53% below")


@pytest.mark.parametrize(("eval_loss", "is_warned"), [(0.01, False), (0.6, True)])
def test_a_perfect_score_on_a_handful_of_rows_needs_the_eval_split_too(linear_model, eval_loss, is_warned):
    card, labels = linear_model("binary", TASKS["binary"]).card, np.array([0, 1, 1, 0, 1])
    card.target_mean, card.members[0].history = [0.5, 0.5], History(train_loss=[0.1], eval_loss=[eval_loss])
    rows = scored_rows("binary", labels, np.eye(2)[labels] * 0.98 + 0.01, np.ones(5))
    assert (learnt_nothing(card, rows, "test") is not None) == is_warned


def test_an_accurate_but_overconfident_model_has_learnt(linear_model):
    model = linear_model("binary", TASKS["binary"])
    assert learnt_nothing(model.card, scored(model, 500, scale=30), "test") is None


def test_a_model_that_ranks_three_rare_rows_first_has_learnt(linear_model):
    card, labels = linear_model("binary", TASKS["binary"]).card, (np.arange(1000) < 3).astype(int)
    card.target_mean = [0.997, 0.003]
    positive = np.where(labels, 0.3, np.linspace(1e-4, 1e-3, 1000))
    rows = scored_rows("binary", labels, np.column_stack([1 - positive, positive]), np.ones(1000))
    assert learnt_nothing(card, rows, "test") is None


def test_a_weak_model_whose_labels_rate_halved_still_ranks_better_than_chance(linear_model):
    card, random = linear_model("binary", TASKS["binary"]).card, np.random.default_rng(0)
    card.target_mean, signal = [0.79, 0.21], 0.6 * random.normal(size=1000)
    labels = (random.random(1000) < special.expit(signal - 2.3)).astype(int)
    positive = special.expit(signal - 1.2)
    rows = scored_rows("binary", labels, np.column_stack([1 - positive, positive]), np.ones(1000))
    assert rows.loss > rows.guessed(card.target_mean).loss
    assert learnt_nothing(card, rows, "test") is None
    assert (
        label_shift(card, rows, "test")
        == f"The rate of 'c1' changed from 21.0% in training to {labels.mean():.1%} in test."
    )


@pytest.mark.parametrize(
    ("of_labels", "of_outputs", "has_learnt"),
    [((1, -30), (1, 0), True), ((0.4, 0), (1, 0), True), ((1, 0), (1, 30), False), ((1, 0), (3, -200), False)],
)
def test_a_regression_is_forgiven_a_move_of_the_label_and_not_one_of_its_own(
    linear_model, of_labels, of_outputs, has_learnt
):
    card, random = linear_model("regression", [[1]]).card, np.random.default_rng(0)
    card.target_mean, signal = [100.0], 100 + 5 * random.normal(size=(2000, 1))
    labels, outputs = np.polyval(of_labels, signal + 5 * random.normal(size=(2000, 1))), np.polyval(of_outputs, signal)
    rows = scored_rows("regression", labels, outputs, np.ones(2000))
    assert (learnt_nothing(card, rows, "test") is None) == bool(label_shift(card, rows, "test")) == has_learnt


@pytest.mark.parametrize("by", ["keys", "times"])
def test_luck_on_few_keys_or_days_is_rarely_taken_for_learning(linear_model, by):
    card, keys, verdicts = linear_model("binary", TASKS["binary"]).card, np.repeat(np.arange(50), 20), []
    for random in map(np.random.default_rng, range(200)):
        positive = special.expit(random.normal(size=50)[keys] + 0.3 * random.normal(size=1000))
        labels, outputs = random.integers(2, size=50)[keys], np.column_stack([1 - positive, positive])
        rows = scored_rows("binary", labels, outputs, np.ones(1000), **{by: keys})
        verdicts.append(learnt_nothing(card, rows, "test"))
    assert verdicts.count(None) <= 6


def test_held_out_rows_vouch_for_few_test_rows_but_not_against_many(linear_model):
    model = linear_model("binary", [[0, 0.6]])
    earlier = scored(model, 1500, seed=1000)
    held_out = HeldOut(earlier.labels, earlier.outputs, earlier.weights, were_fitted_to=False)
    few = [scored(model, 60, seed) for seed in range(40)]
    passed = [sum(not learnt_nothing(model.card, rows, "test", each) for rows in few) for each in (None, held_out)]
    assert passed[0] < 28 and passed[1] > 35
    unrelated = [scored(model, 1000, seed).with_outputs(earlier.outputs[:1000]) for seed in range(10)]
    assert all(learnt_nothing(model.card, rows, "test", held_out) for rows in unrelated)


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (History(train_loss=[0.6, 0.01], eval_loss=[0.7, 2.0], steps=900), "memorised"),
        (History(train_loss=[0.6, 0.2], eval_loss=[0.6, 0.3], steps=900), "test rows may differ"),
        (History(train_loss=[0.7], eval_loss=[0.69], best_epoch=1, steps=12), "after only 12 steps"),
        (History(train_loss=[0.7], eval_loss=[0.69], steps=900, stop_reason=TIME_IS_UP), "time limit"),
        (History(train_loss=[9.0, 0.7], eval_loss=[0.7, 0.7], steps=900), "Lower train.learning_rate"),
        (History(train_loss=[0.7, 0.69], eval_loss=[0.7, 0.7], steps=900), "may say nothing about 'y'"),
        (History(), "may say nothing about 'y'"),
    ],
)
def test_the_first_cause_follows_the_learning_curves(linear_model, history, cause):
    model = linear_model("binary", [[0, 0]])
    for member in model.card.members:
        member.history = history
    assert cause in learnt_nothing(model.card, scored(model, 500), "test").causes[0]


def test_a_warning_of_the_shape_check_is_the_first_cause(linear_model):
    model = linear_model("binary", [[0, 0]])
    note = "9 parameters; warning: It expects raw pixels."
    model.card.trace.append(TraceRow(stage="model", name="train", shape=(1,), dtype="float32", note=note))
    causes = learnt_nothing(model.card, scored(model, 500), "test").causes
    assert causes[0] == "The shape check warned of 'train': It expects raw pixels."


def test_metrics_of_version_2_open():
    metrics = Metrics.read(Location(Path(__file__).with_name("version_2")))
    assert "guessing's" in metrics.learnt_nothing.evidence
    assert (metrics.decision.positive_class, metrics.never_predicted) == ("p", ["p"])


def test_a_quantile_that_follows_only_the_spread_beats_guessing(linear_model):
    card, random = linear_model("regression", [[1]]).card, np.random.default_rng(0)
    card.contract = card.contract.model_copy(update={"loss": QuantileLoss(quantile=0.9)})
    spread = np.exp(random.normal(size=(1000, 1)))
    labels = spread * random.normal(size=(1000, 1))
    card.best_constant = [np.quantile(labels, 0.9)]
    rows = ScoredRows(task_of(card.contract), labels, 1.28 * spread, np.ones(1000))

    assert learnt_nothing(card, rows, "test") is None
    assert "pinball loss at the 0.9 quantile" in learnt_nothing(card, rows.with_outputs(spread[::-1]), "test").evidence
