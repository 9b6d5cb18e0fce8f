"""Whatever a run has produced so far, read and redacted for the report. A run can stop after any step."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar

from shapeline.components.lib.artifacts.findings import NEW_SPLIT, FindingsIndex
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import Diagnostics, Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.checks.privacy import is_private, public_profile
from shapeline.components.lib.core.contract import SPLITS, Contract, Feature
from shapeline.components.lib.core.faults import Fault
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

S = TypeVar("S", bound=Stored)

SHOWN_SPLITS = (*SPLITS, NEW_SPLIT)

_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_HIDDEN = "a value"


def read_if_complete(kind: type[S], folder: Location | None) -> S | None:
    return kind.read(folder) if folder is not None and kind.is_in(folder) else None


@dataclass(frozen=True)
class RunOutputs:
    table: TableIndex | None
    profile: Profile | None
    contract: Contract | None
    findings: FindingsIndex | None
    manifest: Manifest | None
    card: ModelCard | None
    board: Leaderboard | None
    metrics: Metrics | None
    diagnostics: Diagnostics | None
    scoring: Scoring | None = None

    @property
    def features(self) -> tuple[Feature, ...]:
        if self.contract:
            return self.contract.features
        return tuple(self.table.features) if self.table else ()

    @property
    def rows_read(self) -> dict[str, int]:
        """By split, in the usual order, without the empty ones."""
        source = self.findings or self.table
        return {split: source.rows_read[split] for split in SHOWN_SPLITS if source and source.rows_read.get(split)}


def without_private_values(run: RunOutputs) -> RunOutputs:
    """Redact what may identify a person, since a report is shared, and is pushed with the model."""
    # Before there is a schema, nothing says which columns are ids or free text.
    unknown = tuple(each.model_copy(update={"kind": "ignore"}) if each.is_textual else each for each in run.features)
    contract = run.contract or Contract(features=unknown)
    names = {feature.name for feature in contract.features}
    private = {feature.name for feature in contract.features if is_private(feature, contract)}
    table = run.table and run.table.model_copy(
        update={
            "faults": [_without_cells(fault) for fault in run.table.faults],
            "notes": [_without_quotes(note, names) if _names_any(note, private) else note for note in run.table.notes],
        }
    )
    return replace(
        run,
        table=table,
        profile=run.profile and public_profile(run.profile, contract),
        findings=run.findings and _public_findings(run.findings, names - private, names),
    )


def _public_findings(findings: FindingsIndex, public: set[str], names: set[str]) -> FindingsIndex:
    """A bad cell may hold anything, such as its neighbour's value. It is quoted only where it has stopped the run."""
    quotable = public if findings.verdict == "failed" else set()
    faults = [fault if fault.column in quotable else _without_cells(fault) for fault in findings.faults]
    anomalies = [
        anomaly.model_copy(update={"found": ""})
        if anomaly.feature in names - public and anomaly.reason in (None, "schema")
        else anomaly
        for anomaly in findings.anomalies
    ]
    warnings = [
        _without_quotes(text, names) if _names_any(text, names - public) else text for text in findings.warnings
    ]
    return findings.model_copy(update={"faults": faults, "anomalies": anomalies, "warnings": warnings})


def _without_cells(fault: Fault) -> Fault:
    examples = [example.model_copy(update={"found": _HIDDEN}) for example in fault.examples]
    return fault.model_copy(update={"examples": examples})


def _names_any(text: str, columns: set[str]) -> bool:
    return any(quoted[1:-1] in columns for quoted in _QUOTED.findall(text))


def _without_quotes(text: str, columns: set[str]) -> str:
    return _QUOTED.sub(lambda quoted: quoted[0] if quoted[0][1:-1] in columns else _HIDDEN, text)
