"""The base of every step's settings, and the settings that several steps share."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .contract import Kind


class Settings(BaseModel):
    """Options that validate themselves. An attribute's docstring is its entry in the reference and the JSON Schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


DeclaredDtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "string", "bytes",
]  # fmt: skip


class FeatureSettings(Settings):
    """What should differ from the inference, for one feature."""

    kind: Kind | None = None
    """How a model reads it. `ignore` keeps it in the records and out of the model."""
    dtype: DeclaredDtype | None = None
    """The type that its values are stored in."""
    shape: tuple[Annotated[int, Field(ge=0)] | None, ...] | None = None
    """The shape of one row's value, with `null` for a dimension that varies."""
    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """An encoder that turns its text or images into vectors: `owner/name` on the Hugging Face Hub, or a folder."""

    @model_validator(mode="after")
    def _encodes_text_or_images(self) -> Self:
        if self.pretrained and self.kind not in (None, "text", "image", "ignore"):
            raise ValueError(f"a pretrained encoder reads text or images, not the kind {self.kind}; remove one of them")
        return self

    @property
    def encoder(self) -> str | None:
        """`pretrained`, unless the feature is left out of the model."""
        return None if self.kind == "ignore" else self.pretrained


Divergence = Annotated[float, Field(ge=0, le=1)]


class FeatureChecks(Settings):
    """How validation treats one feature, in place of the `validation` section's keys."""

    on_anomaly: Literal["fail", "warn", "ignore"] | None = None
    """Whether an anomaly in this column stops the run, is only reported, or is not looked for."""
    max_drift: Divergence | None = None
    """The Jensen-Shannon divergence of this column's new rows from the baseline's that stops the run."""


class BeamSettings(Settings):
    """Where the data steps run."""

    options: tuple[str, ...] = ()
    """Beam pipeline options, such as `--runner=FlinkRunner`. With none, the steps run on this machine's cores."""
