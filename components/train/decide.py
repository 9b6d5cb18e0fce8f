"""The steps of `positive_class`, `decision` and `intervals`. They stand apart so that changing those trains nothing."""

from shapeline.components.lib.artifacts.types import Champion, Input, Model, Output, Schema
from shapeline.components.lib.models.base.decision_options import DecisionSettings


def check_decision(schema: Input[Schema], settings: DecisionSettings) -> None:
    """Check `positive_class`, `decision` and `intervals` against the schema, without waiting for the model."""
    from shapeline.components.lib.core.contract import Contract

    settings.check(Contract.read(schema))


def decide(trained: Input[Model], model: Output[Model], settings: DecisionSettings, champion: Champion = "") -> None:
    """Choose the threshold or the intervals on the model's held-out rows, and export the model with them."""
    from shapeline.components.lib.artifacts.run_parts import run_part_folder
    from shapeline.components.lib.core.storage import Location
    from shapeline.components.lib.models.decisions.apply import apply_decisions

    # check_evaluation has refused a champion that should be there and is not.
    earlier = run_part_folder(Location(champion), "model") if champion else None
    with model.local_output() as folder:
        trained.copy_to(Model(folder))
        apply_decisions(settings, folder, earlier)
