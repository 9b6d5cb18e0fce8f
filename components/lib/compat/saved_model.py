"""Exported models of earlier releases."""

from collections.abc import Callable, Mapping
from typing import Any

from shapeline.components.lib.core.storage import Location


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
