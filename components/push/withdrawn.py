"""Recognising a model that was taken out of service, so that the next scheduled run does not bring it back."""

import math

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.profile import ProfileFigures
from shapeline.components.lib.artifacts.versions import (
    damaged_file,
    history_folder,
    read_record,
    withdrawn_numbers,
)
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.storage import Location

from .candidate import Candidate
from .same_model import is_same_model


def withdrawn_version_of(candidate: Candidate, folder: Location) -> Location | None:
    """Find a withdrawn version that is this model, or that was trained on the same rows in the same way."""
    versions = (folder / str(number) for number in sorted(withdrawn_numbers(folder), reverse=True))
    return next((version for version in versions if _is_made_like(candidate, version)), None)


def explain_withdrawal(withdrawn: Location, in_service: Location) -> str:
    if withdrawn.files():
        how, undo = "withdrawn by a rollback", f"use `shapeline rollback` to restore version {withdrawn.name}"
    else:
        how, undo = "withdrawn and deleted", f"delete {history_folder(withdrawn)} and run again"
    return (
        f"Nothing to push: this model repeats version {withdrawn.name}, which was {how}. {in_service} stays in "
        f"service. A run on new data or with other training settings is judged as usual. To serve this model, {undo}."
    )


def _is_made_like(candidate: Candidate, version: Location) -> bool:
    record = read_record(version)
    recipes = (candidate.lineage.recipe_hash, record.lineage.recipe_hash if record and record.lineage else None)
    if recipes[0] and recipes[0] == recipes[1]:
        return True
    if not ModelCard.is_in(version) or damaged_file(version):
        return False
    return is_same_model(candidate.model, version) or (None in recipes and _has_same_data(candidate, version))


def _has_same_data(candidate: Candidate, version: Location) -> bool:
    """Compare the columns and their statistics, for a version that has no hash of its rows."""
    contracts = [ModelCard.read(folder).contract for folder in (candidate.model, version)]
    columns = [([(each.name, each.kind) for each in contract.inputs], contract.labels) for contract in contracts]
    if columns[0] != columns[1]:
        return False
    new, old = (_totals(folder, contracts[0]) for folder in (candidate.statistics, version / "statistics"))
    # The tolerance is for sums that were taken over other splits.
    return bool(new) and new.keys() == old.keys() and all(math.isclose(new[key], old[key], rel_tol=1e-7) for key in new)


def _totals(statistics: Location, contract: Contract) -> dict[tuple[str, str], float]:
    """Count and sum each numeric input over all splits."""
    totals: dict[tuple[str, str], float] = {}
    names = [feature.name for feature in contract.inputs if feature.kind == "number" and not feature.is_ragged]
    for split in ProfileFigures.read(statistics).splits.values():
        for name in names:
            if (profile := split.features.get(name)) and profile.mean is not None:
                totals[name, "count"] = totals.get((name, "count"), 0) + profile.count
                totals[name, "sum"] = totals.get((name, "sum"), 0) + profile.count * profile.mean
    return totals
