"""A history for statistics that were stored without one, in format versions 1 and 2. They know nothing of order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.history import Band, Counter, FeatureHistory, History, SignalHistory
from shapeline.components.lib.artifacts.profile import FeatureProfile, SplitProfile
from shapeline.components.lib.core.contract import Feature

from .learn_history import learn_history
from .sample import Sample
from .signals import holds_lists, what_it_holds

_MOST_ROWS = 2000
_DAYS_OF_A_YEAR = 366


def history_from_profile(train: SplitProfile, features: Sequence[Feature]) -> History:
    """Learn from rows that are drawn to fit the profile. `features` say which columns are lists, dates or bytes."""
    rows, random = min(train.rows, _MOST_ROWS), np.random.default_rng(0)
    by_name = {feature.name: feature for feature in features}
    columns, drawn = {}, []
    for name, profile in train.features.items():
        if name not in by_name or what_it_holds(by_name[name]) in ("numbers", "text"):
            columns[name] = _draw(profile, rows).take(random.permutation(rows))
            drawn.append(Feature(name=name, dtype="string" if profile.top_values else "float64"))
    history = History(rows=0, sizes=[1], features={})
    if drawn:
        history = learn_history(Sample(pa.table(columns)), drawn, None, ())
    history.rows, history.periods, history.ordered_pairs = train.rows, [], []
    for name, own in history.features.items():
        own.is_list = name in by_name and bool(by_name[name].shape)
        own.signals = {"value": _allowing_for_order(own.signals["value"])}
    for feature in features:
        if feature.name not in history.features and (blanks := _share_of_blanks(train, feature)) is not None:
            history.features[feature.name] = _blanks_only(feature, blanks, train.rows)
    return history


def _share_of_blanks(train: SplitProfile, feature: Feature) -> float | None:
    """Without TFDV a profile has no features, and all that a model knows is whether a column had blanks."""
    if feature.name in train.features:
        return train.features[feature.name].missing / train.rows
    return None if train.features or feature.has_missing else 0.0


def _blanks_only(feature: Feature, share: float, rows: int) -> FeatureHistory:
    blanks = SignalHistory(rows=rows, filled=0, bands={"blank": Band(usual=share)})
    return FeatureHistory(holds=what_it_holds(feature), is_list=holds_lists(feature), signals={"value": blanks})


def _draw(profile: FeatureProfile, rows: int) -> pa.Array:
    filled = round(rows * profile.count / max(1, profile.count + profile.missing))
    ranks = (np.arange(filled) + 0.5) / max(1, filled)
    values: list[object] = []
    if profile.top_values:
        counts = np.cumsum([top.count for top in profile.top_values])
        total = counts[-1] if len(counts) >= (profile.unique or 0) else max(counts[-1], profile.count)
        chosen = np.searchsorted(counts / total, ranks).tolist()
        values = [profile.top_values[at].value if at < len(counts) else f"rare {row}" for row, at in enumerate(chosen)]
    elif profile.quantiles and filled:
        counts = np.cumsum([bucket.count for bucket in profile.quantiles])
        # The buckets may leave out the values that equal the minimum.
        total = max(counts[-1], profile.count * profile.min_values)
        points = np.array([profile.quantiles[0].low, *(bucket.high for bucket in profile.quantiles)])
        values = points[np.searchsorted((np.append(0, counts) + total - counts[-1]) / total, ranks)].tolist()
        values[0], values[-1] = points[0], points[-1]
    return pa.array([*values, *[None] * (rows - len(values))], pa.string() if profile.top_values else pa.float64())


def _allowing_for_order(signal: SignalHistory) -> SignalHistory:
    """Shuffled rows do not show that a column is a calendar, or has dry spells, so allow for both."""
    if (numbers := signal.numbers) and numbers.low < numbers.high:
        may_be_calendar = numbers.is_whole and numbers.low >= 0 and numbers.high <= _DAYS_OF_A_YEAR
        if may_be_calendar or signal.band("mode").usual > 0.5:
            signal.run_limits = {"blank": signal.run_limits["blank"]}
            signal.bands |= {"mode": Band(usual=1.0), "other": Band(usual=1.0)}
        if may_be_calendar and numbers.high - numbers.low < 1.5 * len(signal.known):
            ceiling = next(end for end in (12, 53, _DAYS_OF_A_YEAR) if numbers.high <= end)
            numbers.counter = Counter(ceiling=ceiling, restarts=True, was_seen_to_advance=False)
    return signal
