"""The compute_statistics step."""

from shapeline.components.lib.artifacts.types import Input, Output, Statistics, Table
from shapeline.components.lib.core import progress
from shapeline.components.lib.schema import tfdv

from .settings import StatisticsSettings


def compute_statistics(table: Input[Table], statistics: Output[Statistics], settings: StatisticsSettings) -> None:
    """Compute the statistics of every split, in TFDV's format, and the history of each column over the rows."""
    from shapeline.components.lib.artifacts.profile import Profile, SplitProfile
    from shapeline.components.lib.artifacts.table import TableIndex
    from shapeline.components.lib.checks.learn_history import learn_history
    from shapeline.components.lib.checks.sample import sample_table
    from shapeline.components.lib.schema.statistics import profile_split, write_statistics

    from .per_split import split_rows, split_statistics

    index = TableIndex.read(table)
    if tfdv.is_available():
        splits = {}
        for split, computed in split_statistics(table, index, statistics, settings.beam).items():
            write_statistics(statistics, split, computed)
            splits[split] = profile_split(computed)
    else:
        progress.say(f"The report will chart no distributions: {tfdv.UNAVAILABLE}.")
        splits = {split: SplitProfile(rows=rows) for split, rows in split_rows(index).items()}
    if splits:
        sample = sample_table(table, index, statistics, settings.beam)
        learn_history(sample, index.features, index.split_time, settings.label).write(statistics)
    Profile(tfdv_ran=tfdv.is_available(), splits=splits).write(statistics)
