"""The spec's `positive_class`, `decision` and `intervals`, which act on a model once it is trained."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapeline.components.lib.columns.names import nfc
from shapeline.components.lib.core.contract import Contract, class_name
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.wording import listed, quoted

Share = Annotated[float, Field(gt=0, le=1)]


class DecisionGoal(Settings):
    """What the threshold on the positive class's probability is chosen for. Give one key."""

    maximize: Literal["f1", "balanced_accuracy"] | None = None
    """The metric to make as high as it can be on the held-out rows."""
    min_precision: Share | None = None
    """Find as many positive rows as can be found with 95% confidence of at least this precision."""
    min_recall: Share | None = None
    """Be as precise as can be with 95% confidence of finding at least this share of the positive rows."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Predict the positive class at this probability or more."""

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of maximize, min_precision, min_recall and threshold, as in {maximize: f1}")
        return self


def _as_class_name(value: object) -> object:
    return class_name(value) if isinstance(value, int | float) else value


PositiveClassKey = Annotated[
    str | None,
    BeforeValidator(_as_class_name),
    Field(description="What precision, recall and `decision` are of. By default the champion's class, or the rarer."),
]
DecisionKey = Annotated[
    DecisionGoal | None,
    Field(description="How a binary task's threshold is chosen. By default the likelier class is predicted."),
]
IntervalsKey = Annotated[
    Annotated[float, Field(gt=0, lt=1)] | None,
    Field(description="The share of a regression's labels to enclose in `prediction_low` and `prediction_high`."),
]


class DecisionSettings(Settings):
    """How a trained model turns its outputs into answers."""

    positive_class: PositiveClassKey = None
    decision: DecisionKey = None
    intervals: IntervalsKey = None

    @classmethod
    def among(cls, settings: Settings) -> Self:
        """Pick these keys out of the spec, or out of a step's settings."""
        return cls(**{key: getattr(settings, key) for key in cls.model_fields})

    @property
    def given_keys(self) -> list[str]:
        return [key for key, value in self if value is not None]

    def check(self, contract: Contract) -> None:
        """Refuse a key that does not fit the task, and a class that the label lacks."""
        # The spec imports this module, and must load without NumPy.
        from shapeline.components.lib.tasks import TASKS

        for key in self.given_keys:
            if contract.task not in (tasks := [name for name, task in TASKS.items() if key in task.options]):
                classes = f", of {listed(contract.classes)}" if contract.classes else ""
                raise SpecError(
                    f"`{key}` does not apply to a {contract.task} task.",
                    expected=f"a {' or '.join(tasks)} task",
                    found=f"a {contract.task} task{classes}",
                    fix=f"remove `{key}`, or check `label` and `task`",
                )
        self.positive_in(contract)

    def positive_in(self, contract: Contract) -> str | None:
        """Give `positive_class` as the contract spells it, so that `true` names `True` and `1.0` names `1`."""
        if (written := self.positive_class) is None or written in contract.classes:
            return written
        alike = [name for name in contract.classes if plain_class_name(name) == plain_class_name(written)]
        if len(alike) != 1:
            raise SpecError(
                f"`positive_class` is not a class of {quoted(contract.labels[0])}.",
                expected=" or ".join(map(quoted, contract.classes)),
                found=quoted(written),
                fix=suggestion(written, contract.classes),
            )
        return alike[0]


def plain_class_name(name: str) -> str:
    return nfc(name).strip().casefold().removesuffix(".0")
