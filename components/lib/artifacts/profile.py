"""The statistics in plain form, for readers that have no use for TFDV's protos."""

import functools
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored


@dataclass(slots=True)
class Bucket:
    low: float
    high: float
    count: float


class TopValue(BaseModel):
    value: str
    count: int


class FeatureProfile(BaseModel):
    """One feature in one split, before any row was rejected. The statistics of a tensor pool all of its elements."""

    count: int
    """The rows that have it."""
    missing: int
    min_values: int = 0
    max_values: int = 0
    """The fewest and the most elements in one row."""
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    median: float | None = None
    max: float | None = None
    """None where the feature is not numeric or the value is not finite. A datetime64 counts its units since 1970."""
    histogram: list[Bucket] = []
    """Buckets of equal width over this split's finite values."""
    unique: int | None = None
    top_values: list[TopValue] = []
    """The commonest values of a string feature, commonest first."""


class SplitProfile(BaseModel):
    rows: int
    features: dict[str, FeatureProfile] = {}


class Profile(Stored):
    """The description of a Statistics artifact, which also holds TFDV's `<split>.pb` for each split."""

    file_name = "profile.json"
    indent = None

    format_version: int = 2
    """Version 1 also repeated the quantiles of `<split>.pb`."""
    tfdv_ran: bool
    """False where TFDV is not installed. The splits then have their rows and no features."""
    splits: dict[str, SplitProfile]
    """The splits that have rows."""

    @classmethod
    @functools.lru_cache(maxsize=1)
    def _parse(cls, file: Location, text: bytes) -> Self:
        """Several steps read it, and a wide table's takes a second. They share the result, so none may change it."""
        return super()._parse(file, text)
