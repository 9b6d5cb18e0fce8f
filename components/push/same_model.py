"""Whether two folders hold the same model: the same description, operations, constants, weights and vocabularies.

Their bytes cannot tell, as a SavedModel holds names that TensorFlow numbers anew in each process.
"""

import math
from collections.abc import Iterator
from typing import Any

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.storage import Location

_EXACT: Any = {
    "contract": True,
    "inputs": True,
    "spellings": True,
    "class_weights": True,
    "members": {"__all__": {"name"}},
}
_FITTED_LAST: Any = {"members": {"__all__": {"weight"}}, "bias": True, "decision": True, "intervals": True}
"""What is fitted after the members need only be close: a replay solves for it among fewer candidates."""


def is_same_model(model: Location, version: Location) -> bool:
    if not ModelCard.is_in(version):
        return False
    cards = [ModelCard.read(folder) for folder in (model, version)]
    exact = [card.model_dump(mode="json", include=_EXACT) for card in cards]
    fitted = [card.model_dump(mode="json", include=_FITTED_LAST) for card in cards]
    if exact[0] != exact[1] or not _is_close(*fitted):
        return False
    if _has_same_files(model / SAVED_MODEL, version):
        return True
    # TensorFlow takes seconds to load, and is needed only now.
    from .saved_models import are_equal

    with (model / SAVED_MODEL).local_copy() as one, version.local_copy() as other:
        return are_equal(one, other, may_differ=[number for each in fitted for number in _floats_in(each)])


def _has_same_files(saved_model: Location, version: Location) -> bool:
    files = sorted(saved_model.files(), key=lambda file: file.name != GRAPH_FILE)
    pairs = ((file, version / file.relative_to(saved_model)) for file in files)
    return all(copy.is_file() and copy.size() == file.size() and copy.xxh128() == file.xxh128() for file, copy in pairs)


def _is_close(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3)
    return one == other


def _floats_in(value: object) -> Iterator[float]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _floats_in(each)
    elif isinstance(value, float):
        yield value
