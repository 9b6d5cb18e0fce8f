"""outcome.json: the summary of one fit, for the leaderboard and for the search's next choices."""

import enum

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.versioned_json import Stored

TIME_IS_UP = "the time limit was reached"
TRACE_WARNING = "warning: "
"""Comes before each of the shape check's warnings, in the note of a model's row of the shape trace."""


class StopCause(enum.StrEnum):
    FINISHED = enum.auto()
    NO_GAIN = enum.auto()
    DIVERGED = enum.auto()
    TIME_LIMIT = enum.auto()


class Outcome(Stored):
    file_name = "outcome.json"

    format_version: int = 2
    history: History = History()
    """Empty for a model that has no learning curve."""
    stop_cause: StopCause = StopCause.FINISHED
    parameters: int = 0
    depth: int = 0
    """By the family's own measure. For a network, the count of its hidden layers."""
    chosen: dict[str, float] = {}
    """What the fit chose on its held-out rows, other than when to stop, such as the strength of a penalty."""
    sampled_rows: int = 0
    """How many rows it learnt from, if it took only a sample of those that it was given."""
    seconds: float = 0.0
    setup_seconds: float = 0.0
    """The part of `seconds` that a later fold on the same estimator is spared."""
    failure: str = ""
