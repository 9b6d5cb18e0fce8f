"""The report's table of features: each one's type, missing values and distribution by split."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.wording import counted

from . import numbers
from .run_outputs import SHOWN_SPLITS, RunOutputs
from .svg import path, svg, tag

VALUES_SHOWN = 4
WIDTH, HEIGHT = 240, 40

Profiles = Mapping[str, FeatureProfile]


@dataclass
class FeatureRow:
    feature: Feature
    role: str
    alert: str
    """`error`, `warning` or `drift` if validation found something in it."""
    missing: dict[str, float] = field(default_factory=dict)
    """The share of each split's rows."""
    facts: list[str] = field(default_factory=list)
    histogram: Markup | None = None
    ends: tuple[str, str] = ("", "")
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    """The commonest values' shares, by split."""
    upper_bounds: dict[str, float] = field(default_factory=dict)
    """By split: the most that a value can have if the statistics do not list it."""


def feature_rows(run: RunOutputs) -> list[FeatureRow]:
    """Put the labels first, then the features with findings, then those that the model relies on."""
    alerts: dict[str | None, str] = {}
    if run.findings:
        anomalies = reversed(run.findings.anomalies)
        alerts |= {each.feature: "drift" if each.is_drift else each.severity for each in anomalies}
        alerts |= {fault.column: "error" for fault in run.findings.faults}
    roles: dict[str | None, str] = {}
    if run.contract:
        roles = {run.contract.weight: "weight", **dict.fromkeys(run.contract.labels, "label")}
    rises = {entry.feature: entry.rise for entry in run.diagnostics.importance} if run.diagnostics else {}
    splits = run.profile.splits if run.profile else {}

    rows = []
    for feature in run.features:
        row = FeatureRow(feature, roles.get(feature.name, ""), alerts.get(feature.name, ""))
        profiles = {
            s: splits[s].features[feature.name]
            for s in SHOWN_SPLITS
            if s in splits and feature.name in splits[s].features
        }
        if profiles:
            _describe(row, profiles)
        rows.append(row)
    priority = {"error": 0, "warning": 1, "drift": 2, "": 2}
    return sorted(rows, key=lambda row: (not row.role, priority[row.alert], -rises.get(row.feature.name, -np.inf)))


def _describe(row: FeatureRow, profiles: Profiles) -> None:
    row.missing = {
        split: profile.missing / max(1, profile.count + profile.missing) for split, profile in profiles.items()
    }
    if row.feature.encoded_image:
        return
    first = next(iter(profiles.values()))
    row.facts = _facts(row.feature, first)
    if "train" in profiles and NEW_SPLIT in profiles:
        row.facts += [f"new: {fact}" for fact in _facts(row.feature, profiles[NEW_SPLIT])[:1]]
    if first.top_values:
        # In a list a value can occur more than once a row.
        shares = {
            split: {top.value: min(1.0, top.count / max(1, profile.count)) for top in profile.top_values}
            for split, profile in profiles.items()
        }
        row.values = _commonest(shares)
        truncated = [
            split for split, profile in profiles.items() if 0 < len(profile.top_values) < (profile.unique or 0)
        ]
        row.upper_bounds = {split: min(shares[split].values()) for split in truncated}
    elif histograms := {split: profile.histogram for split, profile in profiles.items() if profile.histogram}:
        _draw(row, histograms)


def _draw(row: FeatureRow, histograms: Mapping[str, list[Bucket]]) -> None:
    low = min(buckets[0].low for buckets in histograms.values())
    high = max(buckets[-1].high for buckets in histograms.values())
    if not 0 < high - low < np.inf:
        return
    bins = max(map(len, histograms.values()))
    if (row.feature.is_integer or row.feature.dtype == "bool") and high - low < bins:
        # Buckets narrower than 1 would draw whole numbers as a comb.
        shares = {split: _by_integer(buckets, low, high) for split, buckets in histograms.items()}
        if row.feature.kind == "category" or row.feature.dtype == "bool":
            name = bool if row.feature.dtype == "bool" else int
            names = [str(name(low + offset)) for offset in range(round(high - low) + 1)]
            row.values = _commonest(
                {split: dict(zip(names, row_shares, strict=True)) for split, row_shares in shares.items()}
            )
            return
    else:
        shares = {split: _rebinned(buckets, np.linspace(low, high, bins + 1)) for split, buckets in histograms.items()}
    row.histogram = _overlaid(shares)
    row.ends = (_value(row.feature, low), _value(row.feature, high))


def _facts(feature: Feature, profile: FeatureProfile) -> list[str]:
    facts = []
    if profile.unique is not None:
        facts.append(counted(profile.unique, "distinct value"))
    if profile.min is not None and profile.min == profile.max:
        facts.append(f"always {_value(feature, profile.min)}")
    elif profile.median is not None and feature.kind != "category":
        if not feature.is_timestamp:
            facts.append(f"mean {numbers.number(profile.mean)} ± {numbers.number(profile.std, 3)}")
        facts.append(f"median {_value(feature, profile.median)}")
    if feature.is_ragged:
        facts.append(f"{profile.min_values:,} to {profile.max_values:,} values a row")
    return facts


def _value(feature: Feature, value: float) -> str:
    if feature.is_timestamp and abs(value) < 2**63:
        return str(np.array(int(value)).astype(feature.dtype).astype("datetime64[D]"))
    return numbers.number(value)


def _commonest(shares: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Turn shares by split and value into shares by value and split, for the first split's commonest values."""
    first = next(iter(shares.values()))
    shown = sorted(filter(first.get, first), key=lambda value: -first[value])[:VALUES_SHOWN]
    return {value: {split: row_shares.get(value, 0.0) for split, row_shares in shares.items()} for value in shown}


def _by_integer(buckets: list[Bucket], low: float, high: float) -> np.ndarray:
    nearest = [round((bucket.low + bucket.high) / 2 - low) for bucket in buckets]
    counts = np.bincount(nearest, [bucket.count for bucket in buckets], round(high - low) + 1)
    return counts / (counts.sum() or 1)


def _rebinned(buckets: list[Bucket], edges: np.ndarray) -> np.ndarray:
    """Spread a split's buckets over the edges that all splits share, as shares of its values."""
    counts = np.array([bucket.count for bucket in buckets])
    if buckets[0].low == buckets[-1].high:
        return np.histogram([buckets[0].low], edges)[0].astype(float)
    knots = [buckets[0].low, *(bucket.high for bucket in buckets)]
    return np.diff(np.interp(edges, knots, [0, *counts.cumsum()])) / (counts.sum() or 1)


def _overlaid(shares: Mapping[str, np.ndarray]) -> Markup:
    tallest = max(heights.max() for heights in shares.values()) or 1
    marks = []
    for split, heights in shares.items():
        sides = np.linspace(0, WIDTH, len(heights) + 1).repeat(2)
        tops = HEIGHT - 1 - (HEIGHT - 2) * np.concatenate([[0], heights.repeat(2), [0]]) / tallest
        marks.append(tag("path", d=path(zip(sides.tolist(), tops.tolist(), strict=True)), class_=split))
    return svg("Distribution by split", WIDTH, HEIGHT, marks, class_="spark", preserveAspectRatio="none")
