"""Model folders of earlier releases: model.json in format versions 1 and 2, and their SavedModels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location

_LONGEST_LIST = 1024


def from_version_1(card: dict[str, Any]) -> dict[str, Any]:
    """It holds no conventions for reading, and its only class shares are multiplied by the class weights."""
    card = card | {"keeps_conventions": False}
    if not (weights := card.get("class_weights")):
        return card
    shares = [mean / (weight or 1) for mean, weight in zip(card["target_mean"], weights, strict=True)]
    return card | {"class_shares": [share / sum(shares) for share in shares]}


def from_version_2(card: dict[str, Any]) -> dict[str, Any]:
    """Its class weights were in the loss, and its lists were cut."""
    return card | {"has_tilted_probabilities": bool(card.get("class_weights")), "reads_whole_lists": False}


def with_lists_cut(features: Sequence[Feature], raw: Mapping[str, Any]) -> dict[str, Any]:
    """Cut lists of varying length, as those releases did before they called the SavedModel."""
    return dict(raw) | {
        each.name: raw[each.name][(slice(None), *(slice(size or _LONGEST_LIST) for size in each.shape))]
        for each in features
        if each.is_ragged and each.kind != "image"
    }


def add_missing_functions(saved: Any, unpack: Callable[[Any], Mapping[str, Any]], decide: Callable[..., Any]) -> None:
    """`unpack` names the features in the packed inputs, and `decide` is the decision rule of the model's card."""
    if not hasattr(saved, "prepare_blocks"):
        saved.prepare_blocks = lambda packed: saved.prepare(dict(unpack(packed)))
    if not hasattr(saved, "decide"):
        saved.decide = decide


def older_held_out_file(model: Location) -> Location | None:
    """Before format version 3, it lay in the model's own folder."""
    file = model / "held_out.npz"
    return file if file.is_file() else None
