"""Running one job of any family, and the cache of trained members."""

import errno
import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError, ShapelineError
from shapeline.components.lib.core.hashing import Checksums, find_damage
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted

from .estimator import Budget, Estimator, Outcome, TrainingFailed
from .learner import Job, Learner, Member
from .training_data import TrainingData

Model = TypeVar("Model")
Estimators = dict[tuple[Learner, int, str | None], Estimator]
"""The idle ones, by learner, seed and device. Compiling a network takes as long as a small fit, so folds reuse it."""

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)
_PROCESS_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN)
_OUT_OF_MEMORY = ("MemoryError", "ResourceExhaustedError", "bad_alloc", os.strerror(errno.ENOMEM))


class MemberStore:
    """Trained members, in folders named by their jobs' keys. Only the first root is written to."""

    def __init__(self, *roots: Location) -> None:
        self.roots = roots
        self._used: set[str] = set()

    def find(self, job: Job) -> Member | None:
        self._used.add(job.key)
        stored = (root / job.key for root in self.roots if Outcome.is_in(root / job.key))
        folder = next((each for each in stored if not find_damage(each)), None)
        return Member(job, Outcome.read(folder), folder) if folder else None

    def put(
        self, job: Job, outcome: Outcome, state: Sequence[np.ndarray] = (), logits: np.ndarray | None = None
    ) -> Member:
        member = Member(job, outcome, self.roots[0] / job.key)
        member.folder.remove()
        if logits is not None:
            member.save(state, logits)
        outcome.write(member.folder)
        Checksums.of(member.folder).write(member.folder)
        return member

    def _own_folders(self) -> list[Location]:
        root = self.roots[0]
        return [file.parent for file in root.files() if file.name == Outcome.file_name and file.parent.parent == root]

    def say_if_resuming(self) -> None:
        if fits := len(self._own_folders()):
            progress.say(f"Resuming the search from {counted(fits, 'earlier fit')}. Any with other settings is redone.")

    def discard_unused(self) -> None:
        """Delete the first root's members that were never looked up: those of other settings or other code."""
        for folder in self._own_folders():
            if folder.name not in self._used:
                folder.remove()


def check_all(check: Callable[[Model], None], models: Iterable[Model]) -> None:
    """Check every model, and report all of their errors at once."""
    problems = []
    for model in models:
        try:
            check(model)
        except ModelError as error:
            problems.append(str(error))
    if problems:
        raise ModelError("\n\n".join(problems))


def raise_if_machine_fault(error: Exception, model: str) -> None:
    """Stop on a full disk or a lack of memory, which must not be cached as the model's own failure.

    Libraries wrap such faults in their own errors and keep only the text, so the text is searched.
    """
    causes, cause = [], error.__cause__ or error.__context__
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    for text in ("".join(traceback.format_exception_only(each)).strip() for each in causes):
        if any(os.strerror(number) in text for number in (*_DISK_ERRORS, *_PROCESS_ERRORS)):
            fix = "check the disks, TMPDIR and the limits on processes and open files, and run it again"
            raise ShapelineError(f"The machine failed while {model} was trained.", found=text, fix=fix) from error
        if any(sign in text for sign in _OUT_OF_MEMORY):
            fix = "give the step more memory (gpu.memory on a GPU), or make the model or train.image_size smaller"
            raise ShapelineError(f"Memory ran out while {model} was trained.", found=text[:300], fix=fix) from error


def train_job(
    data: TrainingData,
    job: Job,
    store: MemberStore,
    budget: Budget,
    device: str | None = None,
    estimators: Estimators | None = None,
) -> Member:
    """Train a job and put it in the store. If it cannot be trained, its outcome holds the failure."""
    splits = data.select(job.rows, job.learner.splits(data))
    estimators = {} if estimators is None else estimators
    key = job.learner, job.seed, device
    estimator = estimators.pop(key, None) or job.learner.estimator(data, job.seed, device)
    try:
        outcome = estimator.fit(splits, replace(budget.remaining(), first_fit=job.first_fit))
        logits = estimator.logits(splits.held_out)
    except TrainingFailed as error:
        raise_if_machine_fault(error, job.name)
        return store.put(job, Outcome(failure=str(error), seconds=budget.elapsed))
    outcome.seconds = budget.elapsed
    member = store.put(job, outcome, estimator.state(), logits)
    estimators[key] = estimator
    return member
