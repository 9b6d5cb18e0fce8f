from typing import Annotated

from shapeline.components.lib.artifacts.types import Champion, CuratedSchema, Output, Source, Table
from shapeline.components.lib.sources.options import IngestSettings

_SPLIT_OFF = "Without it, rows are split from the training data by a stable hash."

TrainData = Annotated[str, Source("data.train", "The training data: a file, glob, folder, or s3:// or gs:// URI.")]
EvalData = Annotated[str, Source("data.eval", f"The data for early stopping and selection. {_SPLIT_OFF}")]
TestData = Annotated[str, Source("data.test", f"The data for the final metrics, unseen by the search. {_SPLIT_OFF}")]


def ingest(
    table: Output[Table],
    settings: IngestSettings,
    train_data: TrainData,
    eval_data: EvalData = "",
    test_data: TestData = "",
    curated_schema: CuratedSchema = "",
    champion: Champion = "",
) -> None:
    """Read data files into typed, split Parquet that remembers each row's file and line.

    The rows that the champion trained on stay out of the test split.
    """
    from shapeline.components.lib.artifacts.lineage import SourceHashes
    from shapeline.components.lib.artifacts.run_parts import find_model
    from shapeline.components.lib.artifacts.versions import newest_usable_version
    from shapeline.components.lib.core import progress
    from shapeline.components.lib.core.storage import Location
    from shapeline.components.lib.sources.registry import lineage_hash, pinned

    from .write_table import write_table

    sources = {"train": pinned(train_data), "eval": pinned(eval_data), "test": pinned(test_data)}
    in_service = None
    if champion and settings.allow_empty:
        # The evaluate step tells the user of a folder that is empty, or whose newest version is damaged.
        in_service = newest_usable_version(Location(champion))
    elif champion:
        in_service = find_model(Location(champion))
    index = write_table(table, sources, settings, curated_schema, in_service)
    SourceHashes(sources={split: lineage_hash(each) for split, each in sources.items() if each}).write(table)
    for note in index.notes:
        progress.say(note)
    table.metadata.update(rows=index.rows_read, features=len(index.features))
