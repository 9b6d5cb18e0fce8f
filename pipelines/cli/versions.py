"""`shapeline versions`: the pushed versions, as a table or as JSON."""

import json

from shapeline.components.lib.artifacts.lineage import DataLineage, GitCommit
from shapeline.components.lib.artifacts.metrics import Scores
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import aligned
from shapeline.components.lib.step_api.kfp_executor import without_non_finite
from shapeline.components.push.commands import VersionSummary, list_versions

_HEADINGS = ("version", "state", "pushed (UTC)", "rows", "dates", "data hash", "commit", "metrics", "")
_METRICS_SHOWN = ("accuracy", "auc", "log_loss", "poisson_deviance", "tweedie_deviance", "pinball_loss", "rmse", "r2")
_HASH_DIGITS = 8
_UNKNOWN = "-"


def show_versions(models: str, as_json: bool) -> None:
    versions = list_versions(Location(models))
    if as_json:
        print(json.dumps(without_non_finite([version.model_dump() for version in versions]), indent=1))
    else:
        print(*aligned([_HEADINGS, *map(_row, versions)]), sep="\n")


def _row(version: VersionSummary) -> list[str]:
    notes = ["metrics from before its refit"] if version.lineage and version.lineage.refit else []
    notes += [f"restores {version.restores}"] if version.restores else []
    notes += [f"withdraws {version.withdraws}"] if version.withdraws else []
    return [
        str(version.version),
        version.state,
        version.pushed[:16].replace("T", " ") if version.pushed else _UNKNOWN,
        *_data_cells(version.data),
        _commit(version.lineage.git if version.lineage else None),
        _metrics(version.metrics or {}),
        ", ".join(notes),
    ]


def _data_cells(data: DataLineage | None) -> tuple[str, str, str]:
    if not data:
        return _UNKNOWN, _UNKNOWN, _UNKNOWN
    dates = next((f"{each.first[:10]} to {each.last[:10]}" for each in data.dates.values()), _UNKNOWN)
    train = data.sources.get("train")
    return f"{sum(data.rows.values()):,}", dates, train.sha256[:_HASH_DIGITS] if train else _UNKNOWN


def _commit(git: GitCommit | None) -> str:
    return git.commit[:_HASH_DIGITS] + ("-dirty" if git.dirty else "") if git else _UNKNOWN


def _metrics(scores: Scores) -> str:
    shown = [f"{name} {scores[name]:.4g}" for name in _METRICS_SHOWN if scores.get(name) is not None]
    return ", ".join(shown) or _UNKNOWN
