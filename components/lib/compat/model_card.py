"""model.json in format versions 1 and 2."""

from typing import Any


def from_version_1(card: dict[str, Any]) -> dict[str, Any]:
    """It holds no conventions for reading, and its only class shares are multiplied by the class weights."""
    card = card | {"keeps_conventions": False}
    if not (weights := card.get("class_weights")):
        return card
    shares = [mean / (weight or 1) for mean, weight in zip(card["target_mean"], weights, strict=True)]
    return card | {"class_shares": [share / sum(shares) for share in shares]}


def from_version_2(card: dict[str, Any]) -> dict[str, Any]:
    """Its class weights were in the loss."""
    return card | {"has_tilted_probabilities": bool(card.get("class_weights"))}
