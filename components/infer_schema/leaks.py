"""Detecting label leakage: a column that predicts the label in nearly every row, or is filled only for one class."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.schema_notes import Leak
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature, class_name
from shapeline.components.lib.core.wording import quoted
from shapeline.components.lib.schema.kinds import is_entity_id
from shapeline.components.lib.tasks import task_of

_MAX_ROWS = 5_000
_MIN_ROWS = 30
_MIN_CLASS_ROWS = 10
_MAX_LABELS = 5
_MAX_CELLS = 2_000_000
# A column is an exact leak if it leaves less than this share of the label's variation unexplained.
_MAX_CLASS_UNEXPLAINED = 0.02
_MAX_TARGET_UNEXPLAINED = 0.002
_NEARLY_ALL = 0.94
"""Low enough that a sample of a column which is right in 97% of rows stays above it."""
_NEIGHBOURS = 3


def find_leaks(sample: pa.Table, contract: Contract, features: Sequence[Feature]) -> Iterator[Leak]:
    """Try each feature alone against each label that has one value in a row."""
    labels = [name for name in contract.labels if set(contract.feature(name).shape) <= {1}]
    remaining = {each.name: each for each in features if each.name != contract.split_key and not each.encoded_image}
    for label in labels[:_MAX_LABELS]:
        rows, values = _labelled_rows(sample, label, contract)
        if len(rows) < _MIN_ROWS:
            continue
        target = _ClassLabel(values) if task_of(contract).is_classification else _NumericLabel(values)
        for feature in list(remaining.values()):
            if evidence := _evidence(feature, arrow.whole(sample[feature.name].take(rows)), target):
                del remaining[feature.name]
                yield Leak(column=feature.name, label=label, evidence=evidence, kind=feature.kind)


def _labelled_rows(sample: pa.Table, label: str, contract: Contract) -> tuple[np.ndarray, pa.Array]:
    """Choose the rows to look at, keeping rare classes whole, and give their labels."""
    column = arrow.whole(sample[label])
    values, offsets = arrow.levels(column)[-1]
    # Shuffled, or rows that tie in a column would keep the order of a file that is sorted by label.
    rows = np.random.default_rng(0).permutation(np.flatnonzero((np.diff(offsets) == 1) & ~arrow.is_missing(column)))
    if contract.split_key and len(rows):
        keys, codes = _codes(arrow.whole(sample[contract.split_key]).take(rows)), _codes(values.take(offsets[rows]))
        firsts = np.unique(np.c_[keys, codes], axis=0, return_index=True)[1]
        # Where each key has one label, whatever describes the key would seem to leak that label.
        if len(firsts) <= 1.1 * len(np.unique(keys)):
            rows = rows[np.sort(firsts)]
    if task_of(contract).is_classification and len(rows) > _MAX_ROWS:
        codes = _codes(values.take(offsets[rows]))
        order = np.argsort(codes, kind="stable")
        place_in_class = np.arange(len(rows)) - np.searchsorted(codes[order], codes[order])
        rows = rows[np.sort(order[np.argsort(place_in_class, kind="stable")[:_MAX_ROWS]])]
    return rows[:_MAX_ROWS], values.take(offsets[rows[:_MAX_ROWS]])


def _codes(values: pa.Array) -> np.ndarray:
    """Number the distinct values from 1, with 0 for a blank."""
    return pc.dictionary_encode(values).indices.fill_null(-1).to_numpy() + 1


def _evidence(feature: Feature, column: pa.Array, target: "_ClassLabel | _NumericLabel") -> str:
    is_filled = ~arrow.is_missing(column)
    if evidence := target.leak_by_missingness(is_filled):
        return evidence
    # A model that knows each patient's label has no leak: evaluate says that its metrics hold for known ids.
    if feature.shape or feature.kind not in ("number", "category", "ignore") or is_entity_id(feature):
        return ""
    if feature.kind == "category" or feature.is_textual or feature.is_timestamp:
        return target.leak_by_value(_codes(column), is_ordered=False)
    numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return target.leak_by_value(
        np.unique(np.where(is_filled, numbers, -np.inf), return_inverse=True)[1], is_ordered=True
    )


def _label_differences(codes: np.ndarray, is_ordered: bool, target: np.ndarray) -> np.ndarray:
    """Sort the rows by a column, and give the label's change from each row to the next. Categories stay apart."""
    order = np.argsort(codes, kind="stable")
    steps = np.diff(target[order])
    return steps if is_ordered else steps[np.diff(codes[order]) == 0]


class _ClassLabel:
    """Each test returns its evidence, or "". A column comes as codes: ranks if it is ordered, and else any numbers."""

    def __init__(self, values: pa.Array) -> None:
        encoded = pc.dictionary_encode(values)
        self.names = [quoted(class_name(value)) for value in encoded.dictionary.to_pylist()]
        self.labels = encoded.indices.to_numpy().astype(np.int64)
        self.sizes = np.bincount(self.labels)
        self.class_weights = 1 / np.maximum(self.sizes, _MIN_CLASS_ROWS)
        self.weights = self.class_weights[self.labels] / (self.class_weights @ self.sizes)
        """Each class weighs the same, or a column would seem to predict a label that is nearly always one class."""

    def leak_by_missingness(self, is_filled: np.ndarray) -> str:
        if is_filled.all():
            return ""
        if name := self._class_marked_by(is_filled, min_share=0.25):
            return f"it is filled almost only where the label is {name}"
        name = self._class_marked_by(~is_filled)
        return f"it is blank almost only where the label is {name}" if name else ""

    def _class_marked_by(self, is_marked: np.ndarray, min_share: float = 0.9) -> str:
        """Name the class that has the mark in nearly all its rows and others seldom, or in many and others never."""
        marked = np.bincount(self.labels, is_marked, len(self.sizes))
        share, others = marked / self.sizes, len(self.labels) - self.sizes
        false_positives = marked.sum() - marked
        false_positive_rate = false_positives / np.maximum(others, 1)
        # Among many classes, a low false positive rate can still outnumber the class's own rows.
        are_few = (false_positives <= marked) | (len(self.sizes) == 2)
        is_nearly = (share >= 0.9) & (false_positive_rate <= 1 - _NEARLY_ALL) & are_few
        is_only = (share >= min_share) & (false_positive_rate <= 0.01 * share) & (false_positives <= 0.05 * marked)
        has_rows = (marked >= _MIN_CLASS_ROWS) & (share * others >= _MIN_CLASS_ROWS)
        found = np.flatnonzero((is_nearly | is_only) & has_rows)
        return self.names[found[0]] if len(found) else ""

    def leak_by_value(self, codes: np.ndarray, is_ordered: bool) -> str:
        if np.count_nonzero(self.sizes >= _MIN_CLASS_ROWS) > 1 and (
            share := self._leave_one_out_accuracy(codes, is_ordered)
        ):
            return f"it alone predicts {share:.0%} of the rows"
        if self._is_exact(codes, is_ordered):
            return "it alone predicts nearly every row"
        counts = np.bincount(codes)
        # An amount or a reason is often written as 0 or `none` in place of a blank.
        if np.count_nonzero(counts) > 2 and (name := self._class_marked_by(codes != counts.argmax())):
            return f"it has one value in almost all rows but those where the label is {name}"
        return ""

    def _is_exact(self, codes: np.ndarray, is_ordered: bool) -> bool:
        steps, shares = _label_differences(codes, is_ordered, self.labels), self.sizes / len(self.labels)
        # Even a perfectly sorted label changes once between each class and the next.
        unavoidable = len(shares) - 1 if is_ordered else 0
        by_chance = (1 - shares @ shares) * len(steps) - unavoidable
        has_pairs = len(steps) >= len(codes) / 2 and by_chance >= 10
        return bool(has_pairs and np.count_nonzero(steps) - unavoidable < _MAX_CLASS_UNEXPLAINED * by_chance)

    def _leave_one_out_accuracy(self, codes: np.ndarray, is_ordered: bool) -> float:
        """Give the balanced accuracy of predicting each row from others with its value, or 0 if that is no leak."""
        width = len(self.sizes)
        value_weights = np.bincount(codes, self.weights)
        positions = (value_weights.cumsum() - value_weights / 2)[codes]
        if is_ordered:
            bins = min(30 * width, len(codes) // 5)
            codes = np.unique((positions * bins).astype(int), return_inverse=True)[1]
        if (cells := (codes.max() + 1) * width) > _MAX_CELLS:
            return 0.0
        counts = np.bincount(codes * width + self.labels, minlength=cells).reshape(-1, width)
        votes = counts * self.class_weights
        predicted = votes.argmax(axis=1)
        own_votes = votes[codes, self.labels] - self.class_weights[self.labels]
        is_right = (predicted[codes] == self.labels) & (own_votes > np.sort(votes, axis=1)[:, -2][codes] + 1e-12)
        share = float(self.weights @ is_right)
        if share < _NEARLY_ALL or (is_ordered and self._is_a_measurement(codes, positions, predicted)):
            return 0.0
        return share

    def _is_a_measurement(self, bins: np.ndarray, positions: np.ndarray, predicted: np.ndarray) -> bool:
        """A strong real feature errs where two classes meet. A copy of the label errs anywhere, or nowhere."""
        width, edges = len(self.sizes), np.bincount(bins, self.weights).cumsum()[:-1]
        borders = edges[np.diff(predicted) != 0]
        is_wrong = predicted[bins] != self.labels
        if not len(borders) or len(borders) > 3 * width:
            return True
        is_far = np.abs(positions[is_wrong, None] - borders).min(axis=1) > 0.25 / width
        return bool(self.weights[is_wrong] @ is_far < 0.4 * self.weights[is_wrong].sum())


class _NumericLabel:
    """A regression's label, by rank."""

    def __init__(self, values: pa.Array) -> None:
        numbers = values.to_numpy(zero_copy_only=False)
        self.ranks = np.searchsorted(np.sort(numbers), numbers).astype(np.float64)
        self.tolerance = max(0.005 * len(numbers), _NEIGHBOURS + 1)
        self.by_chance = self._share_like_neighbours(self.ranks)
        mode = np.bincount(self.ranks.astype(int)).argmax()
        self.is_mode = _ClassLabel(pa.array(np.where(self.ranks == mode, "mode", "other")))
        self.mode = class_name(numbers[self.ranks == mode][0].item())
        self.has_common_mode = (self.ranks == mode).mean() >= 0.2

    def leak_by_missingness(self, is_filled: np.ndarray) -> str:
        """Catch a claim's date, which is filled only where its amount is not 0."""
        if self.has_common_mode and self.is_mode.leak_by_missingness(is_filled):
            return f"whether it is filled tells whether the label is {self.mode}"
        return ""

    def _share_like_neighbours(self, ranks: np.ndarray) -> float:
        """Give the share of rows whose label is near the median of those on both sides, which is robust to outliers."""
        windows = np.lib.stride_tricks.sliding_window_view(ranks, 2 * _NEIGHBOURS + 1)
        medians = np.sort(np.delete(windows, _NEIGHBOURS, axis=1), axis=1)[:, _NEIGHBOURS - 1 : _NEIGHBOURS + 1]
        return float(np.mean(np.abs(medians - windows[:, [_NEIGHBOURS]]).min(axis=1) <= self.tolerance))

    def leak_by_value(self, codes: np.ndarray, is_ordered: bool) -> str:
        steps = _label_differences(codes, is_ordered, self.ranks)
        if len(steps) < len(codes) / 2:
            return ""
        if np.mean(steps**2) < _MAX_TARGET_UNEXPLAINED * 2 * self.ranks.var():
            return "it alone predicts nearly every row"
        share = self._share_like_neighbours(self.ranks[np.argsort(codes, kind="stable")])
        is_leak = self.by_chance < 0.99 and 1 - share < 2 * (1 - _NEARLY_ALL) * (1 - self.by_chance)
        return f"it alone predicts {share:.0%} of the rows" if is_leak else ""
