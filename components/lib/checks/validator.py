"""The one validator of whole columns: a sample against a history, in training, `validate` and scoring."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.findings import Anomaly, Reason, Shift, Trend
from shapeline.components.lib.artifacts.history import FeatureHistory, History, ValueType
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.tasks import task_of

from .descriptors import BLANK, Descriptor, descriptors_of, is_list, value_type
from .policy import Policy, fix_or_allow, key_to_allow
from .privacy import public_feature_history
from .rules import categories, numbers, shares
from .rules.comparison import ColumnComparison, RuleFailure, ValueCounts
from .rules.drift import Histograms, describe_drift, rare_values
from .rules.swaps import find_swaps
from .sample import Sample

Rule = Callable[[ColumnComparison], RuleFailure | None]
LimitKey = Literal["max_drift", "max_skew"]

_FALSE_ALARM_RATE = 1e-3
"""For each rule, over all columns."""
_MIN_WINDOW_ROWS = 8

_FIXES: dict[Reason, str] = {
    "type": "check how the column was exported",
    "blank": "check the export or the join that fills it",
    "stuck": "check the export or the join that fills it",
    "sentinel": "if that value stands for no value, leave those cells blank or list it in data.missing",
    "unit": "check its unit and its source",
    "recoded": "check its codes and their spelling",
    "swapped": "check the order of the columns against the header",
    "length": "check whether the export truncates or pads it",
    "rearranged": "check what computes it",
    "rate": "check the join that gives the label",
}
"""The reasons that mean a broken column. The others are warnings."""
_CHART_TITLES = {
    "blank": "blank",
    "mode": "the commonest value",
    "other": "one value",
    "unseen": "unseen values",
    "far": "far out of range",
}


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of a sample's rows, which are validated together."""

    split: str
    rows: np.ndarray
    description: str = ""
    """Completes "In ..., feature 'x' is blank"; empty for all the rows."""

    def subject(self, column: str) -> str:
        return f"In {self.description}, feature {column!r}" if self.description else f"Feature {column!r}"


@dataclass
class ColumnFindings:
    anomalies: list[Anomaly] = field(default_factory=list)
    shifts: list[Shift] = field(default_factory=list)


class Validator:
    """Compares the columns that a sample and a history both have. `reference` names the history in messages."""

    def __init__(
        self, history: History, reference: str, sample: Sample, features: Sequence[Feature], contract: Contract
    ) -> None:
        self._history, self._reference, self._sample, self._contract = history, reference, sample, contract
        self._features = {each.name: each for each in features if _has_varied(history.features.get(each.name))}
        self._histories = {
            name: public_feature_history(history.features[name], feature, contract)
            for name, feature in self._features.items()
        }
        self._alpha = _FALSE_ALARM_RATE / max(10, len(self._features))
        self._rows_in_same_time_span = functools.cache(self._count_rows_in_same_time_span)
        self._descriptors: dict[str, dict[str, Descriptor]] = {}
        self._type_changes: list[Anomaly] = []
        for name, feature in self._features.items():
            if (descriptors := _descriptors_like(feature, sample.column(name), history.features[name])) is None:
                self._type_changes.append(_type_change(feature, history.features[name]))
            else:
                self._descriptors[name] = descriptors

    def validate(
        self, subsets: Sequence[Subset], policy: Policy, limit_key: LimitKey, probes: Sequence[Subset] = ()
    ) -> ColumnFindings:
        """Find broken columns, drift, and drift past the limit that `limit_key` sets.

        A column is reported for the first subset that shows it. `probes` are only searched for broken columns.
        """
        warnings, over_limit = [], []
        shifts: dict[tuple[str, str], Shift] = {}
        with np.errstate(all="ignore"):
            broken = [each for subset in (*subsets, *probes) for each in self._find_broken(subset)]
            for subset in subsets:
                for name, column in self._with_distributions(subset):
                    histograms = Histograms.of(column.history, column.batch)
                    limit, key = _divergence_limit(name, column, policy, limit_key)
                    shift = Shift(feature=name, split=subset.split, divergence=histograms.divergence, threshold=limit)
                    if shift.exceeded:
                        over_limit.append(self._over_limit(shift, column, histograms, subset, key))
                    if warning := self._warning(column, histograms):
                        warnings.append(self._anomaly(name, "value", column, warning, subset))
                    if shift.divergence > shifts.setdefault((name, subset.split), shift).divergence:
                        shifts[name, subset.split] = shift
        limited = {each.feature for each in over_limit}
        anomalies = [*self._type_changes, *broken, *(each for each in warnings if each.feature not in limited)]
        largest_first = sorted(shifts.values(), key=lambda shift: -shift.divergence)
        return ColumnFindings([*_first_per_column(anomalies), *_first_per_column(over_limit)], largest_first)

    def _compare(self, name: str, descriptor: str, subset: Subset) -> ColumnComparison:
        history, rows = self._histories[name], self._descriptors[name][descriptor].take(subset.rows)
        counts = ValueCounts.of(rows, self._sample.stride, self._sample.unreadable[name])
        window_rows = min(counts.rows * counts.stride, self._rows_in_same_time_span(subset))
        column = ColumnComparison(
            history=history.signals[descriptor],
            batch=counts,
            holds=history.holds if descriptor == "value" else "text" if descriptor == "format" else "numbers",
            window_rows=window_rows,
            size_index=self._history.size_index(window_rows),
            alpha=self._alpha,
            may_quote=descriptor != "sum" and not (descriptor == "value" and history.is_anonymous),
        )
        return shares.with_known_spellings(column) if descriptor == "value" and self._is_class_label(name) else column

    def _count_rows_in_same_time_span(self, subset: Subset) -> float:
        """A day of all customers is like a day of the few that were trained on, not like as many of their rows."""
        name = self._history.time
        if name is None or name not in self._descriptors:
            return math.inf
        if self._histories[name].is_anonymous and not self._contract.only_feeds_transform(self._features[name]):
            return math.inf
        time = self._descriptors[name]["value"]
        times = time.distinct[time.take(subset.rows).counts > 0]
        # Where each row had a time of its own, one time in all rows is a fault, and no short span.
        had_own_times = self._history.moments > self._histories[name].value.rows / 2
        if len(times) < (2 if had_own_times else 1):
            return math.inf
        return max(_MIN_WINDOW_ROWS, self._history.rows_in(times[-1] - times[0]))

    def _is_class_label(self, name: str) -> bool:
        return name in self._contract.labels and task_of(self._contract).is_single_label

    def _follows_from_checked_columns(self, feature: Feature) -> bool:
        """A derived column breaks only if a raw one does. It shows what the history of a private one cannot."""
        sources = [self._histories.get(name) for name in feature.derived.sources] if feature.derived else []
        return bool(sources) and not any(each and each.is_anonymous for each in sources)

    def _find_broken(self, subset: Subset) -> Iterable[Anomaly]:
        """Give at most one anomaly for each column."""
        anomalies, scalars = {}, {}
        for name, descriptors in self._descriptors.items():
            feature, history = self._features[name], self._histories[name]
            columns = {each: self._compare(name, each, subset) for each in descriptors if each in history.signals}
            if self._follows_from_checked_columns(feature):
                continue
            for descriptor, rule in self._rules(feature, columns):
                if failure := rule(columns[descriptor]):
                    anomalies[name] = self._anomaly(name, descriptor, columns[descriptor], failure, subset)
                    break
            if not feature.shape and not history.is_anonymous:
                scalars[name] = columns["value"]
        values = {name: self._descriptors[name]["value"].take(subset.rows) for name in scalars}
        for name, failure in find_swaps(self._history, scalars, values).items():
            # A file cannot swap derived columns, so what else was found explains them better.
            if not (self._features[name].derived and name in anomalies):
                anomalies[name] = self._anomaly(name, "value", scalars[name], failure, subset)
        return anomalies.values()

    def _rules(self, feature: Feature, columns: dict[str, ColumnComparison]) -> Iterator[tuple[str, Rule]]:
        """Yield the rules for each of a feature's descriptors, the most specific first."""
        for descriptor in ("length", "value") if feature.shape else ("value",):
            if descriptor in columns and columns[descriptor].batch.rows:
                yield descriptor, shares.blank
        by_descriptor: dict[str, Sequence[Rule]] = {
            "sum": [shares.stuck],
            "value": self._value_rules(feature, columns["value"].holds),
            "format": [] if feature.kind == "text" or self._is_class_label(feature.name) else [categories.reformatted],
            "length": [numbers.truncated_or_padded] if feature.shape or feature.kind == "text" else [],
            "pattern": [numbers.reordered],
            "spread": [numbers.reordered],
        }
        for descriptor, rules in by_descriptor.items():
            if descriptor in columns and columns[descriptor].batch.filled and columns[descriptor].history.filled:
                yield from ((descriptor, rule) for rule in rules)

    def _value_rules(self, feature: Feature, holds: ValueType) -> list[Rule]:
        if self._is_class_label(feature.name):
            return [shares.stuck, shares.class_rates, categories.recoded]
        if holds == "bytes" or self._histories[feature.name].is_anonymous:
            return [shares.stuck, shares.spike]
        if holds == "text":
            return [shares.stuck, categories.respelled, categories.recoded, categories.permuted, shares.spike]
        if holds == "dates":
            return [shares.stuck, numbers.sentinel, numbers.outliers, shares.spike]
        of_magnitude = [numbers.sentinel, numbers.rescaled, numbers.shifted, numbers.outliers]
        return [shares.stuck, *of_magnitude, categories.recoded, categories.permuted, shares.spike]

    def _with_distributions(self, subset: Subset) -> Iterator[tuple[str, ColumnComparison]]:
        """Yield the columns whose drift is measured, which leaves out dates, free text and image files."""
        for name in self._descriptors:
            column = self._compare(name, "value", subset)
            if column.holds in ("numbers", "text") and column.may_quote and column.batch.rows and column.history.filled:
                yield name, column

    def _warning(self, column: ColumnComparison, histograms: Histograms) -> RuleFailure | None:
        if histograms.has_drifted:
            return describe_drift(column, self._reference, histograms.largest_change(self._reference))
        return rare_values(column)

    def _anomaly(
        self, name: str, descriptor: str, column: ColumnComparison, failure: RuleFailure, subset: Subset
    ) -> Anomaly:
        is_broken, fix = failure.reason in _FIXES, _FIXES.get(failure.reason, "")
        if derived := self._features[name].derived:
            fix = f"check {listed(derived.sources)}, which it is computed from at {derived.place}"
        return Anomaly(
            feature=name,
            splits=[subset.split],
            severity="error" if is_broken else "warning",
            summary=f"{subset.subject(name)} {failure.problem}.",
            expected=failure.expected,
            found=failure.found,
            fix=fix_or_allow(name, fix) if is_broken else "",
            reason=failure.reason,
            trend=self._trend(descriptor, column, failure),
        )

    def _over_limit(
        self, shift: Shift, column: ColumnComparison, histograms: Histograms, subset: Subset, key: str
    ) -> Anomaly:
        return Anomaly(
            feature=shift.feature,
            splits=[subset.split],
            severity="error",
            summary=f"{subset.subject(shift.feature)} differs from {self._reference} by more than {key} allows.",
            expected=f"a Jensen-Shannon divergence of at most {shift.threshold:g}",
            found=f"{shift.divergence:.3f}; {histograms.largest_change(self._reference)}",
            fix=f"raise {key}, or set {key_to_allow(shift.feature)}",
            reason="divergence",
            trend=self._trend("value", column, describe_drift(column, self._reference)),
        )

    def _trend(self, descriptor: str, column: ColumnComparison, failure: RuleFailure) -> Trend | None:
        periods, is_mean = self._history.periods, failure.metric == "mean"
        if not periods or not np.isfinite(failure.value) or (is_mean and column.holds == "dates"):
            return None
        low, usual, high = column.range_of(failure.metric)
        mean_title = {"value": "mean", "length": "mean length"}.get(descriptor, "similarity")
        return Trend(
            title=mean_title if is_mean else _CHART_TITLES.get(failure.metric, "the class"),
            periods=periods,
            history=column.history.metric(failure.metric).timeline or [usual] * len(periods),
            low=low,
            high=high,
            new=failure.value,
            is_share=not is_mean,
        )


def _divergence_limit(name: str, column: ColumnComparison, policy: Policy, key: LimitKey) -> tuple[float | None, str]:
    """Give a column's limit, if it has one, and the key of the spec that sets it."""
    if key == "max_skew":
        return policy.options.max_skew, "validation.max_skew"
    if (own_limit := policy.checks_of(name).max_drift) is not None:
        return own_limit, f"features.{name}.max_drift"
    limit = policy.options.max_drift
    # A calendar or a counter would exceed any limit that is meant for all columns.
    is_exempt = limit is None or column.history.is_stepwise or column.next_values.any()
    return None if is_exempt else limit, "validation.max_drift"


def _first_per_column(anomalies: Sequence[Anomaly]) -> Iterable[Anomaly]:
    first: dict[str | None, Anomaly] = {}
    for anomaly in anomalies:
        first.setdefault(anomaly.feature, anomaly)
    return first.values()


def _has_varied(history: FeatureHistory | None) -> bool:
    """A constant column, such as the year, says nothing of what it may become. No model was trained on it."""
    if history is None:
        return False
    blank, mode = history.value.metric("blank").usual, history.value.metric("mode").usual
    return history.is_list or (blank < 1 and (blank > 0 or mode < 1 or not history.value.run_limits.get("mode")))


def _descriptors_like(feature: Feature, column: pa.Array, history: FeatureHistory) -> dict[str, Descriptor] | None:
    """Parse a column as its history's type, or give None if it cannot be. One `00501` turns numbers into text."""
    holds = value_type(feature)
    if column.null_count == len(column):
        dtypes = {name: float if each.numbers else object for name, each in history.signals.items()}
        return {name: Descriptor(np.full(len(column), BLANK), np.array([], dtype)) for name, dtype in dtypes.items()}
    if not history.value.filled:
        # All that can be compared is which rows are blank.
        return {"value": Descriptor(np.where(arrow.is_missing(column), BLANK, 0), np.array([""], object))}
    is_convertible = holds == history.holds or {holds, history.holds} == {"numbers", "text"}
    if not is_convertible or pa.types.is_list(column.type) != history.is_list:
        return None
    descriptors = descriptors_of(column, history)
    was_parsed = holds == "text" and history.holds == "numbers" and not history.is_list
    if was_parsed and descriptors["value"].counts.sum() < 0.9 * (len(column) - column.null_count):
        return None
    return descriptors


def _type_change(feature: Feature, history: FeatureHistory) -> Anomaly:
    return Anomaly(
        feature=feature.name,
        severity="error",
        summary=f"Feature {feature.name!r} has changed its type since the baseline.",
        expected=f"lists of {history.holds}" if history.is_list else history.holds,
        found=f"lists of {value_type(feature)}" if is_list(feature) else value_type(feature),
        fix=fix_or_allow(feature.name, _FIXES["type"]),
        reason="type",
    )
