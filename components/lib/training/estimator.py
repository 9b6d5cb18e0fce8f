"""One fit: the budget that it gets, the object that runs it, and the outcome and learning curves that it reports."""

import enum
import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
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
    cancelled: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[float], None] = lambda share: None
    threads: int = 1
    """The cores that no other fit is using. They must not change the result."""
    first_fit: Outcome | None = None
    """In cross-validation: the outcome on the whole train split, whose tuned hyperparameters a fold may reuse."""
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def share_used(self) -> float:
        return self.elapsed / max(self.seconds, 1e-9)

    def remaining(self) -> Self:
        """Give what is left of it, as a budget that starts now."""
        return replace(self, seconds=self.seconds - self.elapsed, started=time.monotonic())

    def report(self, share_done: float) -> None:
        """Report progress, and stop the fit if it has been cancelled."""
        if self.cancelled.is_set():
            raise KeyboardInterrupt
        self.on_progress(share_done)


class Estimator(Protocol):
    """A learner that is set up on some data. It may be fitted many times, such as once per fold."""

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        """Fit from scratch, or raise TrainingFailed."""

    def logits(self, rows: Batch) -> np.ndarray:
        """Predict float32 [rows, head.width] with the last fit."""

    def state(self) -> list[np.ndarray]:
        """Give the arrays from which `Learner.module` rebuilds the last fit."""


def write_tensorboard(histories: Mapping[str, History], model_folder: Path) -> None:
    """Write one run per model, with a point per epoch."""
    for name, history in histories.items():
        writer = tf.summary.create_file_writer(str(model_folder / "tensorboard" / re.sub(r"[^\w-]", "_", name)))
        with writer.as_default():
            for epoch, losses in enumerate(zip(history.train_loss, history.eval_loss, strict=True), 1):
                # tf.summary.scalar needs the tensorboard package, which TensorFlow no longer always brings.
                points = [
                    {"tag": f"loss/{split}", "simple_value": loss}
                    for split, loss in zip(("train", "eval"), losses, strict=True)
                ]
                tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=points).SerializeToString(), step=epoch)
        writer.close()
