"""The feature contract: what each feature is, and which features are the label and the weight."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from .versioned_json import Stored

Kind = Literal["number", "category", "text", "datetime", "image", "ignore"]
TaskName = Literal["binary", "multiclass", "multilabel", "regression"]
Shape = tuple[int | None, ...]
EvalSplit = Literal["random", "key", "time"] | None
"""How the eval rows were taken from the train file. None if they have a file of their own, or it is not known."""

SPLITS = ("train", "eval", "test")

INTEGER_DTYPES = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOAT_DTYPES = frozenset(("float16", "float32", "float64"))
TIMESTAMP_DTYPES = frozenset(f"datetime64[{unit}]" for unit in ("s", "ms", "us", "ns"))


def format_shape(shape: Shape) -> str:
    """Write a shape as the spec does: `[null, 3]`."""
    return "[" + ", ".join("null" if size is None else str(size) for size in shape) + "]"


class QuantileLoss(BaseModel):
    """The pinball loss, which makes a model predict a quantile of the label."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    quantile: float = Field(gt=0, lt=1, description="The share of the labels that should lie below their prediction.")


LossChoice = Literal["poisson", "tweedie", "mae"] | QuantileLoss
"""A regression's loss, if it is not the squared error."""


class Encoder(BaseModel):
    """A pretrained encoder, pinned so that every step of a run has the same one."""

    model_config = ConfigDict(frozen=True)

    source: str
    """A folder, or `owner/name@commit` on the Hugging Face Hub."""
    digest: str
    """A hash of its configuration and weights."""

    @property
    def name(self) -> str:
        return self.source.rpartition("/")[2].partition("@")[0]


class Derivation(BaseModel):
    """How the user's transform computes a column."""

    model_config = ConfigDict(frozen=True)

    sources: tuple[str, ...]
    """The raw columns that it is computed from."""
    place: str
    """Where, as in `features.py, line 12`."""
    digest: str
    """A hash of how it is computed."""


class Feature(BaseModel):
    """One column. `shape` is that of one row's value, with None for a dimension that varies."""

    model_config = ConfigDict(frozen=True)

    name: str
    dtype: str
    """NumPy's name (`bool`, `uint8`, `float32`, `datetime64[ms]`, ...), `string` for UTF-8 text, or `bytes`."""
    shape: Shape = ()
    kind: Kind = "number"
    """How a model should read it. A `datetime` of dtype `string` is ISO 8601; `ignore` is stored but is no input."""
    encoded_image: bool = False
    """Whether each value is the bytes of an image file. `dtype` and `shape` then describe the decoded pixels."""
    has_missing: bool = False
    """Whether any row of any split lacks it."""
    has_long_integers: bool = False
    """Whether any value is an integer beyond 2^53, which a float64 cannot tell from its neighbours."""
    pretrained: Encoder | None = None
    """What turns its text or images into vectors, if the spec names something."""
    derived: Derivation | None = Field(default=None, exclude_if=lambda value: value is None)
    """None for a raw column."""
    transform_reads_as: Kind | None = Field(default=None, exclude_if=lambda value: value is None)
    """If the transform reads it, the kind that it is parsed as even where the model ignores it."""

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    @property
    def is_textual(self) -> bool:
        return self.dtype in ("string", "bytes")

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER_DTYPES

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_DTYPES

    @property
    def is_timestamp(self) -> bool:
        """Whether it is stored as a time. A feature of the kind `datetime` may be stored as text instead."""
        return self.dtype in TIMESTAMP_DTYPES

    @property
    def as_parsed(self) -> "Feature":
        """Itself, but for an ignored column that the transform reads, which gets the kind of its values."""
        if self.kind == "ignore" and self.transform_reads_as:
            return self.model_copy(update={"kind": self.transform_reads_as})
        return self


class ColumnReading(BaseModel):
    """How a run read one column. A convention is None where the run's data did not decide it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] | None = None
    """The text that stands for no value; None for the usual markers."""
    missing_numbers: tuple[float, ...] = ()
    """The values of those markers that are numbers."""


class Reading(BaseModel):
    """The parsing conventions that a run inferred, with which its model reads new rows."""

    options: dict[str, JsonValue] = {}
    """What the spec's `data` said of the files themselves, such as their `delimiter` or `sheet`."""
    time_zone: Literal["UTC"] = "UTC"
    """A time that has a zone is converted to this one, and a time that has none is taken to be in it."""
    columns: dict[str, ColumnReading] = {}


class Contract(Stored):
    """The features in the file's order, and their roles.

    A class label is one column. A multi-label is one list of class names, one 0/1 vector, or several 0/1 columns.
    Regression targets are one or more numeric columns or vectors of fixed length.
    """

    file_name = "contract.json"
    format_version: int = 3

    features: tuple[Feature, ...]
    labels: tuple[str, ...] = ()
    weight: str | None = None
    task: TaskName | None = None
    loss: LossChoice | None = Field(default=None, exclude_if=lambda value: value is None)
    classes: tuple[str, ...] = ()
    """The classes of the train split, ordered by value and written by `class_name`; a binary task's logit is
    that of the second. For a multi-label of 0/1 values: the columns' names, or the vector's indices."""
    reading: Reading | None = None
    """None if it is not known, as for records that were written from memory."""
    id: str | None = None
    split_key: str | None = None
    split_time: str | None = None
    """The columns that `data.id`, `data.split.key` and `data.split.time` name."""

    def reading_of(self, feature: Feature) -> ColumnReading:
        return self.reading.columns.get(feature.name, ColumnReading()) if self.reading else ColumnReading()

    def feature(self, name: str) -> Feature:
        return next(feature for feature in self.features if feature.name == name)

    @property
    def raw_features(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if not feature.derived)

    @property
    def derived_features(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.derived)

    @property
    def training_features(self) -> tuple[Feature, ...]:
        """The features that a model learns from, raw and derived."""
        others = {*self.labels, self.weight}
        return tuple(feature for feature in self.features if feature.kind != "ignore" and feature.name not in others)

    @property
    def inputs(self) -> tuple[Feature, ...]:
        """The raw features that a model reads from its caller: those that it learns from, and those of its transform.

        None has the kind `ignore` here. `only_feeds_transform` tells which were given that kind.
        """
        others = {*self.labels, self.weight}
        features = (feature.as_parsed for feature in self.raw_features if feature.name not in others)
        return tuple(feature for feature in features if feature.kind != "ignore")

    @property
    def used_features(self) -> tuple[Feature, ...]:
        """The inputs, the derived features that are not ignored, the labels and the weight."""
        return tuple(parsed for feature in self.features if (parsed := feature.as_parsed).kind != "ignore")

    def only_feeds_transform(self, feature: Feature) -> bool:
        """Whether the transform reads a column that is otherwise ignored, and whose values are therefore private."""
        return feature.transform_reads_as is not None and self.feature(feature.name).kind == "ignore"


def class_name(value: bool | int | float | str | bytes) -> str:
    """Name the class that a label's value stands for. `1`, `1.0` and `"1"` are one class."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        # Seven digits name a float32 and the float64 that it widens to alike.
        return str(int(value)) if value.is_integer() else f"{value:.7g}"
    return str(value)
