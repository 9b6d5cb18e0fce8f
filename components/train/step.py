"""The train step, the `decide` step, and their checks, which run before any record is written.

`decide` stands apart so that changing `positive_class`, `decision` or `intervals` trains nothing.
"""

from shapeline.components.lib.artifacts.types import Champion, Input, Model, Output, Records, Schema, ShapeReport
from shapeline.components.lib.training.decision_options import DecisionSettings
from shapeline.components.lib.training.options import TrainSettings


def train(records: Input[Records], model: Output[Model], settings: TrainSettings) -> None:
    """Check shapes from the records to the labels, train one model, and export it."""
    from shapeline.components.lib.artifacts.manifest import Manifest
    from shapeline.components.lib.families.first_model import (
        STORE_FOLDER,
        check_first_model,
        first_job,
        train_first_model,
    )
    from shapeline.components.lib.models.background import write_background
    from shapeline.components.lib.models.decide import apply_decisions
    from shapeline.components.lib.models.export import export_model
    from shapeline.components.lib.models.seen_rows import write_seen_rows
    from shapeline.components.lib.training.estimator import write_tensorboard
    from shapeline.components.lib.training.jobs import MemberStore
    from shapeline.components.lib.training.learner import Ensemble
    from shapeline.components.lib.training.training_data import open_training_data

    decisions = DecisionSettings.among(settings)
    decisions.check(Manifest.read(records).contract)
    with open_training_data(records, settings, settings.gpu) as data, model.local_output() as folder:
        trace = check_first_model(data, settings)
        job = first_job(data, settings, settings.seed)
        member = train_first_model(data, job, MemberStore(Model(folder) / STORE_FOLDER), settings.time_limit)
        data.preprocessor.embeddings.write(Model(folder) / STORE_FOLDER)
        write_tensorboard({job.name: member.outcome.history}, folder)
        export_model(data, Ensemble.of(member), trace, folder)
        apply_decisions(decisions, folder)
        write_seen_rows(records, Model(folder))
        write_background(records, Model(folder))


def check_model(schema: Input[Schema], shapes: Output[ShapeReport], settings: TrainSettings) -> None:
    """Check the user's model against the schema, without waiting for the records."""
    from shapeline.components.lib.families.networks.shape_check import check_against_schema

    check_against_schema(schema, [settings.model] if settings.model else [], settings).write(shapes)


def check_decision(schema: Input[Schema], settings: DecisionSettings) -> None:
    """Check `positive_class`, `decision` and `intervals` against the schema, without waiting for the model."""
    from shapeline.components.lib.core.contract import Contract

    settings.check(Contract.read(schema))


def decide(trained: Input[Model], model: Output[Model], settings: DecisionSettings, champion: Champion = "") -> None:
    """Choose the threshold or the intervals on the model's held-out rows, and export the model with them."""
    from shapeline.components.lib.artifacts.run_parts import run_part_folder
    from shapeline.components.lib.core.storage import Location
    from shapeline.components.lib.models.decide import apply_decisions

    # check_evaluation has refused a champion that should be there and is not.
    earlier = run_part_folder(Location(champion), "model") if champion else None
    with model.local_output() as folder:
        trained.copy_to(Model(folder))
        apply_decisions(settings, folder, earlier)
