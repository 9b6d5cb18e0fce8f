"""The settings of validate_data and validate_new_data."""

from shapeline.components.lib.checks.policy import ValidationOptions
from shapeline.components.lib.core.settings import BeamSettings, FeatureChecks
from shapeline.components.lib.sources.options import DataOptions


class ValidationSettings(ValidationOptions):
    """What the gate lets through, and where it runs."""

    allow_empty: bool = False
    """Skip `baseline`, with a note, while no model has been pushed to it."""
    features: dict[str, FeatureChecks] = {}
    """What should differ for single columns."""
    beam: BeamSettings = BeamSettings()
    """Where the row checks run."""
    title: str = "shapeline"
    """The title of the report, if the step is asked for one."""


class NewDataSettings(ValidationOptions):
    """What the gate lets through of the rows to score, how they are read, and where they are checked."""

    data: DataOptions = DataOptions()
    """How the rows are read, where that differs from the run that trained the model."""
    features: dict[str, FeatureChecks] = {}
    """What should differ for single columns."""
    beam: BeamSettings = BeamSettings()
    """Where the checks run."""
    title: str = "shapeline"
    """The title of the report, if the step is asked for one."""
