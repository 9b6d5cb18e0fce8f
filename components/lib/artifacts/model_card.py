"""model.json: what a model folder holds, how it was trained, and how to call its SavedModel."""

import math

from pydantic import BaseModel

from shapeline.components.lib.core.contract import Contract, Feature, Shape
from shapeline.components.lib.core.versioned_json import Stored

from .decisions import Decision, Intervals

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
    """One model's training. Losses are per epoch; a regression's are on the standardised target."""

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
    """The rows that the fit in the metrics learnt from."""


class ModelCard(Stored):
    file_name = "model.json"
    format_version: int = 3

    contract: Contract
    inputs: list[ServingInput]
    spellings: dict[str, tuple[str, ...]] = {}
    """By feature: the categories that another program could turn into a number, a boolean or a date."""
    members: list[MemberCard]
    bias: list[float]
    target_mean: list[float]
    """The weighted mean over the train split of each class's indicator, or of each regression target."""
    class_weights: list[float] | None = None
    """In the order of the contract's classes. Before format version 3 they weighed the loss and `target_mean`."""
    class_shares: list[float] | None = None
    """With class weights, what `target_mean` would be without them. None in format version 1."""
    decision: Decision | None = None
    """None unless the spec has `positive_class` or `decision`."""
    intervals: Intervals | None = None
    refit: Refit | None = None
    trace: list[TraceRow]
    devices: DeviceReport

    @property
    def keeps_conventions(self) -> bool:
        """Whether it says how to read new rows. For a model in format version 1, each file decides that."""
        return self.format_version > 1

    @property
    def prediction_weights(self) -> list[float] | None:
        """What the probabilities are multiplied by to choose a class. Earlier models have that built into them."""
        return self.class_weights if self.format_version > 2 else None

    @property
    def has_tilted_probabilities(self) -> bool:
        """Whether an earlier release trained it with the class weights in its loss."""
        return bool(self.class_weights and not self.prediction_weights)

    @property
    def baseline_outputs(self) -> list[float]:
        """What a model that knows only the train labels gives every row. Class weights have no part in it."""
        if self.class_shares or not self.class_weights:
            return self.class_shares or self.target_mean
        shares = [mean / (weight or 1) for mean, weight in zip(self.target_mean, self.class_weights, strict=True)]
        return [share / sum(shares) for share in shares]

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
