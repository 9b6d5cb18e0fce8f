"""The one validator of whole columns: a batch of rows against a history, in training, `validate` and scoring."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.findings import Anomaly, Reason, Severity, Trend
from shapeline.components.lib.artifacts.history import FeatureHistory, History, Holds
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature

from .divergence import Distributions, compare
from .policy import remedy
from .privacy import public_feature_history
from .rules import codes, numbers, shares
from .rules.change import Change, Problem
from .rules.movement import movement, odd_cells
from .rules.swaps import find_swaps
from .sample import Sample
from .signals import BLANK, Signal, holds_lists, signals_of, what_it_holds
from .value_counts import ValueCounts

Rule = Callable[[Change], Problem | None]

_FALSE_ALARM_RATE = 1e-3
"""For each rule, over all columns."""
_FEWEST_LIKE_ROWS = 8
_MOVED = 0.05
"""About the divergence of a normal distribution whose mean moves by half a standard deviation."""

_REMEDIES: dict[Reason, str] = {
    "type": "check how the column was exported",
    "blank": "check the export or the join that fills it",
    "stuck": "check the export or the join that fills it",
    "sentinel": "if that value stands for no value, leave those cells blank or list it in data.missing",
    "unit": "check its unit and its source",
    "recoded": "check its codes and their spelling",
    "swapped": "check the order of the columns against the header",
    "length": "check whether the export cuts or pads it",
    "rearranged": "check what computes it",
    "rate": "check the join that gives the label",
}
_TITLES = {
    "blank": "blank",
    "mode": "the commonest value",
    "other": "one value",
    "unseen": "unseen values",
    "far": "far out of range",
}


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a sample's rows, to be judged together."""

    split: str
    rows: np.ndarray
    description: str = ""
    """Completes "In ..., feature 'x' is blank"; empty if it is all that was given."""

    def subject(self, column: str) -> str:
        return f"In {self.description}, feature {column!r}" if self.description else f"Feature {column!r}"


class Validator:
    """Compares the columns that a sample and a history both have."""

    def __init__(self, history: History, sample: Sample, features: Sequence[Feature], contract: Contract) -> None:
        self._history, self._sample, self._contract = history, sample, contract
        self._features = {each.name: each for each in features if _has_varied(history.features.get(each.name))}
        self._histories = {
            name: public_feature_history(history.features[name], feature, contract)
            for name, feature in self._features.items()
        }
        self._chance = _FALSE_ALARM_RATE / max(10, len(self._features))
        self._rows_in_its_time = functools.cache(self._count_rows_in_its_time)
        self._signals: dict[str, dict[str, Signal]] = {}
        self.retyped: list[Anomaly] = []
        """The columns that hold something else than they did, and so cannot be compared."""
        for name, feature in self._features.items():
            if (signals := _signals_like(feature, sample.column(name), history.features[name])) is None:
                self.retyped.append(_retyped(feature, history.features[name]))
            else:
                self._signals[name] = signals

    def _change(self, name: str, signal: str, batch: Batch) -> Change:
        rows = self._signals[name][signal].take(batch.rows)
        counts = ValueCounts.of(rows, self._sample.stride, self._sample.unreadable[name])
        own, like_rows = self._histories[name], min(counts.rows * counts.stride, self._rows_in_its_time(batch))
        holds = own.holds if signal == "value" else "text" if signal == "format" else "numbers"
        may_quote = signal != "sum" and not (signal == "value" and own.is_anonymous)
        change = Change(
            own.signals[signal], counts, holds, like_rows, self._history.size_index(like_rows), self._chance, may_quote
        )
        return shares.with_known_spellings(change) if signal == "value" and self._holds_classes(name) else change

    def _count_rows_in_its_time(self, batch: Batch) -> float:
        """A day of all customers is like a day of the few that were trained on, not like as many of their rows."""
        name = self._history.time
        if name is None or name not in self._signals or self._histories[name].is_anonymous:
            return math.inf
        clock = self._signals[name]["value"]
        times = clock.distinct[clock.take(batch.rows).counts > 0]
        # Where each row had a time of its own, one time in all rows is a fault, and no short span.
        had_own_times = self._history.moments > self._histories[name].signals["value"].rows / 2
        if len(times) < (2 if had_own_times else 1):
            return math.inf
        return max(_FEWEST_LIKE_ROWS, self._history.rows_in(times[-1] - times[0]))

    def _holds_classes(self, name: str) -> bool:
        return name in self._contract.labels and self._contract.task in ("binary", "multiclass")

    def broken(self, batch: Batch) -> list[Anomaly]:
        """Find what a faulty export or join does and the world does not: at most one anomaly for each column."""
        found, scalars = {}, {}
        with np.errstate(all="ignore"):
            for name, signals in self._signals.items():
                feature, known = self._features[name], self._histories[name].signals
                changes = {signal: self._change(name, signal, batch) for signal in signals if signal in known}
                for signal, rule in self._rules(feature, changes):
                    if problem := rule(changes[signal]):
                        found[name] = self._anomaly(name, signal, changes[signal], problem, batch, "error")
                        break
                if not feature.shape and not self._histories[name].is_anonymous:
                    scalars[name] = changes["value"]
            values = {name: self._signals[name]["value"].take(batch.rows) for name in scalars}
            for name, problem in find_swaps(self._history, scalars, values).items():
                found[name] = self._anomaly(name, "value", scalars[name], problem, batch, "error")
        return list(found.values())

    def _rules(self, feature: Feature, changes: dict[str, Change]) -> Iterator[tuple[str, Rule]]:
        """Give the rules that suit each of a feature's signals, those that say most first."""
        for signal in ("length", "value") if feature.shape else ("value",):
            if signal in changes and changes[signal].batch.rows:
                yield signal, shares.blank
        by_signal: dict[str, Sequence[Rule]] = {
            "sum": [shares.stuck],
            "value": self._rules_of_values(feature, changes["value"].holds),
            "format": [] if feature.kind == "text" or self._holds_classes(feature.name) else [codes.reformatted],
            "length": [numbers.cut_or_padded] if feature.shape or feature.kind == "text" else [],
            "pattern": [numbers.rearranged],
            "spread": [numbers.rearranged],
        }
        for signal, rules in by_signal.items():
            if signal in changes and changes[signal].batch.filled and changes[signal].history.filled:
                yield from ((signal, rule) for rule in rules)

    def _rules_of_values(self, feature: Feature, holds: Holds) -> list[Rule]:
        if self._holds_classes(feature.name):
            return [shares.stuck, shares.class_rates, codes.recoded]
        if holds == "bytes" or self._histories[feature.name].is_anonymous:
            return [shares.stuck, shares.spike]
        if holds == "text":
            return [shares.stuck, codes.respelled, codes.recoded, codes.permuted, shares.spike]
        if holds == "dates":
            return [shares.stuck, numbers.sentinel, numbers.far_out, shares.spike]
        of_size = [numbers.sentinel, numbers.unit, numbers.displaced, numbers.far_out]
        return [shares.stuck, *of_size, codes.recoded, codes.permuted, shares.spike]

    def distributions(self, batch: Batch) -> dict[str, Distributions]:
        """Compare the columns that have a distribution to speak of, which leaves out dates, prose and image files."""
        compared = {}
        for name in self._signals:
            change = self._change(name, "value", batch)
            if change.holds in ("numbers", "text") and change.may_quote and change.batch.rows and change.history.filled:
                compared[name] = compare(change.history, change.batch)
        return compared

    def moves_on(self, name: str, batch: Batch) -> bool:
        """Whether a column is a counter or a calendar, whose distribution is never the same twice."""
        change = self._change(name, "value", batch)
        return change.history.is_stepwise or bool(change.moved_on.any())

    def moved(self, batch: Batch, distributions: dict[str, Distributions], reference: str) -> list[Anomaly]:
        """Report what has changed as real data does, and single cells that are unlike any before."""
        found = []
        with np.errstate(all="ignore"):
            for name, compared in distributions.items():
                change = self._change(name, "value", batch)
                has_moved = compared.divergence > _MOVED + compared.noise
                if problem := movement(change, compared.largest_change(reference)) if has_moved else odd_cells(change):
                    found.append(self._anomaly(name, "value", change, problem, batch, "warning"))
        return found

    def trend(self, name: str, batch: Batch) -> Trend | None:
        change = self._change(name, "value", batch)
        return self._trend("value", change, movement(change, ""))

    def _anomaly(
        self, name: str, signal: str, change: Change, problem: Problem, batch: Batch, severity: Severity
    ) -> Anomaly:
        return Anomaly(
            feature=name,
            splits=[batch.split],
            severity=severity,
            summary=f"{batch.subject(name)} {problem.phrase}.",
            expected=problem.expected,
            found=problem.found,
            fix=remedy(name, _REMEDIES[problem.reason]) if severity == "error" else "",
            reason=problem.reason,
            trend=self._trend(signal, change, problem),
        )

    def _trend(self, signal: str, change: Change, problem: Problem) -> Trend | None:
        periods, is_mean = self._history.periods, problem.band == "mean"
        if not periods or not np.isfinite(problem.value) or (is_mean and change.holds == "dates"):
            return None
        band, (low, _, high) = change.history.band(problem.band), change.limits(problem.band)
        mean = {"value": "mean", "length": "mean length"}.get(signal, "likeness")
        return Trend(
            title=mean if is_mean else _TITLES.get(problem.band, "the class"),
            periods=periods,
            history=band.timeline or [band.usual] * len(periods),
            low=low,
            high=high,
            new=problem.value,
            is_share=not is_mean,
        )


def _has_varied(history: FeatureHistory | None) -> bool:
    """A column that was constant, such as the year, says nothing of what it may become. No model has learnt from it."""
    if history is None:
        return False
    value = history.signals["value"]
    blank, mode = value.band("blank").usual, value.band("mode").usual
    return history.is_list or (blank < 1 and (blank > 0 or mode < 1 or not value.run_limits.get("mode")))


def _signals_like(feature: Feature, column: pa.Array, history: FeatureHistory) -> dict[str, Signal] | None:
    """Read a column as what its history holds, or give None if it cannot be. One `00501` turns numbers into text."""
    holds = what_it_holds(feature)
    if column.null_count == len(column):
        blanks = {name: np.array([], float if own.numbers else object) for name, own in history.signals.items()}
        return {name: Signal(np.full(len(column), BLANK), nothing) for name, nothing in blanks.items()}
    if not history.signals["value"].filled:
        # All that can be compared is which rows are blank.
        return {"value": Signal(np.where(arrow.is_missing(column), BLANK, 0), np.array([""], object))}
    is_convertible = holds == history.holds or {holds, history.holds} == {"numbers", "text"}
    if not is_convertible or pa.types.is_list(column.type) != history.is_list:
        return None
    signals = signals_of(column, history)
    was_text = holds == "text" and history.holds == "numbers" and not history.is_list
    return None if was_text and signals["value"].counts.sum() < 0.9 * (len(column) - column.null_count) else signals


def _retyped(feature: Feature, history: FeatureHistory) -> Anomaly:
    def described(holds: str, is_list: bool) -> str:
        return f"lists of {holds}" if is_list else holds

    return Anomaly(
        feature=feature.name,
        splits=[],
        severity="error",
        summary=f"Feature {feature.name!r} has changed its type since the baseline.",
        expected=described(history.holds, history.is_list),
        found=described(what_it_holds(feature), holds_lists(feature)),
        fix=remedy(feature.name, _REMEDIES["type"]),
        reason="type",
    )
