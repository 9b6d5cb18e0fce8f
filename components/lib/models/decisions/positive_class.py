"""The positive class of a binary task whose spec names none."""

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.base.labels import matching_classes


def default_positive_class(card: ModelCard, champion: Location | None) -> str:
    """Take the champion's, since the rarer of two near-equal classes changes from week to week."""
    if champion:
        earlier, metrics = ModelCard.read(champion), Metrics.of_model(champion)
        decision = earlier.decision or (metrics and metrics.decision) or earlier.binary_decision
        for name, earlier_name in matching_classes(card.contract.classes, earlier.contract.classes).items():
            if decision and earlier_name == decision.positive_class:
                return name
    return card.rarer_class
