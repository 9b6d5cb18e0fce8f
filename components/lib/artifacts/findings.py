"""The Findings artifact: what validation found, and which rows it let through."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shapeline.components.lib.core.errors import explain
from shapeline.components.lib.core.faults import Fault
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

from .table import Part, TableIndex

REJECTED_FILE = "rejected.csv"
NEW_SPLIT = "new"
"""What stands for the split in the findings of data that was given to a trained model."""

Reason = Literal[
    "missing", "type", "blank", "stuck", "sentinel", "unit", "recoded", "swapped", "length", "rearranged", "rate",
    "divergence", "schema", "moved", "rare",
]  # fmt: skip


class Trend(BaseModel):
    """One metric of a feature over the periods of its history, and then in the rows that were checked."""

    title: str
    periods: list[str]
    history: list[float | None]
    low: float
    high: float
    """The extremes among the history's windows of the same size."""
    new: float
    is_share: bool


class Anomaly(BaseModel):
    """Something wrong with a feature as a whole. An `error` stops the run unless its `on_anomaly` is `warn`."""

    feature: str | None
    splits: list[str] = []
    """Where it was seen; none if it is of the data as a whole."""
    severity: Literal["error", "warning"]
    summary: str
    """A whole sentence that names the feature."""
    expected: str = ""
    found: str = ""
    fix: str = ""
    reason: Reason | None = None
    trend: Trend | None = None

    @property
    def is_drift(self) -> bool:
        """Whether the distribution has only changed, as real data does."""
        return self.reason == "moved"

    def describe(self) -> str:
        return explain(self.summary, expected=self.expected, found=self.found, fix=self.fix)


class Shift(BaseModel):
    """The Jensen-Shannon divergence, from 0 to 1, of a feature in `split` from train (skew) or a baseline (drift)."""

    feature: str
    split: str
    divergence: float
    threshold: float | None
    """The spec's `max_skew` or `max_drift`, if it gives one."""

    @property
    def exceeded(self) -> bool:
        return self.threshold is not None and self.divergence > self.threshold


class FindingsIndex(Stored):
    """Everything that validation found. It is written even when the gate then stops the run."""

    file_name = "findings.json"
    format_version: int = 2

    verdict: Literal["passed", "warned", "failed"]
    summary: str
    """The verdict and its reason, in a sentence."""
    tfdv_ran: bool
    """False where TFDV is not installed: a curated schema's constraints on whole columns were then not checked."""
    rows_read: dict[str, int]
    rows_rejected: dict[str, int]
    """Per split, those that ingest could not read included. They are in rejected.csv."""
    faults: list[Fault] = []
    """Why rows were rejected, here or by ingest."""
    anomalies: list[Anomaly] = []
    """Errors first: what is broken, and then what has drifted."""
    skew: list[Shift] = []
    drift: list[Shift] = []
    """Every measurement, largest first. `drift` is empty without a baseline."""
    warnings: list[str] = []
    """Of ids, constant columns, label leaks, and checks that could not be made."""
    date_ranges: dict[str, dict[str, tuple[str, str]]] = {}
    """By date column and by split: the first and the last day."""

    @property
    def is_of_new_data(self) -> bool:
        return NEW_SPLIT in self.rows_read

    def rows_accepted(self, split: str) -> int:
        return self.rows_read.get(split, 0) - self.rows_rejected.get(split, 0)


def mask_file(findings: Location, part: Part) -> Location:
    """Locate a part's bitmap of rejected rows. A part with none has no such file."""
    return findings / f"masks/{part.path}.bits"


def write_mask(findings: Location, part: Part, rejected: Collection[int]) -> None:
    mask_file(findings, part).write_bytes(np.packbits(np.isin(np.arange(part.rows), list(rejected))).tobytes())


def accepted_rows(findings: Location, table: Location, index: TableIndex, part: Part) -> pa.Table:
    """Read the rows of a part that passed, as a feature table."""
    rows = index.read_part(table, part, [feature.name for feature in index.features])
    file = mask_file(findings, part)
    if not file.is_file():
        return rows
    rejected = np.unpackbits(np.frombuffer(file.read_bytes(), np.uint8), count=part.rows)
    return rows.filter(pa.array(rejected == 0))
