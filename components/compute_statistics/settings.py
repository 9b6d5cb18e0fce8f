"""The settings of compute_statistics."""

from shapeline.components.lib.core.settings import BeamSettings, Settings


class StatisticsSettings(Settings):
    """How the statistics are computed."""

    label: tuple[str, ...] = ()
    """The label's columns, of which the history keeps each class's rate."""
    beam: BeamSettings = BeamSettings()
    """Where the step runs."""
