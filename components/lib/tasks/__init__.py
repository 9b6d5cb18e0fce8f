"""Tasks and losses, one class each. Stored files name them as the spec does, and `task_of` gives their object."""

from typing import Protocol

from shapeline.components.lib.core.contract import LossChoice, QuantileLoss

from .regression_losses import AbsoluteError, Poisson, Quantile, SquaredError, Tweedie
from .tasks import Binary, Multiclass, Multilabel, Regression, Task

TASKS: dict[str, Task] = {
    task.name: task for task in (Binary(), Multiclass(), Multilabel(), Regression(SquaredError()))
}
"""Each with its default loss."""
_BY_LOSS = {loss.name: Regression(loss) for loss in (Poisson(), Tweedie(), AbsoluteError())}


class _NamesATask(Protocol):
    @property
    def task(self) -> str | None: ...

    @property
    def loss(self) -> LossChoice | None: ...


def task_of(stored: _NamesATask) -> Task:
    """Give the task, with its loss, of a contract that has a label, or of metrics."""
    assert stored.task is not None
    if isinstance(stored.loss, QuantileLoss):
        return Regression(Quantile(stored.loss.quantile))
    return _BY_LOSS[stored.loss] if stored.loss else TASKS[stored.task]
