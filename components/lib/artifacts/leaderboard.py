"""leaderboard.json: every candidate of a search, and why it was kept or dropped."""

from typing import Literal

from pydantic import BaseModel

from shapeline.components.lib.core.versioned_json import Stored

from .model_card import History


class LeaderboardEntry(BaseModel):
    """One candidate. Losses are on held-out rows; the ensemble's figures are those of the best one that it formed."""

    name: str
    iteration: int
    """0 for the model from the train step."""
    outcome: Literal["won", "lost", "failed"]
    reason: str
    complexity: float
    parameters: int = 0
    loss: float | None = None
    """Of the candidate alone."""
    ensemble_loss: float | None = None
    penalty: float | None = None
    weight: float | None = None
    """The mean size of its mixture weights in that ensemble or, if it joined the search's, in the last."""
    seconds: float = 0.0
    history: History = History()

    @property
    def outcome_word(self) -> str:
        """The outcome as the terminal and the report show it."""
        return {"won": "kept", "lost": "dropped", "failed": "failed"}[self.outcome]


class Round(BaseModel):
    """The ensemble as one iteration left it."""

    iteration: int
    weights: dict[str, float]
    """The mean size of each member's mixture weights, by the member's name."""
    loss: float
    penalty: float
    seconds: float


class Leaderboard(Stored):
    file_name = "leaderboard.json"

    entries: list[LeaderboardEntry]
    rounds: list[Round]
    held_out_rows: int
    stop_reason: str = ""
