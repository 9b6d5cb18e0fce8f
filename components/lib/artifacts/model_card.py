"""model.json: what a model folder holds, how it was trained, and how to call its SavedModel."""

import math
from typing import ClassVar

from pydantic import BaseModel, Field

from shapeline.components.lib.compat import model as compat
from shapeline.components.lib.core.contract import Contract, Feature, Shape
from shapeline.components.lib.core.versioned_json import Stored, Upgrade

SAVED_MODEL = "saved_model"


class TraceRow(BaseModel):
    """One tensor on the way from the records to the loss. Shapes are those of one row."""

    stage: str
    """records, preprocessing, model, head or labels."""
    name: str
    shape: Shape
    dtype: str
    note: str = ""


class ShapeTrace(Stored):
    file_name = "shapes.json"

    rows: list[TraceRow]


class History(BaseModel):
    """One model's training. Losses are per epoch; a regression's are relative to guessing's train loss."""

    train_loss: list[float] = []
    eval_loss: list[float] = []
    best_epoch: int = 0
    """From 1; the epoch whose weights were kept."""
    steps: int = 0
    batch_size: int = 0
    seconds: float = 0.0
    stop_reason: str = ""
    """A phrase for people to read."""


class DeviceReport(BaseModel):
    devices: list[str]
    memory: str
    mixed_precision: bool


class ServingInput(BaseModel):
    """One input of the `serving_default` signature. Its shape leaves out the batch."""

    feature: str
    key: str
    dtype: str
    shape: Shape


class MemberCard(BaseModel):
    name: str
    parameters: int
    weight: float | list[float] | list[list[float]]
    """What its logits are multiplied by: a scalar, one value per logit, or a matrix."""
    history: History


class Refit(BaseModel):
    """Says that the model was fitted again on all rows. Its metrics are those of the fit without the test rows."""

    rows: int
    judged_rows: int
    """The rows that the fit in the metrics trained on."""


class Decision(BaseModel):
    """A binary task's positive class and threshold."""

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
    """A regression's prediction intervals."""

    level: float
    """The share of labels that should lie between the bounds."""
    margins: list[float]
    """By target: how far each bound is from the prediction. For a scaled target, the mean over the held-out rows."""
    scaled: list[int] = []
    """The indices of the targets whose margin is multiplied, in each row, by its predicted error."""
    held_out_rows: int
    warnings: list[str] = []


class ModelCard(Stored):
    file_name = "model.json"
    upgrades: ClassVar[dict[int, Upgrade]] = {1: compat.from_version_1, 2: compat.from_version_2}
    format_version: int = 3

    contract: Contract
    inputs: list[ServingInput]
    spellings: dict[str, tuple[str, ...]] = {}
    """By feature: the categories that another program could turn into a number, a boolean or a date."""
    members: list[MemberCard]
    bias: list[float]
    target_mean: list[float]
    """The weighted mean over the train split of each class's indicator, or of each regression target."""
    best_constant: list[float] | None = None
    """By target, under a loss that the spec chose: the one prediction that has the least loss on the train split."""
    non_negative: list[bool] = []
    """By regression target: whether it was never below 0 in training, so that no prediction or bound is."""
    class_weights: list[float] | None = None
    """In the order of the contract's classes."""
    class_shares: list[float] | None = None
    """With class weights, each class's share of the train split without them."""
    decision: Decision | None = None
    """None unless the spec has `positive_class` or `decision`."""
    intervals: Intervals | None = None
    refit: Refit | None = None
    trace: list[TraceRow]
    devices: DeviceReport
    keeps_conventions: bool = Field(default=True, exclude_if=lambda value: value)
    """Whether it says how to read new rows. Otherwise each file's own conventions are inferred."""
    reads_whole_lists: bool = Field(default=True, exclude_if=lambda value: value)
    """Otherwise it was trained and judged on the start of each long list."""
    has_tilted_probabilities: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether the class weights were in its loss, and so in its probabilities and `target_mean`."""

    @property
    def label_means(self) -> list[float]:
        """The train split's class shares, or its targets' means. Class weights have no part in them."""
        return self.class_shares or self.target_mean

    @property
    def baseline_outputs(self) -> list[float]:
        """What a model that knows only the train labels gives every row."""
        return self.best_constant or self.label_means

    @property
    def rarer_class(self) -> str:
        """Of a binary task. If the two are equally common, the second."""
        first, second = self.baseline_outputs
        return self.contract.classes[0 if first < second and not math.isclose(first, second) else 1]

    @property
    def binary_decision(self) -> Decision | None:
        """`decision`, or the default that a binary task has without it."""
        if self.decision or self.contract.task != "binary":
            return self.decision
        return Decision(positive_class=self.rarer_class)

    @property
    def warnings(self) -> list[str]:
        return [warning for chosen in (self.decision, self.intervals) if chosen for warning in chosen.warnings]

    @property
    def features_to_read(self) -> list[Feature]:
        return [_loosened(feature) for feature in self.contract.inputs]


def _loosened(feature: Feature) -> Feature:
    """Let a number that was whole in training have decimals, and an image file have any size."""
    if feature.encoded_image:
        return feature.model_copy(update={"shape": (None, None, *feature.shape[2:])})
    if feature.kind == "number" and (feature.is_integer or feature.is_float):
        return feature.model_copy(update={"dtype": "float64"})
    return feature
