"""`search.select_by` on members whose logits are made so that the criteria disagree."""

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score

from shapeline.components import SpecError
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.learner import Job, Learner, Member
from shapeline.components.search.selection import Selector, best_of
from shapeline.components.search.settings import SearchOptions

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.5, 2, 400)


def alone(task, targets, select_by, *logits):
    """Give the candidate ensemble that each member makes by itself, unscaled."""
    names = ["no", "yes"] if task == "binary" else ["y"]
    head = Head(TASKS[task], names, np.zeros(len(names)), np.ones(len(names)))
    selector = Selector(head, targets, WEIGHTS, SearchOptions(select_by=select_by, mixture="mean"))
    return [selector.mix([Member(Job("only", Learner(), 0, ""), Outcome(), None, each)]) for each in logits]


def test_auc_prefers_the_member_that_ranks_best_to_the_best_calibrated():
    targets = (RANDOM.random((400, 1)) < 0.5).astype(float)
    calibrated = 2 * (2 * targets - 1 + RANDOM.normal(size=(400, 1)))
    shifted = 5 + targets + RANDOM.normal(scale=0.2, size=(400, 1))
    by_loss, by_auc = (alone("binary", targets, criterion, calibrated, shifted) for criterion in ("loss", "auc"))
    assert best_of(by_loss) is by_loss[0]
    assert best_of(by_auc) is by_auc[1]
    assert -by_auc[0].score == pytest.approx(roc_auc_score(targets, calibrated, sample_weight=WEIGHTS))


def test_mae_prefers_the_member_with_one_large_error_to_that_with_many_small_ones():
    targets = RANDOM.normal(size=(400, 1))
    steady, spiky = targets + 0.5, targets + 40 * (np.arange(400) == 0)[:, None]
    by_loss, by_mae = (alone("regression", targets, criterion, steady, spiky) for criterion in ("loss", "mae"))
    assert best_of(by_loss) is by_loss[0]
    assert best_of(by_mae) is by_mae[1]
    assert by_mae[1].score == pytest.approx(mean_absolute_error(targets, spiky, sample_weight=WEIGHTS))


@pytest.mark.parametrize(("task", "criterion"), [("regression", "auc"), ("binary", "mae")])
def test_a_metric_of_another_task_is_refused(task, criterion):
    with pytest.raises(SpecError, match=f"{criterion} does not apply to a {task} task"):
        alone(task, np.zeros((400, 1)), criterion)
