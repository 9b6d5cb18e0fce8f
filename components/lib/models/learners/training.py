"""Training one job of any family, with its folds, and storing it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.models.base.row_store import RowStore, take
from shapeline.components.lib.models.data.training_data import Splits, TrainingData

from .folds import splits_for
from .learner import Budget, Estimator, Learner, TrainingFailed
from .machine_faults import raise_if_machine_fault
from .members import Job, Member, MemberStore
from .outcome import Outcome

Model = TypeVar("Model")
Estimators = dict[tuple[Learner, int], Estimator]
"""By learner and seed. Setting a network up takes as long as a small fit, so its folds share that."""


def check_all(check: Callable[[Model], None], models: Iterable[Model]) -> None:
    """Check every model, and report all of their mismatches at once."""
    problems = []
    for model in models:
        try:
            check(model)
        except ModelError as error:
            problems.append(str(error))
    if problems:
        raise ModelError("\n\n".join(problems))


def _out_of_fold_logits(estimator: Estimator, splits: Splits, fold_of_row: np.ndarray, budget: Budget) -> np.ndarray:
    """Give each train row the logits of a fit that never saw it."""
    whole = splits.train.whole()
    rows, logits = [], []
    for fold in np.unique(fold_of_row):
        inside, outside = np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)
        estimator.fit(Splits(RowStore.of(take(whole, inside)), splits.held_out), budget)
        rows.append(outside)
        logits.append(estimator.logits(take(whole, outside)))
    return np.concatenate(logits)[np.argsort(np.concatenate(rows))]


def train_job(
    data: TrainingData,
    job: Job,
    store: MemberStore,
    budget: Budget,
    device: str | None = None,
    estimators: Estimators | None = None,
) -> Member:
    """Train a job and keep it in the store. If it cannot be trained, its outcome holds the failure."""
    started = time.monotonic()
    splits = splits_for(job.rows, job.learner.splits(data), data)
    estimators, key = {} if estimators is None else estimators, job.estimator_key
    if key not in estimators:
        estimators[key] = job.learner.estimator(data, job.seed, device)
    estimator, setup_seconds = estimators[key], time.monotonic() - started
    fits = job.folds + 1 if job.folds > 1 else 1
    budget = replace(budget, seconds=(budget.seconds - setup_seconds) / fits, first_fit=job.first_fit)
    logits = []
    try:
        if job.folds > 1:
            fold_of_row = data.fold_groups.fold_of_row(job.folds)
            logits.append(_out_of_fold_logits(estimator, splits, fold_of_row, Budget(budget.seconds, budget.cancelled)))
        outcome = estimator.fit(splits, budget)
    except TrainingFailed as error:
        raise_if_machine_fault(error, job.name)
        return store.put(job, Outcome(failure=str(error), seconds=time.monotonic() - started))
    logits.append(estimator.logits(splits.held_out))
    outcome.seconds, outcome.setup_seconds = time.monotonic() - started, setup_seconds
    return store.put(job, outcome, estimator.state(), np.concatenate(logits))
