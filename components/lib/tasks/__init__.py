"""Tasks and losses, one class each. Stored files name a task as text, and `task_of` gives its object."""

from typing import Protocol

from .losses import SquaredError
from .tasks import Binary, Multiclass, Multilabel, Regression, Task

TASKS: dict[str, Task] = {
    task.name: task for task in (Binary(), Multiclass(), Multilabel(), Regression(SquaredError()))
}


class _NamesATask(Protocol):
    @property
    def task(self) -> str | None: ...


def task_of(stored: _NamesATask) -> Task:
    """Give the task, with its loss, of a contract that has a label, of metrics, or of a scoring job."""
    assert stored.task is not None
    return TASKS[stored.task]
