"""The `train` and `gpu` sections of the spec."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.user_code import UserCode
from shapeline.components.lib.training.decision_options import DecisionKey, IntervalsKey, PositiveClassKey

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_MEBIBYTES = {"mb": 1e6 / 2**20, "mib": 1, "mi": 1, "gb": 1e9 / 2**20, "gib": 1024, "gi": 1024}


def _in_units(text: str, units: Mapping[str, float], example: str) -> float:
    amount = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
    parts = re.findall(amount, text.lower())
    if not re.fullmatch(f"(?:{amount})+", text.lower().strip()) or any(unit not in units for _, unit in parts):
        raise ValueError(f"write it like {example}")
    return sum(float(number) * units[unit] for number, unit in parts)


def _seconds(value: object) -> object:
    return _in_units(value, _SECONDS, "90s, 2m or 1h30m") if isinstance(value, str) else value


def mebibytes(size: str) -> int:
    return int(_in_units(size, _MEBIBYTES, "grow, 0.5 or 4GiB"))


def _memory(value: str | float) -> str | float:
    if isinstance(value, float) and not 0 < value <= 1:
        raise ValueError("a fraction is above 0 and at most 1; write a size with its unit, like 4GiB")
    if isinstance(value, str) and value != "grow" and mebibytes(value) < 1:
        raise ValueError("a size is at least 1MiB")
    return value


Duration = Annotated[PositiveFloat, BeforeValidator(_seconds, json_schema_input_type=float | str)]
ClassWeights = Literal["balanced"] | dict[str | int | bool, Annotated[float, Field(ge=0)]] | None


class GpuSettings(Settings):
    """Which GPUs training uses, and how."""

    count: NonNegativeInt | None = None
    """How many GPUs to use. By default, all that the machine has; Kubeflow is then asked for none."""
    devices: tuple[NonNegativeInt, ...] | None = None
    """Which GPUs to use, by index, instead of a count."""
    memory: Annotated[float | str, AfterValidator(_memory)] = "grow"
    """`grow` takes memory as it is needed; a fraction such as `0.5` or a size such as `4GiB` caps each GPU."""
    mixed_precision: bool = False
    """Train in 16-bit floats. The exported model is float32."""
    mirror: bool | None = None
    """Split each batch of `train` over the GPUs. By default, only if the model is costly enough to gain from it."""
    required: bool = False
    """Stop if the GPUs are not there, instead of training on the CPU."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.devices is not None and len(set(self.devices)) != len(self.devices):
            raise ValueError("devices lists a GPU twice")
        if self.devices is not None and self.count not in (None, len(self.devices)):
            raise ValueError("count and devices disagree; give one of them")
        if self.required and (self.count == 0 or self.devices == ()):
            raise ValueError("a GPU is required, but none is asked for")
        return self

    @property
    def requested(self) -> int:
        """How many GPUs the spec explicitly asks for."""
        return len(self.devices) if self.devices is not None else self.count or int(self.required)


class FitOptions(Settings):
    """How long and how fast one network trains. What is left out is chosen from the size and kind of the data."""

    epochs: PositiveInt | None = None
    """The most passes over the train split, for each network."""
    max_steps: PositiveInt | None = None
    """The most batches for each network. The next iteration of a search reads on from where the last one stopped."""
    patience: PositiveInt | None = None
    """Stop a network after this many epochs with no better loss on the eval split. Its best epoch is kept."""
    batch_size: PositiveInt | None = None
    """Rows per step, over all devices. The default is larger on a GPU. It is halved whenever memory runs out."""
    learning_rate: PositiveFloat | None = None
    """The peak of the learning rate, which warms up and then falls along a cosine."""


class TrainOptions(FitOptions):
    """The single model that is trained first, and that the search starts from."""

    model: UserCode | None = None
    """Your own Keras model, as `file.py:function`. The function gets the inputs and the number of outputs."""
    time_limit: Duration | None = None
    """The longest that the model trains, such as `90s` or `2m`."""
    class_weights: ClassWeights = None
    """`balanced`, or a weight for some of the classes. They move `prediction`, and leave the probabilities true."""
    image_size: Annotated[int, Field(ge=4, le=1024)] = 64
    """Images whose longer side is above this many pixels are scaled down to it."""


class TrainSettings(TrainOptions):
    gpu: GpuSettings = GpuSettings()
    """Which GPUs training uses, and how."""
    seed: int = 0
    """Seeds the initial weights and the order of the rows."""
    positive_class: PositiveClassKey = None
    decision: DecisionKey = None
    intervals: IntervalsKey = None
