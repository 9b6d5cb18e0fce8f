"""Writing records from data that is already in memory."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from shapeline.components.lib.artifacts.manifest import Compression, Manifest
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import SPLITS, Contract
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import own_manifest
from shapeline.components.lib.records.writer import plan_shards, replacing_records, write_shard, writing_records
from shapeline.components.write_tfrecords.settings import RecordOptions

if TYPE_CHECKING:
    import pandas as pd


def _declared(features: Mapping[str, Mapping[str, object]]) -> dict[str, FeatureSettings]:
    try:
        return TypeAdapter(dict[str, FeatureSettings]).validate_python(features)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ["features", *first["loc"]]))
        raise SpecError(f"{key} is not valid.", found=first["msg"], fix="give a kind, a dtype or a shape") from error


def write_records(
    data: "pd.DataFrame | pa.Table | Mapping[str, object]",
    path: str | os.PathLike[str],
    *,
    features: Mapping[str, Mapping[str, object]] | None = None,
    compression: Compression = "none",
    split: str | None = None,
) -> None:
    """Write a DataFrame, a dict of arrays or an Arrow table to a folder of TFRecords.

    `load_dataset(path)` reads it back exactly. With `split`, which is "train", "eval" or "test", the rows replace that
    split and the folder's others stay. Without it they become "train", and replace all of the folder's records. A
    folder that holds anything else is refused. `features` overrides the inference as it does in a spec, and
    `compression` is "none" or "gzip".
    """
    from shapeline.components.lib.reading.frames import to_table
    from shapeline.components.lib.schema.kinds import infer_kinds

    from .further_split import as_further_split

    if compression not in ("none", "gzip"):
        raise SpecError(f"There is no compression {compression!r}.", fix="use 'none' or 'gzip'")
    if split not in (None, *SPLITS):
        raise SpecError(f"There is no split {split!r}.", fix="use 'train', 'eval' or 'test'")
    declared = _declared(features or {})
    rows, found = to_table(data, declared)
    if unknown := next((name for name in declared if name not in rows.column_names), None):
        raise SpecError(f"The data has no feature {unknown!r}.", fix=suggestion(unknown, rows.column_names))
    target, name = Location(path), split or "train"
    stored = own_manifest(target) if Manifest.is_in(target) else None
    others = [each for each in stored.splits if each != name] if stored else []
    joined = stored if split and others else None
    if joined:
        rows, found = as_further_split(data, declared, rows, found, joined, compression)
    else:
        found = infer_kinds([rows], rows.num_rows, found)
    kinds = {name: each.kind for name, each in declared.items() if each.kind}
    described = tuple(each.model_copy(update={"kind": kinds.get(each.name, each.kind)}) for each in found)
    contract = joined.contract.model_copy(update={"features": described}) if joined else Contract(features=described)
    with replacing_records(target, split if joined else None) as folder:
        write_splits(folder, contract, {name: rows}, RecordOptions(compression=compression))
    if others and not split:
        progress.warn(f"All records in {target} were replaced, {listed(others)} too. split='train' would keep those.")


def write_splits(
    folder: Location, contract: Contract, splits: Mapping[str, pa.Table], options: RecordOptions | None = None
) -> Manifest:
    """Write feature tables, by split, in this process."""
    options = options or RecordOptions()
    manifest = Manifest.plan(contract, options.compression)
    with writing_records(folder, manifest):
        for split, rows in splits.items():
            shards = plan_shards(manifest, split, rows.num_rows, rows.nbytes, options.shard_megabytes)
            manifest.splits[split] = [
                write_shard(folder / name, encode_examples(rows[span.start : span.stop], manifest), options.compression)
                for name, span in shards.items()
            ]
    return manifest
