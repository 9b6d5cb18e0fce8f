"""Learning from a sample of the training rows how each column varies from one stretch of them to another."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from shapeline.components.lib.artifacts.history import Band, FeatureHistory, History, NumberHistory, SignalHistory
from shapeline.components.lib.core.contract import Feature

from .counters import find_counter
from .ranges import far_outside, log_sizes
from .sample import Sample
from .signals import BLANK, Signal, holds_lists, learn_patterns, signals_of, what_it_holds
from .stretches import FEWEST_ROWS_OF_A_KNOWN_VALUE, Stretches, runs
from .wording import shown_time

_MOST_KNOWN_STRINGS = 1000
_MOST_KNOWN_NUMBERS = 200
_MOST_CLASSES = 20
_SHORTEST_REGULAR_RUN = 20
_BANDS = {
    "value": ("blank", "mode", "other", "unseen", "far", "size", "mean"),
    "format": ("unseen",),
    "length": ("blank", "size", "mean"),
    "sum": ("mode", "other"),
    "pattern": ("mean",),
    "spread": ("mean",),
}


def learn_history(sample: Sample, features: Sequence[Feature], time: str | None, labels: Collection[str]) -> History:
    """Summarize the rows in the order of `time`.

    With none, the order may be the file's or that of its first column of dates, so whatever either shows is usual.
    """
    dates = (each for each in features if what_it_holds(each) == "dates" and not each.shape)
    clock = next((each for each in features if each.name == time), None) or next(dates, None)
    orders, stretches = [np.arange(len(sample))], Stretches(len(sample))
    history = History(
        rows=round(len(sample) * sample.stride),
        sizes=[size * sample.stride for size in stretches.sizes],
        periods=[f"row {round(start * sample.stride) + 1:,}" for start in stretches.period_starts.tolist()],
        features={},
    )
    if clock and np.isfinite(times := sample.times(clock)).mean() > 0.5:
        times = np.nan_to_num(times, nan=np.nanmin(times))
        by_time = np.argsort(times, kind="stable")
        orders = [by_time] if time or (by_time == orders[0]).all() else [by_time, *orders]
        history.time, history.time_range = clock.name, (float(times.min()), float(times.max()))
        history.moments, starts = len(np.unique(times)), times[by_time[stretches.period_starts]]
        history.periods = [shown_time(start, what_it_holds(clock)) for start in starts.tolist()]
    numbers = {}
    with np.errstate(all="ignore"):
        for feature in features:
            column, holds = sample.column(feature.name), what_it_holds(feature)
            own = FeatureHistory(holds=holds, is_list=holds_lists(feature), signals={})
            if own.is_list and holds == "numbers" and not feature.is_ragged:
                own.patterns = learn_patterns(column)
            for name, signal in signals_of(column, own).items():
                bands = (*_BANDS[name], *(["classes"] if name == "value" and feature.name in labels else []))
                own.signals[name] = _learn_signal(
                    [signal.take(each) for each in orders], bands, stretches, sample.stride
                )
                if holds == "numbers" and not own.is_list:
                    numbers[feature.name] = signal.by_row(signal.distinct)
            history.features[feature.name] = own
    history.ordered_pairs = _ordered_pairs(numbers, history)
    return history


def _learn_signal(
    in_orders: Sequence[Signal], bands: Sequence[str], stretches: Stretches, stride: float
) -> SignalHistory:
    signal = in_orders[0]
    counts, filled = signal.counts, int(signal.counts.sum())
    if not filled:
        return SignalHistory(rows=stretches.rows, filled=0, bands={"blank": Band(usual=1.0)})
    most = _MOST_KNOWN_NUMBERS if signal.is_numeric else _MOST_KNOWN_STRINGS
    ranked = np.argsort(-counts, kind="stable")[:most]
    known = ranked[counts[ranked] >= FEWEST_ROWS_OF_A_KNOWN_VALUE]
    learnt = SignalHistory(
        rows=stretches.rows,
        filled=filled,
        known=signal.distinct[known].tolist(),
        shares=(counts[known] / filled).round(5).tolist(),
    )
    mode = int(known[0]) if len(known) else BLANK
    for each in in_orders:
        for name, band in _bands(each, bands, known, stretches).items():
            if band.usual or band.low:
                learnt.bands[name] = learnt.bands[name].widened(band) if name in learnt.bands else band
        for name, limit in _run_limits(each.codes, mode, stride).items():
            learnt.run_limits[name] = max(learnt.run_limits.get(name, 0), limit)
        turns = len(runs(each.codes[each.codes != BLANK])[0])
        learnt.is_stepwise |= turns <= 1.2 * np.count_nonzero(counts) and turns <= filled / 5
    if signal.is_numeric:
        learnt.numbers = _number_history(in_orders)
    return learnt


def _bands(signal: Signal, wanted: Sequence[str], known: np.ndarray, stretches: Stretches) -> dict[str, Band]:
    codes, values = signal.codes, np.arange(len(signal.distinct))
    mode = int(known[0]) if len(known) else BLANK
    by_row = {"blank": (codes == BLANK).astype(np.float64), "mode": signal.by_row(values == mode)}
    if signal.is_numeric:
        by_row |= {"mean": signal.by_row(signal.distinct), "size": signal.by_row(log_sizes(signal.distinct))}
        if "far" in wanted:
            by_row["far"] = _far_from_the_other_half(by_row["mean"])
    by_row = {name: figures for name, figures in by_row.items() if name in wanted}
    if "classes" in wanted:
        by_row |= {f"class {rank}": signal.by_row(values == code) for rank, code in enumerate(known[:_MOST_CLASSES])}
    summaries, usual = {}, {}
    if by_row:
        means, overall = stretches.means(np.array(list(by_row.values())))
        summaries, usual = dict(zip(by_row, means, strict=True)), dict(zip(by_row, overall, strict=True))
    counts = signal.counts
    if "other" in wanted:
        summaries["other"] = stretches.top_shares(codes, mode)
        usual["other"] = np.where(values == mode, 0, counts).max() / counts.sum()
    if "unseen" in wanted:
        summaries["unseen"] = stretches.unseen_shares(codes, _known_from(signal, known))
        usual["unseen"] = 1 - counts[known].sum() / counts.sum()
    bands = stretches.bands(np.array(list(summaries.values())), np.array(list(usual.values())))
    return dict(zip(summaries, bands, strict=True))


def _known_from(signal: Signal, known: np.ndarray) -> np.ndarray:
    """Give the row at which each value had been seen often enough to be known; past the end if it never is."""
    rows = np.argsort(signal.codes, kind="stable")[np.count_nonzero(signal.codes == BLANK) :]
    firsts = np.cumsum(signal.counts) - signal.counts
    known_from = np.full(len(signal.distinct), len(signal.codes))
    known_from[known] = rows[firsts[known] + FEWEST_ROWS_OF_A_KNOWN_VALUE - 1]
    return known_from


def _far_from_the_other_half(numbers: np.ndarray) -> np.ndarray:
    """Mark the rows that the other half of the history would have taken for far outside its range."""
    marks = []
    halves = np.array_split(numbers, 2)
    for own, other in (halves, halves[::-1]):
        other = other[~np.isnan(other)]
        is_far = far_outside(own, other.min(), other.max(), _smallest(other)) if other.any() else np.zeros(len(own))
        marks.append(np.where(np.isnan(own), np.nan, is_far))
    return np.concatenate(marks)


def _smallest(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[numbers != 0])
    return float(sizes.min()) if len(sizes) else 0.0


def _run_limits(codes: np.ndarray, mode: int, stride: float) -> dict[str, float]:
    is_blank, blank_runs = runs((codes == BLANK).astype(np.int8))
    values, lengths = runs(codes[codes != BLANK])
    of_mode, of_others = lengths[values == mode], lengths[values != mode]
    mode_share = min(of_mode.sum() / lengths.sum(), 1 - 1e-9)
    by_chance = np.log(len(of_mode) + 1) / -np.log(max(mode_share, 1e-9))
    # Spells that are longer than chance makes them, such as dry weather, also vary more in length.
    clumping = np.clip(of_mode.max(initial=0) / max(1.0, by_chance), 1, 3)
    return {
        "blank": _run_limit(blank_runs[is_blank == 1], 3, stride),
        "mode": _run_limit(of_mode, 2.5 * clumping, stride),
        # A value that has only just begun its turn says nothing of how long a turn is.
        "other": _run_limit(of_others if len(of_others) > 2 else lengths, 3, stride),
    }


def _run_limit(lengths: np.ndarray, factor: float, stride: float) -> float:
    """Allow several times the longest run, but little more where a rule seems to end them, as a weekend does."""
    longest = np.sort(lengths)[-5:]
    if len(longest) == 5 and longest[0] >= _SHORTEST_REGULAR_RUN:
        is_typical = np.median(lengths) >= 0.6 * longest[-1]
        factor = 1.3 if longest[0] >= 0.95 * longest[-1] else 2 if is_typical else factor
    return round(factor * ((longest[-1] - 1) * stride + 1)) if len(longest) else 0


def _number_history(in_orders: Sequence[Signal]) -> NumberHistory:
    series = [each.distinct[each.codes[each.codes != BLANK]] for each in in_orders]
    ordered = np.sort(series[0])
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
        log_deviation=float(log_sizes(ordered[ordered != 0]).std()) if ordered.any() else 0.0,
        is_whole=is_whole,
        edges=edges.tolist(),
        shares=(counts / len(ordered)).round(5).tolist(),
        counter=find_counter(series, is_whole),
    )


def _ordered_pairs(numbers: Mapping[str, np.ndarray], history: History) -> list[tuple[str, str]]:
    """Compare each column with the next few in size. Counters are left out, as they overtake other columns."""
    own = {name: history.features[name].signals["value"] for name in numbers}
    ranges = {name: each.numbers for name, each in own.items() if each.numbers and not _overtakes(each.numbers)}
    names = sorted(ranges, key=lambda name: own[name].band("mean").usual)
    pairs = []
    for position, lower in enumerate(names):
        for higher in itertools.islice(names, position + 1, position + 6):
            below, above = (numbers[lower] < numbers[higher]).sum(), (numbers[lower] > numbers[higher]).sum()
            if ranges[lower].high > ranges[higher].low and below >= 50 and above <= 0.01 * below:
                pairs.append((lower, higher))
    return pairs


def _overtakes(numbers: NumberHistory) -> bool:
    return numbers.counter is not None and numbers.counter.restarts
