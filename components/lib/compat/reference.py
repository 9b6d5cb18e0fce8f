"""What new data is validated against, for models and runs that were stored without a history or a schema folder."""

import sys
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import Histogram

from shapeline.components.lib.artifacts.history import Counter, DescriptorHistory, History, MetricRange
from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile, Profile, SplitProfile
from shapeline.components.lib.artifacts.run_parts import run_record_in
from shapeline.components.lib.checks.descriptors import value_type
from shapeline.components.lib.checks.history import blank_rate_history, learn_history
from shapeline.components.lib.checks.sample import Sample
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import pbtxt
from shapeline.components.lib.schema.statistics import by_name, finite_buckets, train_statistics

_MAX_ROWS = 2000
_DAYS_OF_A_YEAR = 366


def curated_schema_beside(model: Location) -> Schema | None:
    """A model in format version 1 has its schema beside it, and only the run's record says who wrote that."""
    record = run_record_in(model.parent) if model.name == "model" else None
    file = model.parent / pbtxt.SCHEMA_FILE
    return pbtxt.read_schema(file) if record and record["spec"].get("schema") and file.is_file() else None


def history_from_profile(statistics: Location, features: Sequence[Feature]) -> History:
    """Learn a history from synthetic rows that fit the train split's profile, in random order.

    `features` say which columns are lists, dates or bytes.
    """
    train = Profile.read(statistics).splits["train"]
    rows, random = min(train.rows, _MAX_ROWS), np.random.default_rng(0)
    known = {feature.name: feature for feature in features}
    in_tfdv = by_name(stored) if (stored := train_statistics(statistics)) else {}
    columns, drawn = {}, []
    for name, profile in train.features.items():
        if name not in known or value_type(known[name]) in ("numbers", "text"):
            quantiles = finite_buckets(in_tfdv[name], Histogram.QUANTILES)
            columns[name] = _synthetic_column(profile, quantiles, rows).take(random.permutation(rows))
            drawn.append(Feature(name=name, dtype="string" if profile.top_values else "float64"))
    history = History(rows=0, sizes=[1], features={})
    if drawn:
        history = learn_history(Sample(pa.table(columns)), drawn, None, (), is_nfc=False)
    history.rows, history.periods, history.ordered_pairs = train.rows, [], []
    for name, own in history.features.items():
        own.is_list = name in known and bool(known[name].shape)
        own.signals = {"value": _allowing_for_order(own.value)}
        if (numbers := own.value.numbers) and numbers.low <= 0 <= numbers.high and not numbers.is_whole:
            # Quantiles do not show how close to 0 the values came.
            numbers.smallest = min(numbers.smallest, sys.float_info.min)
    for feature in features:
        if feature.name not in history.features and (blanks := _share_of_blanks(train, feature)) is not None:
            history.features[feature.name] = blank_rate_history(feature, blanks, train.rows)
    return history


def _share_of_blanks(train: SplitProfile, feature: Feature) -> float | None:
    """Without TFDV a profile has no features, and all that a model knows is whether a column had blanks."""
    if feature.name in train.features:
        return train.features[feature.name].missing / train.rows
    return None if train.features or feature.has_missing else 0.0


def _synthetic_column(profile: FeatureProfile, quantiles: Sequence[Bucket], rows: int) -> pa.Array:
    filled = round(rows * profile.count / max(1, profile.count + profile.missing))
    ranks = (np.arange(filled) + 0.5) / max(1, filled)
    values: list[object] = []
    if profile.top_values:
        counts = np.cumsum([top.count for top in profile.top_values])
        total = counts[-1] if len(counts) >= (profile.unique or 0) else max(counts[-1], profile.count)
        chosen = np.searchsorted(counts / total, ranks).tolist()
        values = [profile.top_values[at].value if at < len(counts) else f"rare {row}" for row, at in enumerate(chosen)]
    elif quantiles and filled:
        counts = np.cumsum([bucket.count for bucket in quantiles])
        # The buckets may leave out the values that equal the minimum.
        total = max(counts[-1], profile.count * profile.min_values)
        points = np.array([quantiles[0].low, *(bucket.high for bucket in quantiles)])
        values = points[np.searchsorted((np.append(0, counts) + total - counts[-1]) / total, ranks)].tolist()
        values[0], values[-1] = points[0], points[-1]
    return pa.array([*values, *[None] * (rows - len(values))], pa.string() if profile.top_values else pa.float64())


def _allowing_for_order(value: DescriptorHistory) -> DescriptorHistory:
    """Shuffled rows do not show that a column is a calendar, or has long runs of one value, so allow for both."""
    if (numbers := value.numbers) and numbers.low < numbers.high:
        may_be_calendar = numbers.is_whole and numbers.low >= 0 and numbers.high <= _DAYS_OF_A_YEAR
        if may_be_calendar or value.metric("mode").usual > 0.5:
            value.run_limits = {"blank": value.run_limits["blank"]}
            value.bands |= {"mode": MetricRange(usual=1.0), "other": MetricRange(usual=1.0)}
        if may_be_calendar and numbers.high - numbers.low < 1.5 * len(value.known):
            ceiling = next(end for end in (12, 53, _DAYS_OF_A_YEAR) if numbers.high <= end)
            numbers.counter = Counter(ceiling=ceiling, restarts=True, was_seen_to_advance=False)
    return value
