"""The compute_statistics step."""

from shapeline.components.lib.artifacts.types import Input, Output, Statistics, Table
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.schema import tfdv

from .settings import StatisticsSettings


def compute_statistics(table: Input[Table], statistics: Output[Statistics], settings: StatisticsSettings) -> None:
    """Compute the statistics of every split, in TFDV's format, and the history of each column over the rows."""
    from shapeline.components.lib.artifacts.profile import Profile, SplitProfile
    from shapeline.components.lib.artifacts.table import TableIndex
    from shapeline.components.lib.checks.history import learn_history
    from shapeline.components.lib.schema.statistics import profile_split, write_statistics

    from .per_split import summarize

    index = TableIndex.read(table)
    splits = {split: SplitProfile(rows=rows) for split in SPLITS if (rows := index.rows_of(split))}
    if splits:
        computed, sample = summarize(table, index, statistics, settings.beam)
        learn_history(sample, index.features, index.split_time, settings.label).write(statistics)
        for own in computed:
            write_statistics(statistics, own)
            splits[own.name] = profile_split(own)
    if not tfdv.is_available():
        progress.say(f"The report will chart no distributions: {tfdv.UNAVAILABLE}.")
    Profile(tfdv_ran=tfdv.is_available(), splits=splits).write(statistics)
