"""Whether a candidate becomes the next version. That is decided under the lock, so it still holds at the commit."""

from shapeline.components.lib.artifacts.versions import (
    PushResult,
    damaged_file,
    describe_damage,
    newest_standing,
    newest_version,
)
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.storage import Location

from .candidate import Candidate
from .commit import add_version, open_for_push
from .lock import PushLock
from .prune import prune
from .same_model import is_same_model
from .withdrawn import explain_withdrawal, withdrawn_version_of


def publish(candidate: Candidate, folder: Location, champion: str, keep: int | None) -> PushResult:
    """`champion` is the spec's `evaluate.champion`, or empty."""
    with open_for_push(folder) as lock:
        result = _push_if_new(candidate, lock, champion)
        if keep and not damaged_file(Location(result.location)):
            prune(lock, keep)
    return result


def _push_if_new(candidate: Candidate, lock: PushLock, champion: str) -> PushResult:
    if newest := newest_version(lock.folder):
        unchanged = PushResult(location=newest.uri, version=int(newest.name), is_new=False)
        if file := damaged_file(newest):
            progress.warn(f"The version {newest} is damaged: {describe_damage(newest, file)}.")
        elif is_same_model(candidate.model, newest):
            progress.say(f"Nothing to push: {newest} is this model.")
            return unchanged
        if withdrawn := withdrawn_version_of(candidate, lock.folder):
            progress.say(explain_withdrawal(withdrawn, newest))
            return unchanged.model_copy(update={"withdrawn_as": int(withdrawn.name)})
    _refuse_if_champion_was_replaced(candidate.lineage.champion, champion, lock.folder)
    version = add_version(lock, candidate.write)
    progress.say(f"Pushed {version}.")
    return PushResult(location=version.uri, version=int(version.name), is_new=True)


def _refuse_if_champion_was_replaced(judged_against: str | None, champion: str, folder: Location) -> None:
    judge = Location(judged_against) if judged_against else None
    # A user's own pipeline may give its champion to evaluate alone.
    champions = Location(champion) if champion else judge and judge.parent
    if not champions or champions.resolved() != folder.resolved():
        return
    in_service = newest_standing(folder)
    # By number, since a reused evaluation names the folder where it was then.
    if in_service and (not judge or judge.name != in_service.name):
        was = f"against version {judge.name}" if judge else "before there was a version to compare it with"
        raise ModelError(
            f"The model was not pushed, as it has not been compared with the version in service in {folder}.",
            found=f"it was evaluated {was}, and version {in_service.name} is in service now",
            fix=f"run it again, to evaluate the model against version {in_service.name}",
        )
