"""Learning the history: how each column's metrics vary between windows of the training rows."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from shapeline.components.lib.artifacts.history import (
    DescriptorHistory,
    FeatureHistory,
    History,
    MetricRange,
    NumberHistory,
)
from shapeline.components.lib.core.contract import Feature

from .counters import find_counter
from .descriptors import BLANK, Descriptor, descriptors_of, format_value, is_list, learn_patterns, value_type
from .sample import Sample
from .windows import Windows, run_lengths

MIN_VALUE_COUNT = 5
"""A value with fewer rows may identify a person, so it is not stored, and counts as unseen."""

_MAX_KNOWN_STRINGS = 1000
_MAX_KNOWN_NUMBERS = 200
_MAX_CLASSES = 20
_MIN_REGULAR_RUN = 20
_OUTLIER_WIDTHS = 3
_OUTLIER_FACTOR = 10
_METRICS = {
    "value": ("blank", "mode", "other", "unseen", "far", "size", "mean"),
    "format": ("unseen",),
    "length": ("blank", "size", "mean"),
    "sum": ("mode", "other"),
    "pattern": ("mean",),
    "spread": ("mean",),
}


def learn_history(
    sample: Sample, features: Sequence[Feature], time: str | None, labels: Collection[str], is_nfc: bool = True
) -> History:
    """Summarize the rows in the order of `time`.

    With none, the true order may be the file's or that of its first date column, so the ranges cover both.
    """
    dates = (each for each in features if value_type(each) == "dates" and not each.shape)
    time_feature = next((each for each in features if each.name == time), None) or next(dates, None)
    orders, windows = [np.arange(len(sample))], Windows(len(sample))
    history = History(
        rows=round(len(sample) * sample.stride),
        sizes=[size * sample.stride for size in windows.sizes],
        periods=[f"row {round(start * sample.stride) + 1:,}" for start in windows.period_starts.tolist()],
        features={},
    )
    if time_feature and np.isfinite(times := sample.times(time_feature)).mean() > 0.5:
        times = np.nan_to_num(times, nan=np.nanmin(times))
        by_time = np.argsort(times, kind="stable")
        orders = [by_time] if time or (by_time == orders[0]).all() else [by_time, *orders]
        history.time, history.time_range = time_feature.name, (float(times.min()), float(times.max()))
        history.moments, starts = len(np.unique(times)), times[by_time[windows.period_starts]]
        history.periods = [format_value(start, value_type(time_feature)) for start in starts.tolist()]
    numbers = {}
    with np.errstate(all="ignore"):
        for feature in features:
            column, holds = sample.column(feature.name), value_type(feature)
            own = FeatureHistory(holds=holds, is_list=is_list(feature), is_nfc=is_nfc, signals={})
            own.transform_digest = feature.derived.digest if feature.derived else ""
            if own.is_list and holds == "numbers" and not feature.is_ragged:
                own.patterns = learn_patterns(column)
            for name, descriptor in descriptors_of(column, own).items():
                metrics = (*_METRICS[name], *(["classes"] if name == "value" and feature.name in labels else []))
                orderings = [descriptor.take(order) for order in orders]
                own.signals[name] = _learn_descriptor(orderings, metrics, windows, sample.stride)
                if holds == "numbers" and not own.is_list:
                    numbers[feature.name] = descriptor.by_row(descriptor.distinct)
            history.features[feature.name] = own
    history.ordered_pairs = _ordered_pairs(numbers, history)
    return history


def blank_rate_history(feature: Feature, blank_rate: float, rows: int) -> FeatureHistory:
    """Make the history of a feature of which nothing else is known."""
    value = DescriptorHistory(rows=rows, filled=0, bands={"blank": MetricRange(usual=blank_rate)})
    return FeatureHistory(holds=value_type(feature), is_list=is_list(feature), signals={"value": value})


def range_width(low: float, high: float) -> float:
    """A range that is narrow beside its level counts as wider: a price index leaves its range with nothing wrong."""
    return max(high - low, abs(low) / 4, abs(high) / 4)


def is_far_outlier(numbers: np.ndarray, low: float, high: float, smallest: float) -> np.ndarray:
    """Mark numbers that lie several widths outside a range, or are a fraction of its `smallest` nonzero magnitude."""
    margin = _OUTLIER_WIDTHS * range_width(low, high)
    sign = 1 if low >= 0 else -1 if high <= 0 else 0
    is_tiny = (sign * numbers > 0) & (sign * numbers < smallest / _OUTLIER_FACTOR)
    return (numbers < low - margin) | (numbers > high + margin) | is_tiny


def log_magnitudes(numbers: np.ndarray) -> np.ndarray:
    """A change of unit shifts these. 0 is the same in any unit, and gives NaN."""
    return np.log(np.where(numbers == 0, np.nan, np.abs(numbers)))


def _learn_descriptor(
    orderings: Sequence[Descriptor], metrics: Sequence[str], windows: Windows, stride: float
) -> DescriptorHistory:
    descriptor = orderings[0]
    counts, filled = descriptor.counts, int(descriptor.counts.sum())
    if not filled:
        return DescriptorHistory(rows=windows.rows, filled=0, bands={"blank": MetricRange(usual=1.0)})
    most = _MAX_KNOWN_NUMBERS if descriptor.is_numeric else _MAX_KNOWN_STRINGS
    ranked = np.argsort(-counts, kind="stable")[:most]
    known = ranked[counts[ranked] >= MIN_VALUE_COUNT]
    history = DescriptorHistory(
        rows=windows.rows,
        filled=filled,
        known=descriptor.distinct[known].tolist(),
        shares=(counts[known] / filled).round(5).tolist(),
    )
    mode = int(known[0]) if len(known) else BLANK
    for each in orderings:
        for name, metric in _metric_ranges(each, metrics, known, windows).items():
            if metric.usual or metric.low:
                history.bands[name] = history.bands[name].union(metric) if name in history.bands else metric
        for name, limit in _run_limits(each.codes, mode, stride).items():
            history.run_limits[name] = max(history.run_limits.get(name, 0), limit)
        runs = len(run_lengths(each.codes[each.codes != BLANK])[0])
        history.is_stepwise |= runs <= 1.2 * np.count_nonzero(counts) and runs <= filled / 5
    if descriptor.is_numeric:
        history.numbers = _number_history(orderings)
    return history


def _metric_ranges(
    descriptor: Descriptor, wanted: Sequence[str], known: np.ndarray, windows: Windows
) -> dict[str, MetricRange]:
    codes, values = descriptor.codes, np.arange(len(descriptor.distinct))
    mode = int(known[0]) if len(known) else BLANK
    by_row = {"blank": (codes == BLANK).astype(np.float64), "mode": descriptor.by_row(values == mode)}
    if descriptor.is_numeric:
        by_row |= {
            "mean": descriptor.by_row(descriptor.distinct),
            "size": descriptor.by_row(log_magnitudes(descriptor.distinct)),
        }
        if "far" in wanted:
            by_row["far"] = _outliers_of_each_half(by_row["mean"])
    by_row = {name: by_row[name] for name in by_row if name in wanted}
    if "classes" in wanted:
        by_row |= {f"class {rank}": descriptor.by_row(values == code) for rank, code in enumerate(known[:_MAX_CLASSES])}
    by_window, usual = {}, {}
    if by_row:
        means, overall = windows.means(np.array(list(by_row.values())))
        by_window, usual = dict(zip(by_row, means, strict=True)), dict(zip(by_row, overall, strict=True))
    counts = descriptor.counts
    if "other" in wanted:
        by_window["other"] = windows.top_shares(codes, mode)
        usual["other"] = np.where(values == mode, 0, counts).max() / counts.sum()
    if "unseen" in wanted:
        by_window["unseen"] = windows.unseen_shares(codes, _known_from(descriptor, known))
        usual["unseen"] = 1 - counts[known].sum() / counts.sum()
    ranges = windows.ranges(np.array(list(by_window.values())), np.array(list(usual.values())))
    return dict(zip(by_window, ranges, strict=True))


def _known_from(descriptor: Descriptor, known: np.ndarray) -> np.ndarray:
    """Give the row at which each value had been seen often enough to be known; past the end if it never is."""
    rows = np.flatnonzero(np.isin(descriptor.codes, known, kind="table"))
    rows = rows[np.argsort(descriptor.codes[rows], kind="stable")]
    known_from = np.full(len(descriptor.distinct), len(descriptor.codes))
    known_from[known] = rows[np.searchsorted(descriptor.codes[rows], known) + MIN_VALUE_COUNT - 1]
    return known_from


def _outliers_of_each_half(numbers: np.ndarray) -> np.ndarray:
    """Mark the rows that are far outliers by the range of the other half of the rows."""
    marks = []
    halves = np.array_split(numbers, 2)
    for own, other in (halves, halves[::-1]):
        other = other[~np.isnan(other)]
        is_far = is_far_outlier(own, other.min(), other.max(), _smallest(other)) if other.any() else np.zeros(len(own))
        marks.append(np.where(np.isnan(own), np.nan, is_far))
    return np.concatenate(marks)


def _smallest(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[numbers != 0])
    return float(sizes.min()) if len(sizes) else 0.0


def _run_limits(codes: np.ndarray, mode: int, stride: float) -> dict[str, float]:
    is_blank, blank_runs = run_lengths((codes == BLANK).astype(np.int8))
    values, lengths = run_lengths(codes[codes != BLANK])
    of_mode, of_others = lengths[values == mode], lengths[values != mode]
    mode_share = min(of_mode.sum() / lengths.sum(), 1 - 1e-9)
    by_chance = np.log(len(of_mode) + 1) / -np.log(max(mode_share, 1e-9))
    # Runs that are longer than independent rows would give, such as dry weather, also vary more in length.
    burstiness = np.clip(of_mode.max(initial=0) / max(1.0, by_chance), 1, 3)
    return {
        "blank": _run_limit(blank_runs[is_blank == 1], 3, stride),
        "mode": _run_limit(of_mode, 2.5 * burstiness, stride),
        # One or two runs, which may have only just begun, say nothing of how long a run is.
        "other": _run_limit(of_others if len(of_others) > 2 else lengths, 3, stride),
    }


def _run_limit(lengths: np.ndarray, factor: float, stride: float) -> float:
    """Allow several times the longest run, but little more where a rule seems to end them, as a weekend does."""
    longest = np.sort(lengths)[-5:]
    if len(longest) == 5 and longest[0] >= _MIN_REGULAR_RUN:
        is_typical = np.median(lengths) >= 0.6 * longest[-1]
        factor = 1.3 if longest[0] >= 0.95 * longest[-1] else 2 if is_typical else factor
    return round(factor * ((longest[-1] - 1) * stride + 1)) if len(longest) else 0


def _number_history(orderings: Sequence[Descriptor]) -> NumberHistory:
    series = [each.distinct[each.codes[each.codes != BLANK]] for each in orderings]
    ordered = np.repeat(orderings[0].distinct, orderings[0].counts)
    edges = np.unique(ordered[np.arange(1, 10) * len(ordered) // 10])
    # A value that fills the top tenth would otherwise share its bin with those just below it.
    if edges[-1] == ordered[-1]:
        edges = np.union1d(edges, ordered[ordered < edges[-1]][-1:])
    counts = np.diff([0, *np.searchsorted(ordered, edges, side="right"), len(ordered)])
    is_whole = bool((ordered == np.round(ordered)).all())
    return NumberHistory(
        low=ordered[0],
        high=ordered[-1],
        smallest=_smallest(ordered),
        log_deviation=float(log_magnitudes(ordered[ordered != 0]).std()) if ordered.any() else 0.0,
        is_whole=is_whole,
        edges=edges.tolist(),
        shares=(counts / len(ordered)).round(5).tolist(),
        counter=find_counter(series, int(np.count_nonzero(orderings[0].counts)), is_whole),
    )


def _ordered_pairs(numbers: Mapping[str, np.ndarray], history: History) -> list[tuple[str, str]]:
    """Compare each column with the next few by mean. Calendars are left out, as they overtake other columns."""
    own = {name: history.features[name].value for name in numbers}
    ranges = {name: each.numbers for name, each in own.items() if each.numbers and not _is_calendar(each.numbers)}
    names = sorted(ranges, key=lambda name: own[name].metric("mean").usual)
    pairs = []
    for position, lower in enumerate(names):
        for higher in itertools.islice(names, position + 1, position + 6):
            below, above = (numbers[lower] < numbers[higher]).sum(), (numbers[lower] > numbers[higher]).sum()
            if ranges[lower].high > ranges[higher].low and below >= 50 and above <= 0.01 * below:
                pairs.append((lower, higher))
    return pairs


def _is_calendar(numbers: NumberHistory) -> bool:
    return numbers.counter is not None and numbers.counter.restarts
