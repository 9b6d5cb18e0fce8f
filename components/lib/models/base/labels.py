"""Labels and weights as the numbers that losses and metrics take."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Contract, class_name
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.tasks.labels import row_weights as row_weights  # ALIAS

from .decision_options import plain_class_name
from .options import ClassWeights

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(("false", "f", "no", "n", "0"), "false")


def label_values(rows: pa.Table, contract: Contract) -> np.ndarray:
    return task_of(contract).label_values(rows, contract)


def predicted_classes(
    probabilities: np.ndarray, positive: int, threshold: float | None, class_weights: Sequence[float] | None = None
) -> np.ndarray:
    """Give the index of each row's class: by a binary task's threshold, or else the likeliest after class weights."""
    if threshold is None:
        return (probabilities if class_weights is None else probabilities * class_weights).argmax(axis=1)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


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


def check_class_weights(setting: ClassWeights, contract: Contract) -> None:
    if setting is not None and "train.class_weights" not in task_of(contract).options:
        raise SpecError(
            f"train.class_weights does not apply to a {contract.task} task.", fix="weigh rows with `weight`"
        )
    known = {name.casefold() for name in contract.classes}
    for name in map(class_name, setting if isinstance(setting, Mapping) else ()):
        if name.casefold() not in known:
            raise SpecError(f"train.class_weights names no class: {name!r}.", fix=suggestion(name, contract.classes))


def resolve_class_weights(setting: ClassWeights, contract: Contract, shares: np.ndarray) -> list[float] | None:
    """Turn `train.class_weights` into one weight per class. `shares` is each class's share of the train split."""
    if setting is None:
        return None
    if isinstance(setting, str):
        return np.divide(1, len(shares) * shares, out=np.ones_like(shares), where=shares > 0).tolist()
    # JSON spells the key True as "true", so an exact match is preferred but not required.
    exact = {class_name(key): weight for key, weight in setting.items()}
    folded = {key.casefold(): weight for key, weight in exact.items() if key not in contract.classes}
    return [exact.get(name, folded.get(name.casefold(), 1.0)) for name in contract.classes]
