"""One fit: the budget that it gets, the object that runs it, and the outcome that it reports."""

import enum
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.versioned_json import Stored
from shapeline.components.lib.training.row_store import Batch
from shapeline.components.lib.training.training_data import Splits

TIME_IS_UP = "the time limit was reached"
TRACE_WARNING = "warning: "
"""Comes before each of the shape check's warnings, in the note of a model's row of the shape trace."""


class TrainingFailed(ModelError):
    """One model could not be trained. A search goes on without it."""


class StopCause(enum.StrEnum):
    FINISHED = enum.auto()
    NO_GAIN = enum.auto()
    DIVERGED = enum.auto()
    TIME_LIMIT = enum.auto()


class Outcome(Stored):
    """The summary of one fit, for the leaderboard and for the search's next proposals."""

    file_name = "outcome.json"

    format_version: int = 2
    history: History = History()
    """Empty for a model that has no learning curve."""
    stop_cause: StopCause = StopCause.FINISHED
    parameters: int = 0
    depth: int = 0
    """By the family's own measure. For a network, the number of hidden layers."""
    chosen: dict[str, float] = {}
    """The hyperparameters that were tuned on the held-out rows, such as the number of trees or an L2 penalty."""
    sampled_rows: int = 0
    """The size of the sample that it was fitted on, or 0 if it used every row."""
    seconds: float = 0.0
    failure: str = ""

    @property
    def stop_reason(self) -> str:
        """Why the fit failed or ended, on one line."""
        return " ".join(self.failure.split()) or self.history.stop_reason


@dataclass(frozen=True)
class Budget:
    """The limits of one fit, and where it reports its progress."""

    seconds: float = math.inf
    cancelled: threading.Event | None = None
    on_progress: Callable[[float], None] = lambda share: None
    threads: int = 1
    """The cores that no other fit is using. They must not change the result."""
    first_fit: Outcome | None = None
    """In cross-validation: the outcome on the whole train split, whose tuned hyperparameters a fold may reuse."""


class Estimator(Protocol):
    """A learner that is set up on some data. It may be fitted many times, such as once per fold."""

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        """Fit from scratch, or raise TrainingFailed."""

    def logits(self, rows: Batch) -> np.ndarray:
        """Predict float32 [rows, head.width] with the last fit."""

    def state(self) -> list[np.ndarray]:
        """Give the arrays from which `Learner.module` rebuilds the last fit."""
