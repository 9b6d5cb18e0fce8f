"""The settings of infer_schema."""

from typing import Self

from pydantic import model_validator

from shapeline.components.lib.core.contract import LossChoice, TaskName
from shapeline.components.lib.core.settings import FeatureSettings, Settings


def task_under(loss: LossChoice | None, task: TaskName | None) -> TaskName | None:
    """Give the declared task. A loss declares a regression, so that counts of few values are not taken for classes."""
    if loss and task not in (None, "regression"):
        raise ValueError(f"`loss` applies to a regression only, and the task is {task}; remove one of the two")
    return "regression" if loss else task


class SchemaSettings(Settings):
    """The roles of the columns, and what should differ from the inference."""

    label: tuple[str, ...] = ()
    """The column or columns to predict."""
    task: TaskName | None = None
    """What kind of prediction it is. By default it is inferred from the label's values."""
    loss: LossChoice | None = None
    """What a regression minimises, in place of the squared error. With it, the task is a regression."""
    weight: str | None = None
    """The column that weighs each row in losses and metrics."""
    features: dict[str, FeatureSettings] = {}
    """What should differ from the inference, by column. It overrides a curated schema."""

    @model_validator(mode="after")
    def _loss_fits_task(self) -> Self:
        task_under(self.loss, self.task)
        return self
