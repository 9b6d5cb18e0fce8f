"""Whether a candidate becomes the next version. That is decided under the lock, so it still holds at the commit."""

import math

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.versions import (
    PushResult,
    damaged_file,
    describe_damage,
    history_folder,
    newest_usable_version,
    newest_version,
    read_record,
    withdrawn_numbers,
)
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.storage import Location

from .candidate import Candidate
from .commit import LockedFolder, add_version, open_for_push, prune
from .same_model import is_same_model


def publish(candidate: Candidate, folder: Location, champion: str, keep: int | None) -> PushResult:
    """`champion` is the spec's `evaluate.champion`, or empty."""
    with open_for_push(folder) as target:
        result = _push_if_new(candidate, target, champion)
        if keep and not damaged_file(Location(result.location)):
            prune(target, keep)
    return result


def _push_if_new(candidate: Candidate, target: LockedFolder, champion: str) -> PushResult:
    if newest := newest_version(target.folder):
        unchanged = PushResult(location=newest.uri, version=int(newest.name), is_new=False)
        if file := damaged_file(newest):
            progress.warn(f"The version {newest} is damaged: {describe_damage(newest, file)}.")
        elif is_same_model(candidate.model, newest):
            progress.detail(f"Nothing to push: {newest} is this model.")
            return unchanged
        if withdrawn := _withdrawn_version_of(candidate, target.folder):
            progress.say(_explain_withdrawal(withdrawn, newest))
            return unchanged.model_copy(update={"withdrawn_as": int(withdrawn.name)})
    _refuse_if_champion_was_replaced(candidate.lineage.champion, champion, target.folder)
    version = add_version(target, candidate.write)
    progress.detail(f"Pushed {version}.")
    return PushResult(location=version.uri, version=int(version.name), is_new=True)


def _refuse_if_champion_was_replaced(compared_with: str | None, champion: str, folder: Location) -> None:
    compared = Location(compared_with) if compared_with else None
    # A user's own pipeline may give its champion to evaluate alone.
    champion_folder = Location(champion) if champion else compared and compared.parent
    if not champion_folder or champion_folder.resolved() != folder.resolved():
        return
    in_service = newest_usable_version(folder)
    # By number, since a reused evaluation names the folder where it was then.
    if in_service and (not compared or compared.name != in_service.name):
        was = f"against version {compared.name}" if compared else "before there was a version to compare it with"
        raise ModelError(
            f"The model was not pushed, as it has not been compared with the version in service in {folder}.",
            found=f"it was evaluated {was}, and version {in_service.name} is in service now",
            fix=f"run it again, to evaluate the model against version {in_service.name}",
        )


def _withdrawn_version_of(candidate: Candidate, folder: Location) -> Location | None:
    """Find a withdrawn version that is this model, or was trained on the same rows in the same way.

    Otherwise the next scheduled run would undo a rollback.
    """
    versions = (folder / str(number) for number in sorted(withdrawn_numbers(folder), reverse=True))
    return next((version for version in versions if _repeats(candidate, version)), None)


def _explain_withdrawal(withdrawn: Location, in_service: Location) -> str:
    if withdrawn.files():
        how, undo = "withdrawn by a rollback", f"use `shapeline rollback` to restore version {withdrawn.name}"
    else:
        how, undo = "withdrawn and deleted", f"delete {history_folder(withdrawn)} and run again"
    return (
        f"Nothing to push: this model repeats version {withdrawn.name}, which was {how}. {in_service} stays in "
        f"service. A run on new data or with other training settings is evaluated as usual. "
        f"To serve this model, {undo}."
    )


def _repeats(candidate: Candidate, version: Location) -> bool:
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
    for split in Profile.read(statistics).splits.values():
        for name in names:
            if (profile := split.features.get(name)) and profile.mean is not None:
                totals[name, "count"] = totals.get((name, "count"), 0) + profile.count
                totals[name, "sum"] = totals.get((name, "sum"), 0) + profile.count * profile.mean
    return totals
