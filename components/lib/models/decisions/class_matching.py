"""Matching a model's classes with an earlier model's, whose positive class it then takes by default."""

from collections import Counter
from collections.abc import Callable, Sequence

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.training.decision_options import plain_class_name

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(("false", "f", "no", "n", "0"), "false")


def matching_classes(classes: Sequence[str], earlier: Sequence[str]) -> dict[str, str]:
    """Pair classes with an earlier model's, which may spell them otherwise: `True` and `true`, or `1` and `1.0`."""
    known = set(earlier)
    pairs = {name: name for name in classes if name in known}
    for key in (plain_class_name, _as_flag) if 2 in (len(classes), len(earlier)) else (plain_class_name,):
        ours = _by_unique_key([name for name in classes if name not in pairs], key)
        theirs = _by_unique_key(list(known - set(pairs.values())), key)
        pairs |= {name: theirs[plain] for plain, name in ours.items() if plain in theirs}
    return {name: pairs[name] for name in classes if name in pairs}


def _as_flag(name: str) -> str:
    return _FLAGS.get(plain_class_name(name), name)


def _by_unique_key(names: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    counts = Counter(map(key, names))
    return {key(name): name for name in names if counts[key(name)] == 1}


def default_positive_class(card: ModelCard, champion: Location | None) -> str:
    """Take the champion's, since the rarer of two near-equal classes changes from week to week."""
    if champion:
        earlier, metrics = ModelCard.read(champion), Metrics.of_model(champion)
        decision = earlier.decision or (metrics and metrics.decision) or earlier.binary_decision
        for name, earlier_name in matching_classes(card.contract.classes, earlier.contract.classes).items():
            if decision and earlier_name == decision.positive_class:
                return name
    return card.rarer_class
