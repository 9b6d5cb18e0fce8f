"""The AdaNet loop: propose, train, mix, select.

Every choice is a function of the settings and of the trained members, and members are cached under a hash of all that
made them. So resuming, extending a finished search and gathering parallel tasks are one thing: the loop runs from the
start, and finds in the cache what it would otherwise train.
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
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.hashing import derive_seed
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.families.first_model import STORE_FOLDER, first_job
from shapeline.components.lib.features.encoder import DataSummary
from shapeline.components.lib.models.export import export_model
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.training.estimator import TIME_IS_UP, write_tensorboard
from shapeline.components.lib.training.jobs import MemberStore, check_all
from shapeline.components.lib.training.learner import Job, Learner, Member, SearchSoFar, with_ancestors
from shapeline.components.lib.training.row_store import TARGET, WEIGHT
from shapeline.components.lib.training.training_data import TrainingData, open_training_data

from .cross_validation import FoldPlan, plan_folds
from .generators import generator_for, pool_proposals, takes_loss
from .leaderboard import dropped_entry, failed_entry, scored_entry, show, update_outcomes
from .placement import gpus_to_fill
from .replay import Architecture, MemberDesign
from .selection import CandidateEnsemble, Selector, best_of
from .settings import SearchSettings
from .trainer import Trainer

_DEFAULT_ITERATIONS, _DEFAULT_STOP_AFTER = 2, 2
_ITERATIONS_WHEN_TIMED = 1000
_MIN_SECONDS_FOR_AN_ITERATION = 2
_PRUNED = "pruned, as it harmed the ensemble on its first fold"
_OUT_OF_TIME = "no time was left for its other folds"


def candidate_job(
    name: str, learner: Learner, iteration: int, settings: SearchSettings, summary: DataSummary, data: str
) -> Job:
    seed = derive_seed(settings.seed, iteration, name)
    # Under a step limit all iterations read one stream, each from where the last stopped.
    order_seed = derive_seed(settings.seed) if settings.max_steps else seed
    learner = learner.configured(settings, summary, order_seed, iteration - 1)
    return Job(f"{iteration}-{name}", learner, seed, data, iteration)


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
        self._generate = generator_for(settings, data.head, gpus_to_fill(settings, data.device_report.devices))
        self._pool = pool_proposals(settings.pool)
        check_all(lambda learner: learner.check(data), [learner for _, learner in self._pool])
        self._iterations, self._stop_after = self._limits()
        self._iterations_without_gain = 0
        self._first = self._first_fit()
        self._proposed = [self._first.learner]
        self._trained: list[Member] = []
        # A stacked network reads members that saw every train row, so no fold could validate it.
        is_stacked = settings.generator == "stacked" or (replay and any(each.parents for each in replay.members))
        if self._iterations and not is_stacked:
            self._trainer.plan = plan_folds(data, settings, self._first.outcome)
        elif settings.train_on_eval and not is_stacked and data.manifest.rows("eval"):
            self._trainer.plan = FoldPlan(refits=True)
        splits = data.prepared
        parts = [splits.train.whole(), splits.held_out] if self._trainer.plan.train_folds else [splits.held_out]
        targets, weights = (np.concatenate([part[key] for part in parts]) for key in (TARGET, WEIGHT))
        self._selector = Selector(data.head, targets, weights, settings)
        self.leaderboard = Leaderboard(entries=[], rounds=[], held_out_rows=len(targets))
        self._start()

    def _limits(self) -> tuple[int, float]:
        """Give the most iterations, and the most in a row with no gain."""
        settings, summary = self._settings, self._data.summary
        if self._replay:
            return self._replay.iterations, math.inf
        if settings.iterations is not None:
            return settings.iterations, settings.stop_after or math.inf
        if settings.time_limit and settings.generator == "adaptive":
            return _ITERATIONS_WHEN_TIMED, settings.stop_after or math.inf
        default = 1 if summary.has_images and not summary.is_small else _DEFAULT_ITERATIONS
        return default, settings.stop_after or _DEFAULT_STOP_AFTER

    def _first_fit(self) -> Member:
        job = first_job(self._data, self._settings.train, self._settings.seed)
        if member := self.store.find(job):
            return member
        progress.warn("The trained model was made from other records or `train` settings, so it is trained again.")
        return self._trainer.first_fits([job], "starting model")[0].unless_failed()

    def _why_first_is_left_out(self) -> str:
        settings = self._settings
        if self._replay:
            return "" if self._replay.members_of(0) else "the replayed ensemble does not have it"
        is_named = not settings.families or self._first.learner.family in settings.families
        return "" if is_named or settings.train.model or not self._iterations else "search.families leaves it out"

    def _start(self) -> None:
        """Run iteration 0, whose one candidate is the train step's model."""
        started = time.monotonic()
        if reason := self._why_first_is_left_out():
            ensemble, entry = self._selector.empty_ensemble(), dropped_entry(self._first, reason)
        else:
            [first] = self._trainer.cross_validate([self._first], "starting model")
            first = self._score(first.unless_failed())
            ensemble = self._selector.mix([first])
            entry = scored_entry(first, [ensemble], ensemble, None, self._settings.select_by)
        self._end_iteration(0, ensemble, [entry], started)

    def _score(self, member: Member) -> Member:
        logits = member.held_out_logits()
        self._trained.append(replace(member, logits=logits, loss=self._selector.loss_and_gradient(logits)[0]))
        return self._trained[-1]

    def _propose(self, iteration: int) -> dict[str, Learner]:
        """Give an iteration's candidates, each under a unique name."""
        search = SearchSoFar(
            iteration=iteration,
            summary=self._data.summary,
            proposed=self._proposed,
            trained=self._trained,
            ensemble=self._ensemble.members,
            weights=self._ensemble.weights,
            loss=self._ensemble.mixture.loss,
        )
        learners: dict[str, Learner] = {}
        for name, learner in [*self._generate(search), *self._pool]:
            while name in learners:
                name += "b"
            learners[name] = learner
        return learners

    def _jobs(self, iteration: int) -> list[Job]:
        if self._replay:
            replayed = self._replay.members_of(iteration)
            offered = self._propose(iteration) if any(each.design is None for each in replayed) else {}
            learners = {each.name: each.learner(offered, self._trained) for each in replayed}
            learners = {name: each for name, each in learners.items() if takes_loss(type(each), self._data.head)}
        else:
            learners = self._propose(iteration)
        return [
            candidate_job(name, learner, iteration, self._settings, self._data.summary, self._data.fingerprint)
            for name, learner in learners.items()
        ]

    def _train(
        self, jobs: Sequence[Job], iteration: int, has_all_candidates: bool
    ) -> tuple[list[Member], list[LeaderboardEntry]]:
        """Give the members that go on to compete, and the entries of those that failed or were dropped."""
        trainer, activity = self._trainer, f"iteration {iteration}"
        if self._iterations < _ITERATIONS_WHEN_TIMED:
            activity += f" of {self._iterations}"
        first_fits = trainer.first_fits(jobs, activity)
        candidates = [each for each in first_fits if not each.outcome.failure]
        promising = candidates
        if trainer.plan.eval_is_a_fold and not self._replay and not self._settings.force_growth:
            promising = self._selector.prune_after_first_fold(self._ensemble, candidates, has_all_candidates)
        in_time = trainer.within_time(promising)
        members = trainer.cross_validate(in_time, f"{activity}, folds")
        entries = [
            dropped_entry(each, _OUT_OF_TIME if each in promising else _PRUNED)
            for each in candidates
            if each not in in_time
        ]
        entries += [failed_entry(each) for each in (*first_fits, *members) if each.outcome.failure]
        return [each for each in members if not each.outcome.failure], entries

    def _select(self, newcomers: list[Member]) -> tuple[list[CandidateEnsemble], CandidateEnsemble]:
        """Give the ensembles that the newcomers form, and the one that is chosen."""
        previous = self._ensemble
        if self._replay:
            ensembles = [self._selector.mix([*previous.members, *newcomers])] if newcomers else []
        else:
            ensembles = self._selector.candidate_ensembles(previous, newcomers)
        must_grow = ensembles and (self._settings.force_growth or self._replay or not previous.members)
        return ensembles, best_of(ensembles if must_grow else [previous, *ensembles])

    def _end_iteration(
        self, iteration: int, ensemble: CandidateEnsemble, entries: list[LeaderboardEntry], started: float
    ) -> None:
        self._ensemble = ensemble
        self._trainer.kept = ensemble.weighted_members
        self.leaderboard.entries += entries
        self.leaderboard.rounds.append(
            Round(
                iteration=iteration,
                weights=ensemble.weights,
                loss=ensemble.mixture.loss,
                penalty=ensemble.mixture.penalty,
                seconds=time.monotonic() - started,
            )
        )
        update_outcomes(self.leaderboard)
        show(self.leaderboard)

    def _iterate(self, iteration: int) -> str:
        """Run one iteration. Return why the search should end, or "" to go on."""
        started, trainer, previous = time.monotonic(), self._trainer, self._ensemble
        if not (jobs := self._jobs(iteration)):
            return "" if self._replay else "the generator proposed nothing more"
        if trainer.time_to_train() < _MIN_SECONDS_FOR_AN_ITERATION and not all(map(trainer.cached, jobs)):
            return TIME_IS_UP
        self._proposed += [job.learner for job in jobs]
        members, unscored_entries = self._train(jobs, iteration, has_all_candidates=True)
        newcomers = [self._score(member) for member in members]
        ensembles, chosen = self._select(newcomers)
        entries = [scored_entry(each, ensembles, chosen, previous, self._settings.select_by) for each in newcomers]
        self._end_iteration(iteration, chosen, entries + unscored_entries, started)
        self._iterations_without_gain = self._iterations_without_gain + 1 if chosen is previous else 0
        if trainer.ran_out_of_time:
            return TIME_IS_UP
        if self._iterations_without_gain >= self._stop_after and iteration < self._iterations:
            return f"no gain in {self._iterations_without_gain} iterations"
        return ""

    def grow(self, until: int | None = None) -> None:
        last = self._iterations if until is None else min(until, self._iterations)
        for iteration in range(1, last + 1):
            if reason := self._iterate(iteration):
                self.leaderboard.stop_reason = reason
                return

    def train_slot(self, iteration: int, slot: int) -> None:
        """Train one parallel task's share of the iteration that follows those grown so far."""
        if not self.leaderboard.stop_reason and iteration <= self._iterations:
            self._train(self._jobs(iteration)[slot :: self._settings.parallel], iteration, has_all_candidates=False)

    def _trace_with(self, members: Sequence[Member]) -> list[TraceRow]:
        """Replace the train step's model, in the shape trace, by a row for each member."""
        index = next(index for index, row in enumerate(self._trace) if row.stage == "model")
        first_row = self._trace[index]
        # The train step's own row stays as it is, since it holds the shape check's warnings.
        rows = [
            first_row.model_copy(update={"name": each.name, "note": f"{each.outcome.parameters:,} parameters"})
            if each.iteration
            else first_row
            for each in members
        ]
        return self._trace[:index] + rows + self._trace[index + 1 :]

    def export(self, folder: Path) -> None:
        leaderboard = self.leaderboard
        leaderboard.stop_reason = leaderboard.stop_reason or "it ran all its iterations"
        if not self._ensemble.members:
            reasons = [f"{entry.name}: {entry.reason}" for entry in leaderboard.entries]
            raise ModelError(
                "The search has no model to export.",
                found="\n".join([*reasons, f"then {leaderboard.stop_reason}"]),
                fix="allow a family that suits this data in search.families, such as networks, or give it more time",
            )
        validated = self._ensemble.to_ensemble().without_zeros()
        counts = f"{len(validated.members)} of {len(leaderboard.entries)} models"
        log = progress.say if leaderboard.stop_reason == TIME_IS_UP else progress.detail
        log(f"Search ended: {leaderboard.stop_reason}. Exporting {counts}{self._trainer.plan.note}.")
        data, fits, trained_on_eval = self._trainer.refit(validated.members)
        needed = with_ancestors(validated.members)
        designs = [MemberDesign.of(each) for each in self._trained if each in needed]
        Architecture(members=designs, trained_on_eval=trained_on_eval).write(Location(folder))
        leaderboard.write(Location(folder))
        write_tensorboard({entry.name: entry.history for entry in leaderboard.entries if entry.history.steps}, folder)
        export_model(data, replace(validated, members=tuple(fits)), self._trace_with(fits), folder)
        HeldOut.of(self._data, validated).write(Location(folder))


@contextmanager
def open_search(
    records: Location,
    trained: Location,
    settings: SearchSettings,
    known: Sequence[Location],
    workspace: str,
    replay: str = "",
) -> Iterator[AdaNet]:
    """Start a search from the trained model. New members go to the workspace, or else to a temporary folder."""
    started = time.monotonic()
    architecture = Architecture.at(replay) if replay else None
    if architecture:
        architecture.check_designs()
    trace = ModelCard.read(trained).trace
    with open_training_data(records, settings.train, settings.gpu, trained / STORE_FOLDER) as data:
        store = MemberStore(Location(workspace or data.scratch / "members"), trained / STORE_FOLDER, *known)
        yield AdaNet(data, settings, store, trace, started, architecture)
