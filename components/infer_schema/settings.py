"""The settings of infer_schema."""

from shapeline.components.lib.core.contract import TaskName
from shapeline.components.lib.core.settings import FeatureSettings, Settings


class SchemaSettings(Settings):
    """The roles of the columns, and what should differ from the inference."""

    label: tuple[str, ...] = ()
    """The column or columns to predict."""
    task: TaskName | None = None
    """What kind of prediction it is. By default it is inferred from the label's values."""
    weight: str | None = None
    """The column that weighs each row in losses and metrics."""
    features: dict[str, FeatureSettings] = {}
    """What should differ from the inference, by column. It overrides a curated schema."""
