"""Refitting an evaluated ensemble on every row, with the weights and hyperparameters that its search chose."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard, Refit
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.families.first_model import STORE_FOLDER, first_job
from shapeline.components.lib.models.decision_rule import carry_decisions
from shapeline.components.lib.models.export import export_model
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.models.seen_rows import judged_folder, write_seen_rows
from shapeline.components.lib.training.estimator import Outcome, StopCause
from shapeline.components.lib.training.heads import mix_logits
from shapeline.components.lib.training.jobs import MemberStore
from shapeline.components.lib.training.learner import Ensemble, Job
from shapeline.components.lib.training.training_data import TrainingData, open_training_data

from .adanet import candidate_job
from .generators import pool_proposals
from .placement import train_in_parallel
from .replay import Architecture
from .settings import SearchSettings


def refit_model(records: Location, trained: Location, judged: Location, folder: Path, settings: SearchSettings) -> None:
    """Replace the copy of the evaluated model in `folder` by its refit, if one is possible."""
    manifest, card, architecture = Manifest.read(records), ModelCard.read(judged), Architecture.read(judged)
    model = Location(folder)
    if reason := _why_not_refit(manifest, architecture, settings):
        progress.say(f"The model is not refitted on the test rows: {reason}.")
        return
    architecture.check_designs()
    shards = {"train": [shard for split in SPLITS for shard in manifest.splits.get(split, ())]}
    all_rows = manifest.model_copy(update={"splits": shards | {"eval": manifest.splits["test"]}})
    with open_training_data(records, settings.train, settings.gpu, trained / STORE_FOLDER, all_rows) as data:
        jobs = _jobs(data, card, architecture, settings, manifest.rows("train"))
        members = train_in_parallel(data, jobs, MemberStore(Location(data.scratch / "members")), "refitting")
        ensemble = Ensemble(tuple(members), tuple(np.array(each.weight) for each in card.members), np.array(card.bias))
        if reason := _failure(data, ensemble):
            progress.warn(f"The refit on all rows failed, so the evaluated model is kept: {reason}")
            return
        (model / SAVED_MODEL).remove()
        export_model(data, ensemble, card.trace, folder)
    counts = Refit(rows=all_rows.rows("train"), judged_rows=all_rows.rows("train") - manifest.rows("test"))
    refitted = ModelCard.read(model)
    # Only the evaluated fit has learning curves on held-out rows.
    for new, old in zip(refitted.members, card.members, strict=True):
        new.history = old.history
    refitted.model_copy(update={"refit": counts}).write(model)
    carry_decisions(judged, folder)
    HeldOut.read(judged).write(model)
    write_seen_rows(records, model, SPLITS)
    judged.copy_to(judged_folder(model))
    progress.say(f"Refitted on all {counts.rows:,} rows. The metrics are of the fit without the test rows.")


def _why_not_refit(manifest: Manifest, architecture: Architecture, settings: SearchSettings) -> str:
    if not manifest.rows("test"):
        return "there are none"
    # The next challenger would lack the eval rows too, and so be no fair rival to a champion that had every row.
    if not architecture.trained_on_eval:
        return "it was not trained on the eval split either (see search.train_on_eval)"
    pool = dict(pool_proposals(settings.pool))
    if any(each.iteration and each.design is None and each.name not in pool for each in architecture.members):
        return "only the search can rebuild your generator's models"
    return ""


def _jobs(
    data: TrainingData, card: ModelCard, architecture: Architecture, settings: SearchSettings, train_rows: int
) -> list[Job]:
    """Give each member's job, with the epochs, trees and penalties that it chose on held-out rows."""
    # A chosen epoch means something only in the schedule that the train split was given.
    summary, pool = replace(data.summary, rows=train_rows), dict(pool_proposals(settings.pool))
    jobs = {}
    for each in architecture.members:
        if each.iteration:
            job = candidate_job(each.name, each.learner(pool), each.iteration, settings, summary, data.fingerprint)
        else:
            job = first_job(data, settings.train, settings.seed, summary)
        history = next(member.history for member in card.members if member.name == job.name)
        jobs[job.name] = replace(job, learner=job.learner.for_refit(Outcome(history=history, chosen=each.chosen)))
    return [jobs[member.name] for member in card.members]


def _failure(data: TrainingData, ensemble: Ensemble) -> str:
    """No rows are left to validate a refit, but it must at least beat guessing on the test rows that it has seen."""
    for member in ensemble.members:
        if member.outcome.failure or member.outcome.stop_cause is StopCause.DIVERGED:
            return member.outcome.stop_reason
    logits = mix_logits([member.held_out_logits() for member in ensemble.members], ensemble.weights, ensemble.bias)
    head, rows = data.head, data.prepared.held_out
    return "" if head.mean_loss(logits.numpy(), rows) < head.prior_loss(rows) else "it does no better than guessing."
