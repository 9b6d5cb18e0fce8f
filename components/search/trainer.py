"""From an iteration's jobs to its members: the cache, the time limit, cross-validation, and the refit on all rows."""

import gc
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.process import release_unused_memory
from shapeline.components.lib.training.estimator import StopCause
from shapeline.components.lib.training.folds import Rows
from shapeline.components.lib.training.jobs import Estimators, MemberStore
from shapeline.components.lib.training.learner import Job, Member
from shapeline.components.lib.training.training_data import TrainingData

from .cross_validation import FoldPlan
from .placement import concurrent_fits, train_in_parallel

_REFIT_COST = 1.3
"""Relative to a fit on the train split."""
_SECONDS_BETWEEN_COLLECTIONS = 10


class Trainer:
    def __init__(self, data: TrainingData, store: MemberStore, deadline: float) -> None:
        self._data, self._store, self._deadline = data, store, deadline
        self._concurrent_fits = concurrent_fits(data.device_report.devices)
        self._collected_at = time.monotonic()
        self._estimators: Estimators = {}
        self.plan = FoldPlan()
        self.kept: Sequence[Member] = ()
        """The members that would be exported now. Time is reserved for their refit and export."""
        self.ran_out_of_time = False

    def _needs_refit(self, member: Member) -> bool:
        return self.plan.refits and not member.fold_fits

    def _refit_seconds(self) -> float:
        fits = self.plan.train_folds + 1
        seconds = [each.outcome.seconds / fits for each in self.kept if self._needs_refit(each)]
        return _REFIT_COST * max([sum(seconds) / self._concurrent_fits, *seconds])

    def _export_seconds(self) -> float:
        fits_per_newcomer = self.plan.train_folds + 1 if self.plan.eval_is_a_fold else 1
        fits = sum(len(member.fold_fits) or 1 for member in self.kept) + 2 * fits_per_newcomer
        return 1.5 + 0.3 * fits + 0.02 * len(self._data.contract.training_features)

    def time_to_train(self) -> float:
        """Give the seconds left, less what refitting and exporting the members will take."""
        return self._deadline - time.monotonic() - self._export_seconds() - self._refit_seconds()

    def cached(self, job: Job) -> Member | None:
        member = self._store.find(job)
        return member if member and member.outcome.stop_cause is not StopCause.TIME_LIMIT else None

    def _train(self, data: TrainingData, jobs: Sequence[Job], seconds: float, activity: str) -> list[Member]:
        found = {job.key: member for job in jobs if (member := self.cached(job))}
        new = [job for job in jobs if job.key not in found]
        trained = train_in_parallel(data, new, self._store, activity, seconds, self._estimators)
        found |= {each.job.key: each for each in trained}
        members = [found[job.key] for job in jobs]
        for each in members:
            if each.outcome.sampled_rows and each.job.rows is None:
                progress.say(f"{each.name} trains on a sample of {each.outcome.sampled_rows:,} rows.")
        self.ran_out_of_time |= any(each.outcome.stop_cause is StopCause.TIME_LIMIT for each in members)
        return members

    def _release_estimators(self) -> None:
        self._estimators.clear()
        # A traced network is a reference cycle, and holds its weights until it is collected.
        if time.monotonic() - self._collected_at > _SECONDS_BETWEEN_COLLECTIONS:
            gc.collect()
            release_unused_memory()
            self._collected_at = time.monotonic()

    def first_fits(self, jobs: Sequence[Job], activity: str) -> list[Member]:
        """Fit each job on the train split, and leave time for the fits that follow."""
        # About half of the candidates are refitted, and pruning spares about half of them their folds.
        later_fits = self.plan.refits / 2 + self.plan.train_folds * (0.5 if self.plan.eval_is_a_fold else 1.25)
        return self._train(self._data, jobs, self.time_to_train() / (1 + later_fits), activity)

    def _fold_jobs(self, member: Member) -> list[Job]:
        return [replace(member.job, rows=fold, first_fit=member.outcome) for fold in self.plan.folds]

    def within_time(self, members: Sequence[Member]) -> list[Member]:
        """Keep, from the first, the members whose folds there is time for."""
        kept, left = [], self.time_to_train() * self._concurrent_fits
        for member in members:
            to_fit = sum(not self.cached(job) for job in self._fold_jobs(member)) if left < math.inf else 0
            if not to_fit or to_fit * member.outcome.seconds <= left:
                kept.append(member)
                left -= to_fit * member.outcome.seconds
        self.ran_out_of_time |= len(kept) < len(members)
        return kept

    def cross_validate(self, members: Sequence[Member], activity: str) -> list[Member]:
        """Fit the members on each fold. One whose fold fails comes back with that failure."""
        slowest_first = sorted(members, key=lambda each: -each.outcome.seconds)
        jobs = [job for member in slowest_first for job in self._fold_jobs(member)]
        fits = {each.job.key: each for each in self._train(self._data, jobs, self.time_to_train(), activity)}
        self._release_estimators()
        if not self.plan.train_folds:
            return list(members)
        return [self._with_folds(member, [fits[job.key] for job in self._fold_jobs(member)]) for member in members]

    def _with_folds(self, first: Member, fold_fits: list[Member]) -> Member:
        """Add the out-of-fold logits to a member. Its learning curve stays that of its first fit."""
        if failed := [each for each in fold_fits if each.outcome.failure]:
            return replace(first, outcome=failed[0].outcome)
        out_of_fold = np.empty((self._data.summary.rows, self._data.head.width), np.float32)
        for fold, fit in zip(self.plan.folds, fold_fits, strict=True):
            out_of_fold[self._data.fold_groups.held_out_rows(fold)] = fit.held_out_logits()
        fits = (first, *fold_fits)
        averaged = fits if self.plan.eval_is_a_fold and first.learner.averages_folds else ()
        choices = sorted((each.outcome.chosen for each in fits), key=lambda chosen: list(chosen.values()))
        totals = {
            "seconds": sum(each.outcome.seconds for each in fits),
            "parameters": sum(each.outcome.parameters for each in averaged or [first]),
            "chosen": choices[len(choices) // 2],
        }
        logits = np.concatenate([out_of_fold, first.held_out_logits()])
        return replace(first, outcome=first.outcome.model_copy(update=totals), logits=logits, fold_fits=averaged)

    def refit(self, members: Sequence[Member]) -> tuple[TrainingData, Sequence[Member], bool]:
        """Give the data of the fits to export, those fits, and whether they trained on the eval split.

        A mean of folds needs no refit, and a member whose refit fails stays as it is.
        """
        if self.plan.refits and self._data.manifest.eval_split == "time":
            # Later rows lie outside train's dates and categories. A refitted champion knows those, so its rival must.
            data = self._data.with_eval_in_train()
            refits = self._refits(data, members, None)
            return (data, list(refits.values()), True) if len(refits) == len(members) else (self._data, members, False)
        refits = self._refits(self._data, [each for each in members if self._needs_refit(each)], "all")
        # A refit has seen the eval rows, so the held-out logits stay those of the validated fit.
        fits = [replace(refits.get(each.name, each), logits=each.held_out_logits()) for each in members]
        return self._data, fits, self.plan.refits

    def _refits(self, data: TrainingData, members: Sequence[Member], rows: Rows) -> dict[str, Member]:
        """Give the refits that succeed, by name, each with the learning curve of its validated fit."""
        jobs = [
            replace(each.job, learner=each.learner.for_refit(each.outcome), data=data.fingerprint, rows=rows)
            for each in members
        ]
        seconds = self._deadline - time.monotonic() - 0.5 * self._export_seconds()
        refits = {}
        for member, refit in zip(members, self._train(data, jobs, seconds, "refitting on all rows"), strict=True):
            outcome = refit.outcome
            if outcome.failure or outcome.stop_cause in (StopCause.TIME_LIMIT, StopCause.DIVERGED):
                progress.warn(f"{member.name} keeps its fit on the train split. Its refit ended: {outcome.stop_reason}")
            else:
                outcome = outcome.model_copy(update={"history": member.outcome.history})
                refits[member.name] = replace(refit, outcome=outcome)
        self._release_estimators()
        return refits
