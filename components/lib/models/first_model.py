"""The one model that the train step makes, and that the search starts from. It is a Keras network."""

import math
from dataclasses import replace

from shapeline.components.lib.artifacts.model_card import TraceRow
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.digests import derive_seed
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.quiet import is_verbose

from .base.options import TrainOptions
from .data.training_data import TrainingData
from .families.networks.learner import NetworkLearner
from .families.networks.shape_check import show_trace, trace_of
from .families.networks.user_model import user_model_at
from .forms.form import Scale
from .learners.estimator import Budget
from .learners.learner import Job, Member
from .learners.training import MemberStore, train_job

STORE_FOLDER = "trained"
"""Where, in the train step's model folder, the search finds the network's weights and logits."""
_NAME = "train"
_EPOCHS_WHEN_TIMED = 1000


def _first_learner(scale: Scale, options: TrainOptions) -> NetworkLearner:
    return NetworkLearner(user_model_at(options.model) if options.model else scale.main_form.first_design(scale))


def check_first_model(data: TrainingData, options: TrainOptions) -> list[TraceRow]:
    """Check the network against the prepared rows, and trace the shapes from the records to the labels."""
    trace = trace_of(data, _NAME, _first_learner(data.scale, options).checked_network(data))
    if options.model or is_verbose():
        show_trace(trace)
    return trace


def first_job(data: TrainingData, options: TrainOptions, seed: int, scale: Scale | None = None) -> Job:
    """`scale` is that of the data which the network is designed for, if not this."""
    scale = scale or data.scale
    learner = _first_learner(scale, options).configured(options, scale, derive_seed(seed), earlier_iterations=0)
    if learner.recipe and options.time_limit and not options.epochs and not options.max_steps:
        learner = replace(learner, recipe=replace(learner.recipe, epochs=_EPOCHS_WHEN_TIMED))
    return Job(_NAME, learner, derive_seed(seed, _NAME), data.fingerprint)


def train_first_model(data: TrainingData, job: Job, store: MemberStore, time_limit: float | None) -> Member:
    budget = Budget(time_limit or math.inf, on_progress=lambda share: progress.advance("training", share, 1))
    member = train_job(data, job, store, budget)
    if member.outcome.failure:
        raise ModelError(member.outcome.failure)
    history = member.outcome.history
    progress.detail(
        f"Trained {member.outcome.parameters:,} parameters for {len(history.eval_loss)} epochs "
        f"({history.steps:,} steps, {history.stop_reason}); "
        f"kept epoch {history.best_epoch}, with an eval loss of {history.eval_loss[history.best_epoch - 1]:.4f}."
    )
    return member
