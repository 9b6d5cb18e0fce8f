"""The one model that the train step makes, and that the search starts from. It is a Keras network."""

import math
from dataclasses import replace

from shapeline.components.lib.artifacts.model_card import TraceRow
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.hashing import derive_seed
from shapeline.components.lib.core.process import is_verbose
from shapeline.components.lib.families.networks.design import first_design
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.shape_check import checked_trace, show_trace
from shapeline.components.lib.families.networks.user_model import user_model_at
from shapeline.components.lib.features.encoder import DataSummary
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget
from shapeline.components.lib.training.jobs import MemberStore, train_job
from shapeline.components.lib.training.learner import Job, Member
from shapeline.components.lib.training.options import TrainOptions
from shapeline.components.lib.training.training_data import TrainingData

STORE_FOLDER = "trained"
"""Where, in the train step's model folder, the search finds the network's weights and logits."""
_NAME = "train"
_EPOCHS_WHEN_TIMED = 1000


def _first_learner(summary: DataSummary, options: TrainOptions) -> NetworkLearner:
    return NetworkLearner(user_model_at(options.model) if options.model else first_design(summary))


def check_first_model(data: TrainingData, options: TrainOptions) -> list[TraceRow]:
    """Check the network against the prepared rows, and trace the shapes from the records to the labels."""
    trace = checked_trace(data, _NAME, _first_learner(data.summary, options).checked_network)
    if options.model or is_verbose():
        show_trace(trace)
    return trace


def first_job(data: TrainingData, options: TrainOptions, seed: int, summary: DataSummary | None = None) -> Job:
    """A `summary` designs the network for other data than `data`, as a refit needs."""
    summary = summary or data.summary
    learner = _first_learner(summary, options).configured(options, summary, derive_seed(seed), earlier_iterations=0)
    if learner.config and options.time_limit and not options.epochs and not options.max_steps:
        learner = replace(learner, config=replace(learner.config, epochs=_EPOCHS_WHEN_TIMED))
    return Job(_NAME, learner, derive_seed(seed, _NAME), data.fingerprint)


def train_first_model(data: TrainingData, job: Job, store: MemberStore, time_limit: float | None) -> Member:
    budget = Budget(time_limit or math.inf, on_progress=lambda share: progress.advance("training", share, 1))
    member = train_job(data, job, store, budget).unless_failed()
    history = member.outcome.history
    log = progress.say if history.stop_reason == TIME_IS_UP else progress.detail
    log(
        f"Trained {member.outcome.parameters:,} parameters for {len(history.eval_loss)} epochs "
        f"({history.steps:,} steps, {history.stop_reason}); "
        f"kept epoch {history.best_epoch}, with an eval loss of {history.eval_loss[history.best_epoch - 1]:.4f}."
    )
    return member
