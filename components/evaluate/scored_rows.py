"""Labelled rows with a model's outputs for them, and a uniform sample of such rows in bounded memory."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.models.load import TrainedModel
from shapeline.components.lib.tasks import Task, task_of
from shapeline.components.lib.tasks.labels import row_weights

_LARGEST_LABEL = 1e100
"""The squares of larger numbers may overflow when they are added up."""


@dataclass(frozen=True)
class ScoredRows:
    task: Task
    labels: np.ndarray
    """Class indices [rows] if each row has one class; otherwise [rows, K]."""
    outputs: np.ndarray
    """Probabilities or regression targets, [rows, K]."""
    weights: np.ndarray
    positive: int | None = None
    """The index of a binary task's positive class."""
    decide: Callable[[np.ndarray], Mapping[str, np.ndarray]] | None = None
    """The model's decision rule. With None there is no threshold or class weight."""
    known_predictions: np.ndarray | None = None
    """Each row's predicted class, where it does not follow from `outputs`."""
    keys: np.ndarray | None = None
    times: np.ndarray | None = None
    """A hash of each row's `split.key`, and its `split.time` as a number. Rows that share one are not independent."""
    bounds: np.ndarray | None = None
    """[rows, 2, K]: each interval's ends less the prediction, so that they move with other outputs."""

    @classmethod
    def of(cls, model: TrainedModel, table: pa.Table, outputs: np.ndarray, decided: Mapping[str, np.ndarray]) -> Self:
        """Pair a model's outputs, and what it decided from them, with a table's labels."""
        ends = [decided[key] - outputs for key in ("prediction_low", "prediction_high") if key in decided]
        contract, decision = model.card.contract, model.card.binary_decision
        task = task_of(contract)
        labels, weights = task.label_values(table, contract), row_weights(table, contract)
        for names, values in ((contract.labels, labels), ([contract.weight or ""], weights)):
            _check_range(names, values, np.abs(values) < _LARGEST_LABEL, f"finite numbers below {_LARGEST_LABEL:g}")
        _check_range(contract.labels, labels, task.loss.is_valid(labels), task.loss.valid_labels)
        return cls(
            task,
            labels,
            outputs,
            weights,
            positive=contract.classes.index(decision.positive_class) if decision else None,
            decide=model.decide,
            keys=_keys(table, contract),
            times=_times(table, contract),
            bounds=np.stack(ends, axis=1) if ends else None,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays
        }
        return replace(parts[0], **arrays)

    @property
    def _arrays(self) -> dict[str, Any]:
        names = ("labels", "outputs", "weights", "known_predictions", "keys", "times", "bounds")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self._arrays.values())

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: values[rows] for name, values in self._arrays.items()})

    def with_outputs(self, outputs: np.ndarray) -> Self:
        return replace(self, outputs=outputs)

    def guessed(self, outputs: Sequence[float]) -> Self:
        """Give every row the same outputs, without the model's decision rule."""
        return replace(self, outputs=np.broadcast_to(outputs, self.outputs.shape), decide=None, bounds=None)

    @functools.cached_property
    def decided(self) -> Mapping[str, np.ndarray]:
        if self.known_predictions is not None:
            return {"prediction": self.known_predictions}
        return self.decide(self.outputs) if self.decide else {"prediction": np.asarray(self.task.predict(self.outputs))}

    @property
    def predicted(self) -> np.ndarray:
        return self.decided["prediction"]

    @property
    def headline_columns(self) -> Sequence[int]:
        """The outputs that a metric is the mean over: a binary task's positive class alone, or else all."""
        return range(self.outputs.shape[1]) if self.positive is None else [self.positive]

    @property
    def errors(self) -> np.ndarray:
        return self.task.loss.errors(self.outputs, self.labels)

    @property
    def loss(self) -> float:
        """The metric that the task's loss names."""
        return float(self.task.loss.metric_from_mean(np.average(self.errors, axis=0, weights=self.weights)).mean())

    @property
    def hits(self) -> np.ndarray:
        """1 for each row whose class is predicted and 0 for the others, or the share of its labels that are right."""
        if self.task.is_single_label:
            return (self.predicted == self.labels).astype(float)
        return (self.predicted == self.truth).mean(axis=1)

    @property
    def truth(self) -> np.ndarray:
        return self.task.label_matrix(self.labels, self.outputs.shape[1])

    def truth_of(self, column: int) -> np.ndarray:
        return self.task.label_column(self.labels, column)


def _check_range(names: Sequence[str], values: np.ndarray, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        raise DataError(
            f"A value of {listed(names)} cannot be scored.",
            expected=expected,
            found=f"{values[~is_valid][0]:g}",
            fix="correct those rows, or leave the value blank",
        )


def _keys(table: pa.Table, contract: Contract) -> np.ndarray | None:
    if (key := contract.split_key) not in table.column_names or key is None:
        return None
    keys, is_blank = hash_rows(table, [key]), arrow.is_missing(arrow.whole(table[key]))
    # As in the split, a row with no key stands alone.
    return np.where(is_blank, hash_rows(table, table.column_names), keys) if is_blank.any() else keys


def _times(table: pa.Table, contract: Contract) -> np.ndarray | None:
    if contract.split_time not in table.column_names:
        return None
    return np.nan_to_num(as_times(table[contract.split_time]), nan=-np.inf)


class _KeyedRows(NamedTuple):
    keys: np.ndarray
    scored: ScoredRows
    features: pa.Table

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.scored.nbytes + self.features.nbytes

    def below(self, cutoff: float) -> "_KeyedRows":
        chosen = np.flatnonzero(self.keys < cutoff)
        features = self.features.take(chosen) if self.features.num_columns else self.features
        return _KeyedRows(self.keys[chosen], self.scored[chosen], features)


class Reservoir:
    """Gives each row a random key, and past `max_bytes` keeps only the rows with the lowest keys."""

    def __init__(self, max_bytes: int, columns: Sequence[str], random: np.random.Generator) -> None:
        self._max_bytes = max_bytes
        self._columns = list(columns)
        self._random = random
        self._cutoff = 1.0
        self._parts: list[_KeyedRows] = []
        self._bytes = 0

    def add(self, scored: ScoredRows, features: pa.Table) -> None:
        part = _KeyedRows(self._random.random(len(scored)), scored, features.select(self._columns)).below(self._cutoff)
        self._parts.append(part)
        self._bytes += part.nbytes
        while self._bytes > self._max_bytes and sum(len(part.keys) for part in self._parts) > 2:
            self._cutoff = float(np.quantile(np.concatenate([part.keys for part in self._parts]), 0.75))
            for index, part in enumerate(self._parts):
                self._parts[index] = part.below(self._cutoff)
            self._bytes = sum(part.nbytes for part in self._parts)

    def scored(self) -> ScoredRows:
        return ScoredRows.joined([part.scored for part in self._parts])

    def features(self) -> pa.Table:
        return pa.concat_tables([part.features for part in self._parts])
