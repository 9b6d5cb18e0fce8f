"""The checks of the `evaluate` section, which run before any record is written."""

from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import SpecError

from .settings import EvaluationSettings
from .slices import check_slices
from .thresholds import WITHOUT_CHAMPION, check_names


def check_settings(settings: EvaluationSettings, contract: Contract) -> None:
    assert contract.task is not None
    check_names(settings.thresholds, contract.task)
    check_slices(settings.slices or (), contract)


def check_champion(champion: Contract, challenger: Contract) -> None:
    """Refuse a champion that answers another question."""
    if _question(champion) != _question(challenger):
        raise SpecError(
            "The champion predicts something else, so the two models cannot be compared.",
            expected=_question(challenger),
            found=_question(champion),
            fix=f"check evaluate.champion; {WITHOUT_CHAMPION}",
        )


def _question(contract: Contract) -> str:
    # A class may come or go between two weeks.
    task = "classification" if contract.task in ("binary", "multiclass") else contract.task
    shapes = [contract.feature(name).shape for name in contract.labels]
    sizes = f", of shapes {shapes}" if contract.task == "regression" and any(shapes) else ""
    return f"{task} of {', '.join(map(repr, contract.labels))}{sizes}"
