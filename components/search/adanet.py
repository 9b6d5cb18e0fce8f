"""The AdaNet loop: propose, train, mix, select.

Every choice is a function of the settings and of the trained members, and members are stored under a hash of all that
made them. So resuming, extending a finished search and gathering parallel tasks are one thing: the loop runs from the
start, and finds in the store what it would otherwise train.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.leaderboard import Leaderboard, LeaderboardEntry, Round
from shapeline.components.lib.artifacts.model_card import ModelCard, TraceRow
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.digests import derive_seed
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.base.row_store import TARGET, WEIGHT
from shapeline.components.lib.models.data.training_data import TrainingData, open_training_data
from shapeline.components.lib.models.decisions.held_out import HeldOut
from shapeline.components.lib.models.export import export_model
from shapeline.components.lib.models.first_model import STORE_FOLDER, first_job
from shapeline.components.lib.models.forms.form import Scale
from shapeline.components.lib.models.learners.learner import Learner, SearchSoFar
from shapeline.components.lib.models.learners.members import Job, Member, MemberStore, ScoredMember, with_ancestors
from shapeline.components.lib.models.learners.outcome import TIME_IS_UP
from shapeline.components.lib.models.learners.training import check_all
from shapeline.components.lib.models.tensorboard import write_tensorboard

from .generators import generator_for, pool_proposals
from .placement import gpus_to_fill
from .reasons import dropped_entry, entry_for, failed_entry, note_displaced, show
from .replay import Architecture
from .row_plan import plan_rows
from .selection import CandidateEnsemble, Selector, best_of
from .settings import SearchSettings
from .trainer import Trainer

_DEFAULT_STOP_AFTER = 2
_ITERATIONS_WHEN_TIMED = 1000


def _unless_failed(member: Member) -> Member:
    if member.outcome.failure:
        raise ModelError(member.outcome.failure)
    return member


def candidate_job(
    name: str, learner: Learner, iteration: int, settings: SearchSettings, scale: Scale, data: str
) -> Job:
    seed = derive_seed(settings.seed, iteration, name)
    # Under a step limit all iterations read one stream, each from where the last stopped.
    order_seed = derive_seed(settings.seed) if settings.max_steps else seed
    return Job(f"{iteration}-{name}", learner.configured(settings, scale, order_seed, iteration - 1), seed, data)


class AdaNet:
    def __init__(
        self,
        data: TrainingData,
        settings: SearchSettings,
        store: MemberStore,
        trace: list[TraceRow],
        started: float,
        replay: Architecture | None,
    ) -> None:
        self._data, self._settings, self.store, self._trace, self._replay = data, settings, store, trace, replay
        self._trainer = Trainer(data, store, started + (settings.time_limit or math.inf))
        self._generate = generator_for(settings, gpus_to_fill(settings, data.device_report.devices))
        self._pool = pool_proposals(settings.pool)
        self._iterations, self._stop_after = self._limits()
        self._tried: list[ScoredMember] = []
        self._idle_iterations = 0
        check_all(lambda learner: learner.check(data), [learner for _, learner in self._pool])
        self._first = self._first_fit()
        self._proposed = [self._first.job.learner]
        builds_on_members = settings.generator == "stacked" or any(
            each.parents for each in (replay.members if replay else ())
        )
        if self._iterations and not builds_on_members:
            self._trainer.plan = plan_rows(data, settings, self._first.outcome)
        splits = data.prepared
        parts = [splits.train.whole(), splits.held_out] if self._trainer.plan.judges_train_rows else [splits.held_out]
        targets, weights = (np.concatenate([part[key] for part in parts]) for key in (TARGET, WEIGHT))
        self._selector = Selector(data.head, targets, weights, settings)
        self.leaderboard = Leaderboard(entries=[], rounds=[], held_out_rows=len(targets))
        self._start()

    def _limits(self) -> tuple[int, float]:
        """Give the most iterations, and the most in a row with no gain."""
        settings, scale = self._settings, self._data.scale
        if self._replay:
            return self._replay.iterations, math.inf
        if settings.iterations is not None:
            return settings.iterations, settings.stop_after or math.inf
        if settings.time_limit and settings.generator == "adaptive":
            return _ITERATIONS_WHEN_TIMED, settings.stop_after or math.inf
        return scale.main_form.iterations(scale), settings.stop_after or _DEFAULT_STOP_AFTER

    def _first_fit(self) -> Member:
        job = first_job(self._data, self._settings.train, self._settings.seed)
        if member := self.store.find(job):
            self._trainer.adopt(member)
            return member
        progress.warn("The trained model was made from other records or `train` settings, so it is trained again.")
        return _unless_failed(self._trainer.first_fits([job], "starting model")[0])

    def _why_first_is_left_out(self) -> str:
        settings = self._settings
        if self._replay:
            is_kept = any(each.iteration == 0 for each in self._replay.members)
            return "" if is_kept else "the replayed ensemble does not have it"
        is_named = not settings.families or self._first.job.learner.family in settings.families
        return "" if is_named or settings.train.model or not self._iterations else "search.families leaves it out"

    def _start(self) -> None:
        started, first, plan = time.monotonic(), self._first, self._trainer.plan
        if reason := self._why_first_is_left_out():
            self.leaderboard.entries.append(dropped_entry(first, 0, reason))
            self._close_round(0, self._selector.no_members(), started)
            return
        if plan.train_folds > 1:
            [first] = self._trainer.first_fits([replace(first.job, folds=plan.train_folds)], "starting model")
        scored = self._admit(_unless_failed(self._trainer.with_folds([first], "starting model")[0]), 0)
        ensemble = self._selector.mix("solo", [scored])
        self.leaderboard.entries.append(entry_for(scored, [ensemble], ensemble, None, self._settings.select_by))
        self._close_round(0, ensemble, started)

    def _admit(self, member: Member, iteration: int) -> ScoredMember:
        complexity, logits = member.job.learner.complexity(member.outcome), member.held_out_logits()
        self._tried.append(ScoredMember(member, iteration, complexity, logits, self._selector.loss(logits)[0]))
        return self._tried[-1]

    def _learners(self, iteration: int) -> dict[str, Learner]:
        """Give an iteration's candidates, each under a name of its own."""
        ensemble = self._ensemble
        search = SearchSoFar(
            iteration=iteration,
            scale=self._data.scale,
            proposed=self._proposed,
            trained=self._tried,
            ensemble=ensemble.members,
            weights=ensemble.sizes,
            loss=ensemble.mixture.loss,
        )
        learners: dict[str, Learner] = {}
        if not self._replay or self._replay.needs_users_models(iteration):
            for name, learner in [*self._generate(search), *self._pool]:
                while name in learners:
                    name += "b"
                learners[name] = learner
        if self._replay:
            return self._replay.learners(iteration, learners, {each.name: each.member for each in self._tried})
        return learners

    def _jobs(self, iteration: int) -> list[Job]:
        data, folds = self._data, self._trainer.plan.train_folds
        return [
            replace(candidate_job(name, learner, iteration, self._settings, data.scale, data.fingerprint), folds=folds)
            for name, learner in self._learners(iteration).items()
        ]

    def _close_round(self, iteration: int, ensemble: CandidateEnsemble, started: float) -> None:
        mixture, seconds = ensemble.mixture, time.monotonic() - started
        self._ensemble, self._trainer.kept = ensemble, ensemble.ensemble().weighted_members
        outcome = Round(
            iteration=iteration, weights=ensemble.sizes, loss=mixture.loss, penalty=mixture.penalty, seconds=seconds
        )
        self.leaderboard.rounds.append(outcome)
        note_displaced(self.leaderboard)
        show(self.leaderboard)

    def _choose(self, newcomers: list[ScoredMember]) -> tuple[list[CandidateEnsemble], CandidateEnsemble]:
        previous = self._ensemble
        if self._replay:
            ensembles = [self._selector.mix("replay", [*previous.members, *newcomers])] if newcomers else []
        else:
            ensembles = self._selector.candidate_ensembles(previous, newcomers)
        is_forced = ensembles and (self._settings.force_growth or self._replay or not previous.members)
        return ensembles, best_of(ensembles if is_forced else [previous, *ensembles])

    def _train(self, jobs: Sequence[Job], iteration: int, are_all: bool) -> tuple[list[Member], list[LeaderboardEntry]]:
        """Give the members that go on to compete, and the entries of those that failed or were dropped."""
        trainer, activity = self._trainer, f"iteration {iteration}"
        if self._iterations < _ITERATIONS_WHEN_TIMED:
            activity += f" of {self._iterations}"
        fits = trainer.first_fits(jobs, activity)
        hopeful, dropped = [each for each in fits if not each.outcome.failure], {}
        if trainer.plan.folds > 1 and not self._replay and not self._settings.force_growth:
            hopeless = self._selector.hopeless(self._ensemble, hopeful, are_all)
            dropped = {each.job.name: "dropped, as it harmed the ensemble on its first fold" for each in hopeless}
            hopeful = [each for each in hopeful if each.job.name not in dropped]
        in_time = trainer.within_time(hopeful)
        dropped |= {each.job.name: "no time was left for its other folds" for each in hopeful if each not in in_time}
        members = trainer.with_folds(in_time, f"{activity}, folds")
        entries = [dropped_entry(each, iteration, dropped[each.job.name]) for each in fits if each.job.name in dropped]
        entries += [failed_entry(each, iteration) for each in (*fits, *members) if each.outcome.failure]
        return [each for each in members if not each.outcome.failure], entries

    def _iterate(self, iteration: int) -> str:
        """Run one iteration. Return why the search should end, for people to read, or "" to go on."""
        started, settings, previous = time.monotonic(), self._settings, self._ensemble
        if not (jobs := self._jobs(iteration)):
            return "" if self._replay else "the generator proposed nothing more"
        if self._trainer.time_to_train() < 2 and not all(map(self._trainer.stored, jobs)):
            return TIME_IS_UP
        self._proposed += [job.learner for job in jobs]
        members, others = self._train(jobs, iteration, are_all=True)
        newcomers = [self._admit(member, iteration) for member in members]
        ensembles, chosen = self._choose(newcomers)
        self.leaderboard.entries += [
            *(entry_for(each, ensembles, chosen, previous, settings.select_by) for each in newcomers),
            *others,
        ]
        self._close_round(iteration, chosen, started)
        self._idle_iterations = self._idle_iterations + 1 if chosen is previous else 0
        if self._trainer.was_cut_short:
            return TIME_IS_UP
        is_stale = self._idle_iterations >= self._stop_after and iteration < self._iterations
        return f"no gain in {self._idle_iterations} iterations" if is_stale else ""

    def grow(self, until: int | None = None) -> None:
        for iteration in range(1, (self._iterations if until is None else min(until, self._iterations)) + 1):
            if reason := self._iterate(iteration):
                self.leaderboard.stop_reason = reason
                return

    def train_slot(self, iteration: int, slot: int) -> None:
        """Train one parallel task's share of the iteration that follows those grown so far."""
        if not self.leaderboard.stop_reason and iteration <= self._iterations:
            jobs = self._jobs(iteration)
            self._train(jobs[slot :: self._settings.parallel], iteration, are_all=False)

    def _require_members(self) -> None:
        if not self._ensemble.members:
            reasons = [f"{entry.name}: {entry.reason}" for entry in self.leaderboard.entries]
            raise ModelError(
                "The search has no model to export.",
                found="\n".join([*reasons, f"then {self.leaderboard.stop_reason}"]),
                fix="allow a family that suits this data in search.families, such as networks, or give it more time",
            )

    def _last_fits(self, members: Sequence[Member]) -> tuple[TrainingData, Sequence[Member], bool]:
        """Give the fits to export, the data that they read, and whether they learnt from the eval split."""
        trainer = self._trainer
        if not (trainer.plan.refits and self._data.manifest.eval_split == "time"):
            return self._data, trainer.refitted(members), trainer.plan.refits
        # Later rows lie outside train's dates and categories. A refitted champion knows those, so its rival must too.
        data = self._data.with_eval_in_train()
        fits = trainer.refitted_on(data, members)
        return (data, fits, True) if fits else (self._data, members, False)

    def export(self, folder: Path) -> None:
        leaderboard, ensemble = self.leaderboard, self._ensemble
        leaderboard.stop_reason = leaderboard.stop_reason or "it ran all its iterations"
        self._require_members()
        exported = ensemble.ensemble().without_zeros()
        counts = f"{len(exported.members)} of {len(leaderboard.entries)} models"
        progress.say(f"Search ended: {leaderboard.stop_reason}. Exporting {counts}{self._trainer.plan.note}.")
        held_out = HeldOut.of(self._data, exported)
        data, fitted, has_eval = self._last_fits(exported.members)
        exported = replace(exported, members=tuple(fitted))
        first = next(index for index, row in enumerate(self._trace) if row.stage == "model")
        trained = self._trace[first]
        # The train step's row holds the shape check's notes too.
        rows = [
            trained
            if each.job.name == self._first.job.name
            else trained.model_copy(update={"name": each.job.name, "note": f"{each.outcome.parameters:,} parameters"})
            for each in exported.members
        ]
        trace = self._trace[:first] + rows + self._trace[first + 1 :]
        needed = {member.job.name for member in with_ancestors(exported.members)}
        leaderboard.write(Location(folder))
        members = [each for each in self._tried if each.name in needed]
        Architecture.of(members, has_eval).write(Location(folder))
        write_tensorboard({entry.name: entry.history for entry in leaderboard.entries if entry.history.steps}, folder)
        export_model(data, exported, trace, folder)
        held_out.write(Location(folder))


@contextmanager
def open_search(
    records: Location,
    trained: Location,
    settings: SearchSettings,
    known: Sequence[Location],
    workspace: str,
    replay: str = "",
) -> Iterator[AdaNet]:
    """Start a search from the trained model. New members go to the workspace, or to a folder that ends with it."""
    started = time.monotonic()
    architecture = Architecture.at(replay) if replay else None
    trace = ModelCard.read(trained).trace
    with open_training_data(records, settings.train, settings.gpu, trained / STORE_FOLDER) as data:
        store = MemberStore(Location(workspace or data.scratch / "members"), trained / STORE_FOLDER, *known)
        yield AdaNet(data, settings, store, trace, started, architecture)
