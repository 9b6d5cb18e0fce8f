"""How a model turns its outputs into an answer: a binary task's threshold, and a regression's intervals."""

from pydantic import BaseModel


class Decision(BaseModel):
    positive_class: str
    threshold: float | None = None
    """The least probability at which the positive class is predicted. With None, the likelier class is."""
    goal: dict[str, str | float] = {}
    """The spec's `decision`."""
    goal_met: bool = True
    """On the held-out rows; a minimum, by its lower confidence bound."""
    held_out_rows: int = 0
    held_out_precision: float | None = None
    held_out_recall: float | None = None
    warnings: list[str] = []

    @property
    def goal_text(self) -> str:
        return ", ".join(f"{key}: {value}" for key, value in self.goal.items())


class Intervals(BaseModel):
    level: float
    """The share of labels that should lie between the bounds."""
    margins: list[float]
    """By target: how far each bound is from the prediction."""
    held_out_rows: int
    warnings: list[str] = []
