"""The settings of transform."""

from shapeline.components.lib.core.settings import BeamSettings, FeatureSettings, Settings
from shapeline.components.lib.core.user_code import UserCode


class TransformSettings(Settings):
    """The function that derives columns, and the columns that it must not read."""

    transform: UserCode
    """`file.py:function`. It gets a dict of raw columns as tensors, and returns a dict of more columns."""
    label: tuple[str, ...] = ()
    """The label's columns."""
    weight: str | None = None
    """The column that weighs each row."""
    features: dict[str, FeatureSettings] = {}
    """What should differ from the inference, by column, whether raw or derived."""
    beam: BeamSettings = BeamSettings()
    """Where the rows are transformed."""
