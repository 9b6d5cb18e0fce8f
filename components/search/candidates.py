"""The search's extension points: what a user's generator gets, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """A network for the search to train."""

    name: str
    build: Callable[[dict[str, Any], int], Any]
    """Gets a dict of Keras inputs and the number of outputs, and returns a Keras model, as `train.model` does."""
    complexity: float | None = None
    """r(h) in the penalty. By default, the square root of the number of hidden layers."""
    learning_rate: float | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not callable(self.build):
            raise ValueError("a Candidate takes a name, then a function that builds its model")
        given = [each for each in (self.learning_rate, self.epochs) if each is not None]
        if (self.complexity or 0) < 0 or any(each <= 0 for each in given):
            raise ValueError("a Candidate's complexity is at least 0, and its learning_rate and epochs are above 0")


@dataclass(frozen=True)
class MemberState:
    """One member of the ensemble, as a user's generator sees it."""

    name: str
    """The candidate's name, after its iteration and a hyphen; `train` for the model of the train step."""
    iteration: int
    complexity: float
    weight: float
    loss: float
    """Of this member alone, on the held-out rows."""


@dataclass(frozen=True)
class SearchState:
    """The search as an iteration finds it."""

    iteration: int
    """From 1."""
    members: tuple[MemberState, ...]
    """The ensemble so far, oldest first."""
    loss: float
    """Of that ensemble, on the held-out rows."""
    train_rows: int
