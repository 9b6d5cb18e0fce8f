"""The search step, and the tasks that spread one of its iterations over several machines."""

from collections.abc import Sequence
from typing import Annotated

from shapeline.components.lib.artifacts.run_parts import source_unless_empty
from shapeline.components.lib.artifacts.types import (
    Candidates,
    Evaluation,
    Findings,
    Input,
    Model,
    Output,
    Records,
    Report,
    Schema,
    ShapeReport,
    Source,
    Statistics,
    Table,
    Workspace,
)
from shapeline.components.lib.training.decision_options import DecisionSettings

from .settings import CandidateTaskSettings, RefitSettings, SearchSettings

_REPLAY_HELP = "A model folder, whose architecture is trained on this data in place of a search."
Replay = Annotated[str, Source("search.replay", _REPLAY_HELP, run_part="model")]


def search(
    records: Input[Records],
    trained: Input[Model],
    model: Output[Model],
    settings: SearchSettings,
    known: Input[Sequence[Candidates]] = (),
    replay: Replay = "",
    workspace: Workspace = "",
    schema: Input[Schema | None] = None,
    statistics: Input[Statistics | None] = None,
) -> None:
    """Grow an AdaNet ensemble from the trained model, and export it.

    A schema and statistics are kept with the model, so that new data can be checked against what it trained on.
    """
    from shapeline.components.lib.artifacts.model_card import ModelCard
    from shapeline.components.lib.checks.reference import write_reference
    from shapeline.components.lib.core import progress
    from shapeline.components.lib.core.storage import Location
    from shapeline.components.lib.models.background import write_background
    from shapeline.components.lib.models.decide import apply_decisions
    from shapeline.components.lib.models.seen_rows import write_seen_rows
    from shapeline.components.lib.training.jobs import MemberStore

    from .adanet import open_search

    decisions, card = DecisionSettings.among(settings), ModelCard.read(trained)
    decisions.check(card.contract)
    if (card.decision or card.intervals) and not decisions.given_keys:
        progress.warn("The search exports a new model: repeat train's positive_class, decision or intervals for it.")
    replay = source_unless_empty("search.replay", replay, settings.allow_empty)
    if workspace:
        MemberStore(Location(workspace)).say_if_resuming()
    with open_search(records, trained, settings, known, workspace, replay) as adanet, model.local_output() as folder:
        adanet.grow()
        adanet.export(folder)
        apply_decisions(decisions, folder)
        adanet.store.discard_unused()
        write_seen_rows(records, Model(folder), known=trained)
        write_background(records, Model(folder), known=trained)
        write_reference(Model(folder), schema, statistics)


def refit(
    records: Input[Records],
    trained: Input[Model],
    judged: Input[Model],
    table: Input[Table],
    statistics: Input[Statistics],
    schema: Input[Schema],
    findings: Input[Findings],
    evaluation: Input[Evaluation],
    model: Output[Model],
    report: Output[Report],
    settings: RefitSettings,
) -> None:
    """Refit a model that has passed its evaluation on all rows, the newest included, and say so in the report."""
    from shapeline.components.lib.artifacts.metrics import Metrics
    from shapeline.components.lib.report.page import write_report

    from .refit import refit_model

    with model.local_output() as folder:
        judged.copy_to(Model(folder))
        if not Metrics.read(evaluation).reasons_not_to_push:
            refit_model(records, trained, judged, folder, settings)
    checked = {"table": table, "statistics": statistics, "schema": schema, "findings": findings}
    write_report(
        report, settings.name, **checked, records=records, model=model, evaluation=evaluation, timings=None, failure=""
    )


def check_pool(schema: Input[Schema], shapes: Output[ShapeReport], settings: SearchSettings) -> None:
    """Check the models of the pool against the schema, without waiting for the records."""
    from shapeline.components.lib.families.networks.shape_check import check_against_schema

    check_against_schema(schema, settings.pool, settings.train).write(shapes)


def train_candidates(
    records: Input[Records],
    trained: Input[Model],
    candidates: Output[Candidates],
    settings: CandidateTaskSettings,
    known: Input[Sequence[Candidates]] = (),
) -> None:
    """Train one slot's share of one iteration's candidates."""
    from .adanet import open_search

    with open_search(records, trained, settings.given_gpus(1), known, str(candidates)) as adanet:
        adanet.grow(until=settings.iteration - 1)
        adanet.train_slot(settings.iteration, settings.slot)
        adanet.leaderboard.write(candidates)


def select_candidate(
    records: Input[Records],
    trained: Input[Model],
    candidates: Output[Candidates],
    settings: CandidateTaskSettings,
    known: Input[Sequence[Candidates]] = (),
) -> None:
    """Choose an iteration's ensemble from what its slots trained, and gather those candidates for the next."""
    from .adanet import open_search

    for each in known:
        each.copy_to(candidates)
    with open_search(records, trained, settings.given_gpus(0), (), str(candidates)) as adanet:
        adanet.grow(until=settings.iteration)
        adanet.leaderboard.write(candidates)
