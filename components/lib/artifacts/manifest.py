"""manifest.json: all that a reader needs to know of a folder of TFRecords. docs/records.md gives the format."""

import hashlib
import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from shapeline.components.lib.core.contract import Contract, EvalSplit, Feature
from shapeline.components.lib.core.versioned_json import Stored

Compression = Literal["none", "gzip"]
ListKind = Literal["bytes_list", "float_list", "int64_list"]

UNFINISHED_MARKER = "_UNFINISHED"
"""Marks a folder whose manifest is not written yet, so that its shards are not mistaken for another tool's records."""


class Encoding(BaseModel):
    """Where a feature is in a tf.Example. Its values lie flat, in row-major order, under its own name."""

    kind: ListKind
    exact_key: str | None = None
    """For float64: the key of its little-endian bytes, since a float_list holds only 32 bits."""
    length_keys: dict[int, str] = {}
    """By dimension: the key of the lengths of all of the row's lists at that depth."""


class Shard(BaseModel):
    path: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    rows: Annotated[int, Field(ge=0)]
    bytes: int
    xxh128: str
    """The file's XXH3-128 checksum. SHA-256 would take longer than encoding and writing the records."""


class Manifest(Stored):
    file_name = "manifest.json"
    format_version: int = 3

    contract: Contract
    encodings: dict[str, Encoding]
    compression: Compression = "none"
    splits: dict[str, list[Shard]] = {}
    eval_split: EvalSplit = None

    @classmethod
    def plan(cls, contract: Contract, compression: Compression = "none") -> Self:
        """Start the manifest of records that are yet to be written: it has the encodings, and no shards."""
        return cls(contract=contract, encodings=plan_encodings(contract.features), compression=compression)

    @property
    def shards(self) -> list[Shard]:
        return [shard for shards in self.splits.values() for shard in shards]

    def rows(self, split: str) -> int:
        return sum(shard.rows for shard in self.splits.get(split, ()))

    @property
    def fingerprint(self) -> str:
        """A hash of the contract and of every shard's content."""
        return hashlib.sha256(self.model_dump_json(include={"contract", "splits"}).encode()).hexdigest()


def stored_shape(feature: Feature) -> tuple[int | None, ...]:
    """Return the shape of what a record holds, which for an image file is one string."""
    return () if feature.encoded_image else feature.shape


def fixed_size(feature: Feature) -> int:
    """Multiply the dimensions that do not vary."""
    return math.prod(size for size in stored_shape(feature) if size is not None)


def unused_key(key: str, taken: set[str]) -> str:
    """Append underscores to `key` until it is not in `taken`, add it to `taken`, and return it."""
    while key in taken:
        key += "_"
    taken.add(key)
    return key


def plan_encodings(features: Sequence[Feature]) -> dict[str, Encoding]:
    """Choose each feature's keys in a tf.Example, such that none collides with a feature's name."""
    taken = {feature.name for feature in features}
    encodings = {}
    for feature in features:
        numbers: ListKind = "float_list" if feature.is_float else "int64_list"
        is_bytes = feature.is_textual or feature.encoded_image
        encoding = encodings[feature.name] = Encoding(kind="bytes_list" if is_bytes else numbers)
        if feature.dtype == "float64" and not feature.encoded_image:
            encoding.exact_key = unused_key(f"{feature.name}:float64", taken)
        shape = stored_shape(feature)
        # TensorFlow parses an empty list and an absent key alike, so dimension 0's length also says "present".
        may_be_empty = None in shape or 0 in shape
        for dimension, size in enumerate(shape):
            if size is None or (dimension == 0 and may_be_empty):
                encoding.length_keys[dimension] = unused_key(f"{feature.name}:lengths{dimension}", taken)
    return encodings
