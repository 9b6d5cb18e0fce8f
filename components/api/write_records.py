"""`write_records`: data that is already in memory, as a folder of TFRecords."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from shapeline.components.lib.artifacts.manifest import Compression, Manifest
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import SPLITS, Contract, Feature, format_shape
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import (
    own_manifest,
    plan_shards,
    replacing_records,
    write_shard,
    writing_records,
)
from shapeline.components.lib.schema.kinds import infer_kinds
from shapeline.components.write_tfrecords.settings import RecordOptions


def _declared(features: Mapping[str, Mapping[str, object]]) -> dict[str, FeatureSettings]:
    try:
        return TypeAdapter(dict[str, FeatureSettings]).validate_python(features)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ["features", *first["loc"]]))
        raise SpecError(f"{key} is not valid.", found=first["msg"], fix="give a kind, a dtype or a shape") from error


def write_records(
    data: pd.DataFrame | pa.Table | Mapping[str, object],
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
        rows, found = _match_stored_splits(data, declared, rows, found, joined, compression)
    else:
        found = infer_kinds([rows], rows.num_rows, found)
    kinds = {name: each.kind for name, each in declared.items() if each.kind}
    described = tuple(each.model_copy(update={"kind": kinds.get(each.name, each.kind)}) for each in found)
    contract = joined.contract.model_copy(update={"features": described}) if joined else Contract(features=described)
    with replacing_records(target, split if joined else None) as folder:
        write_splits(folder, contract, {name: rows}, compression)
    if others and not split:
        progress.warn(f"All records in {target} were replaced, {listed(others)} too. split='train' would keep those.")


def write_splits(
    folder: Location, contract: Contract, splits: Mapping[str, pa.Table], compression: Compression = "none"
) -> Manifest:
    """Write feature tables, by split, in this process."""
    manifest = Manifest.plan(contract, compression)
    with writing_records(folder, manifest):
        for split, rows in splits.items():
            shards = plan_shards(manifest, split, rows.num_rows, rows.nbytes, RecordOptions().shard_megabytes)
            manifest.splits[split] = [
                write_shard(folder / name, encode_examples(rows[span.start : span.stop], manifest), compression)
                for name, span in shards.items()
            ]
    return manifest


def _match_stored_splits(
    data: object,
    declared: Mapping[str, FeatureSettings],
    rows: pa.Table,
    found: list[Feature],
    stored: Manifest,
    compression: Compression,
) -> tuple[pa.Table, list[Feature]]:
    """Cast a new split to the stored features' types, since one manifest describes all. Also return its features.

    `rows` and `found` are what `data` gives when it is read by itself.
    """
    features = {feature.name: feature for feature in stored.contract.features}
    if compression != stored.compression:
        raise SpecError(
            "The folder's other splits have another compression.", fix=f"give compression={stored.compression!r}"
        )
    if differing := sorted(features.keys() ^ set(rows.column_names)):
        raise DataError(
            "The data has other columns than the folder's other splits.",
            found=f"{listed(differing)} in only one of the two",
            fix="give every split the same columns, or write to another folder",
        )
    blank = {name for name in features if rows[name].null_count == rows.num_rows}
    filled = [each for each in found if each.name not in blank]
    if widened := {each.name: wider for each in filled if (wider := _as_stored_dtype(each, features[each.name]))}:
        rows, found = to_table(data, {**declared, **widened})
    for feature in found:
        if feature.name not in blank:
            _check_same_type(feature, features[feature.name])
    columns = {
        name: pa.nulls(rows.num_rows, arrow_type(feature)) if name in blank else rows[name]
        for name, feature in features.items()
    }
    new = {feature.name: feature for feature in found}
    return pa.table(columns), [_with_flags_of(feature, new[name]) for name, feature in features.items()]


def _with_flags_of(stored: Feature, found: Feature) -> Feature:
    flags = ("has_missing", "has_long_integers")
    return stored.model_copy(update={flag: getattr(stored, flag) or getattr(found, flag) for flag in flags})


def _as_stored_dtype(found: Feature, stored: Feature) -> FeatureSettings | None:
    """Declare the stored dtype for numbers that it can hold exactly. Reading refuses any that are not whole."""
    are_numbers = all(each.is_integer or each.is_float for each in (found, stored)) and not found.encoded_image
    if are_numbers and found.dtype != stored.dtype and (stored.is_integer or np.can_cast(found.dtype, stored.dtype)):
        return FeatureSettings.model_validate({"dtype": stored.dtype, "shape": found.shape})
    return None


def _check_same_type(found: Feature, stored: Feature) -> None:
    shape_fits = len(found.shape) == len(stored.shape) and all(
        size in (None, other) for size, other in zip(stored.shape, found.shape, strict=True)
    )
    if not shape_fits or (found.dtype, found.encoded_image) != (stored.dtype, stored.encoded_image):
        raise DataError(
            f"Feature {found.name!r} differs from that of the folder's other splits.",
            expected=f"{stored.dtype} of shape {format_shape(stored.shape)}",
            found=f"{found.dtype} of shape {format_shape(found.shape)}",
            fix="convert the column, or write every split to a new folder with one dtype and shape in `features`;\n"
            "a shape has None where its length varies",
        )
