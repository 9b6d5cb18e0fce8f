"""From an iteration's jobs to its members: the store, the clock, folds, and the last fit on all rows."""

import gc
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.memory import return_freed_memory
from shapeline.components.lib.models.data.training_data import TrainingData
from shapeline.components.lib.models.learners.folds import Fold, Rows
from shapeline.components.lib.models.learners.members import Bag, Job, Member, MemberStore
from shapeline.components.lib.models.learners.outcome import StopCause

from .placement import Lanes
from .row_plan import RowPlan

_REFIT_COST = 1.3
"""In first fits."""
_SECONDS_BETWEEN_COLLECTIONS = 10


class Trainer:
    def __init__(self, data: TrainingData, store: MemberStore, deadline: float) -> None:
        self._data, self._store, self._deadline = data, store, deadline
        self._lanes = Lanes(data, store)
        self.plan = RowPlan()
        self.kept: Sequence[Member] = ()
        """The members that would be exported now. Time is kept back for them."""
        self.was_cut_short = False
        self._collected = time.monotonic()
        self._first_fits: dict[str, Member] = {}

    def _needs_refit(self, member: Member) -> bool:
        return self.plan.refits and len(member.fits) == 1

    def _refit_seconds(self, members: Sequence[Member]) -> float:
        seconds = [self._first_fits[each.job.key].outcome.seconds for each in members if self._needs_refit(each)]
        return _REFIT_COST * max([sum(seconds) / len(self._lanes), *seconds])

    def _export_seconds(self) -> float:
        fits = sum(len(member.fits) for member in self.kept) + 2 * self.plan.folds
        return 1.5 + 0.3 * fits + 0.02 * len(self._data.contract.inputs)

    def time_to_train(self) -> float:
        """Give the seconds left, less what refitting and exporting the members will take."""
        return self._deadline - time.monotonic() - self._export_seconds() - self._refit_seconds(self.kept)

    def stored(self, job: Job) -> Member | None:
        member = self._store.find(job)
        return member if member and member.outcome.stop_cause is not StopCause.TIME_LIMIT else None

    def _members(self, jobs: Sequence[Job], seconds: float, activity: str) -> list[Member]:
        known = {job.key: member for job in jobs if (member := self.stored(job))}
        new = [job for job in jobs if job.key not in known]
        known |= {each.job.key: each for each in self._lanes.train(new, time.monotonic() + seconds, activity)}
        for each in known.values():
            if each.outcome.sampled_rows and each.job.rows is None:
                progress.say(f"{each.job.name} learns from a sample of {each.outcome.sampled_rows:,} rows.")
        self.was_cut_short |= any(each.outcome.stop_cause is StopCause.TIME_LIMIT for each in known.values())
        return [known[job.key] for job in jobs]

    def first_fits(self, jobs: Sequence[Job], activity: str) -> list[Member]:
        """Fit each job on the train split, and leave time for the fits that follow."""
        self.release()
        # Not every candidate goes on to its other folds, or to a refit.
        fits = (1 + self.plan.folds + self.plan.refits) / 2
        members = self._members(jobs, self.time_to_train() / fits, activity)
        self._first_fits |= {member.job.key: member for member in members}
        return members

    def adopt(self, member: Member) -> None:
        self._first_fits[member.job.key] = member

    def _other_folds(self, member: Member) -> list[Job]:
        folds = [Fold(number, self.plan.folds) for number in range(1, self.plan.folds)]
        return [replace(member.job, rows=fold, first_fit=member.outcome) for fold in folds]

    def within_time(self, members: Sequence[Member]) -> list[Member]:
        """Keep, from the first, the members whose other folds there is time for."""
        kept, left = [], self.time_to_train() * len(self._lanes)
        for member in members:
            to_fit = sum(not self.stored(job) for job in self._other_folds(member)) if left < math.inf else 0
            if not to_fit or to_fit * member.outcome.seconds <= left:
                kept.append(member)
                left -= to_fit * member.outcome.seconds
        self.was_cut_short |= len(kept) < len(members)
        return kept

    def with_folds(self, members: Sequence[Member], activity: str) -> list[Member]:
        """Fit the members on their other folds too. One whose fold fails comes back as that failure."""
        if self.plan.folds == 1:
            return list(members)
        slowest_first = sorted(members, key=lambda each: -each.outcome.seconds)
        jobs = [job for member in slowest_first for job in self._other_folds(member)]
        fits = {each.job.key: each for each in self._members(jobs, self.time_to_train(), activity)}
        return [self._bag(member, [fits[job.key] for job in self._other_folds(member)]) for member in members]

    def _bag(self, first: Member, others: list[Member]) -> Member:
        if failed := [each for each in others if each.outcome.failure]:
            return replace(first, outcome=failed[0].outcome)
        logits = np.empty((self._data.scale.rows, self._data.head.width), np.float32)
        for number, fit in enumerate(others, 1):
            logits[Fold(number, self.plan.folds).train_rows(self._data)] = fit.held_out_logits()
        exported = [first, *others] if first.job.learner.averages_folds else [first]
        bag = Bag.of(first, others, exported, np.concatenate([logits, first.held_out_logits()]))
        choices = sorted((each.outcome.chosen for each in (first, *others)), key=lambda each: list(each.values()))
        bag.outcome.chosen = choices[len(choices) // 2]
        return bag

    def refitted(self, members: Sequence[Member]) -> list[Member]:
        """Fit on all rows each member that is not a mean of folds. Its held-out logits stay those that it won with."""
        waiting = [each for each in members if self._needs_refit(each)]
        refits = {
            member.job.key: Bag.of(member, [refit], [refit], member.held_out_logits())
            for member, refit in self._refits(waiting, "all")
        }
        return [refits.get(member.job.key, member) for member in members]

    def refitted_on(self, data: TrainingData, members: Sequence[Member]) -> list[Member] | None:
        """Fit the members on the train split of other data, keeping their learning curves. None if any fit fails."""
        self.release()
        trainer = Trainer(data, self._store, self._deadline)
        trainer.kept = self.kept
        refits = [
            replace(refit, outcome=refit.outcome.model_copy(update={"history": member.outcome.history}))
            for member, refit in trainer._refits(members, None)
        ]
        return refits if len(refits) == len(members) else None

    def _refits(self, members: Sequence[Member], rows: Rows) -> list[tuple[Member, Member]]:
        """Pair each member with its last fit, unless that fails."""
        self.release()
        data = self._data.fingerprint
        jobs = [
            replace(each.job, learner=each.job.learner.settled(each.outcome), data=data, folds=1, rows=rows)
            for each in members
        ]
        seconds = self._deadline - time.monotonic() - 0.5 * self._export_seconds()
        pairs = []
        for member, refit in zip(members, self._members(jobs, seconds, "fitting on all rows"), strict=True):
            if refit.outcome.failure or refit.outcome.stop_cause in (StopCause.TIME_LIMIT, StopCause.DIVERGED):
                why = " ".join(refit.outcome.failure.split()) or refit.outcome.history.stop_reason
                progress.warn(f"{member.job.name} keeps its fit on the train split, as that on all rows ended: {why}")
            else:
                pairs.append((member, refit))
        self.release()
        return pairs

    def release(self) -> None:
        self._lanes.forget_estimators()
        # A traced network is a reference cycle, and holds its weights until it is collected.
        if time.monotonic() - self._collected > _SECONDS_BETWEEN_COLLECTIONS:
            gc.collect()
            return_freed_memory()
            self._collected = time.monotonic()
