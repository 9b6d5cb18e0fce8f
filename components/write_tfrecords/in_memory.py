"""Writing records from data that is already in memory."""

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ..core.contract import Contract
from ..core.errors import SpecError
from ..core.manifest import Compression, Manifest, plan_encodings
from ..core.storage import Location
from .encoder import encode_examples
from .settings import RecordOptions
from .writer import plan_shards, replacing_records, write_shard, writing_records


def write_records(data: Any, path: str | os.PathLike[str], *, compression: Compression = "none") -> None:
    """Write a DataFrame, a dict of arrays or an Arrow table as the split `train` of a folder of TFRecords.

    `load_dataset(path)` reads it back exactly. Records that are already in the folder are replaced, and a folder that
    holds anything else is refused. `compression` is "none" or "gzip".
    """
    from ..infer_schema.kinds import infer_kinds
    from ..ingest.in_memory import to_table

    if compression not in ("none", "gzip"):
        raise SpecError(f"There is no compression {compression!r}.", fix="use 'none' or 'gzip'")
    rows, features = to_table(data)
    contract = Contract(features=tuple(infer_kinds(rows, features)))
    with replacing_records(Location(path)) as folder:
        write_splits(folder, contract, {"train": rows}, RecordOptions(compression=compression))


def write_splits(
    folder: Location, contract: Contract, splits: Mapping[str, pa.Table], options: RecordOptions | None = None
) -> Manifest:
    """Write feature tables, by split, in this process."""
    options = options or RecordOptions()
    manifest = Manifest(contract=contract, encodings=plan_encodings(contract.features), compression=options.compression)
    with writing_records(folder, manifest):
        for split, rows in splits.items():
            shards = plan_shards(manifest, split, rows.num_rows, rows.nbytes, options.shard_megabytes)
            manifest.splits[split] = [
                write_shard(folder / name, encode_examples(rows[span.start : span.stop], manifest), options.compression)
                for name, span in shards.items()
            ]
    return manifest
