"""The report's table of features: each one's type, gaps and distribution, with the splits laid over each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup

from ..compute_statistics.profile import Bucket, FeatureProfile
from ..core.contract import SPLITS, Feature
from . import figures
from .run_outputs import RunOutputs
from .svg import path, picture, tag

VALUES_SHOWN = 4
WIDTH, HEIGHT = 240, 40

Profiles = Mapping[str, FeatureProfile]


@dataclass
class FeatureRow:
    feature: Feature
    role: str
    alert: str
    """`error` or `warning` if validation found something in it."""
    missing: dict[str, float] = field(default_factory=dict)
    """The share of each split's rows."""
    facts: list[str] = field(default_factory=list)
    histogram: Markup | None = None
    ends: tuple[str, str] = ("", "")
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    """The commonest values' shares, by split."""


def feature_rows(run: RunOutputs) -> list[FeatureRow]:
    """Put the labels first, then the features with findings, then those that the model relies on."""
    alerts: dict[str | None, str] = {}
    if run.findings:
        alerts |= {anomaly.feature: anomaly.severity for anomaly in reversed(run.findings.anomalies)}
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
            s: splits[s].features[feature.name] for s in SPLITS if s in splits and feature.name in splits[s].features
        }
        if profiles:
            _describe(row, profiles)
        rows.append(row)
    urgency = {"error": 0, "warning": 1, "": 2}
    return sorted(rows, key=lambda row: (not row.role, urgency[row.alert], -rises.get(row.feature.name, -np.inf)))


def _describe(row: FeatureRow, profiles: Profiles) -> None:
    feature, first = row.feature, next(iter(profiles.values()))
    row.missing = {split: one.missing / max(1, one.count + one.missing) for split, one in profiles.items()}
    if feature.encoded_image:
        return
    if first.top_values:
        row.values = _commonest(profiles)
    elif histograms := {split: one.histogram for split, one in profiles.items() if one.histogram}:
        low = min(buckets[0].low for buckets in histograms.values())
        high = max(buckets[-1].high for buckets in histograms.values())
        if 0 < high - low < np.inf:
            row.histogram = _overlaid(histograms, low, high)
            row.ends = (_value(feature, low), _value(feature, high))

    if first.unique is not None:
        row.facts.append(figures.counted(first.unique, "distinct value"))
    if first.min is not None and first.min == first.max:
        row.facts.append(f"always {_value(feature, first.min)}")
    elif first.median is not None and first.mean is not None:
        if not feature.dtype.startswith("datetime"):
            row.facts.append(f"mean {figures.number(first.mean)} ± {figures.number(first.std)}")
        row.facts.append(f"median {_value(feature, first.median)}")
    if feature.is_ragged:
        row.facts.append(f"{first.min_values:,} to {first.max_values:,} values a row")


def _value(feature: Feature, value: float) -> str:
    if feature.dtype.startswith("datetime64") and abs(value) < 2**63:
        return str(np.array(int(value)).astype(feature.dtype).astype("datetime64[D]"))
    return figures.number(value)


def _commonest(profiles: Profiles) -> dict[str, dict[str, float]]:
    shown = [top.value for top in next(iter(profiles.values())).top_values[:VALUES_SHOWN]]
    shares: dict[str, dict[str, float]] = {value: {} for value in shown}
    for split, profile in profiles.items():
        counts = {top.value: top.count for top in profile.top_values}
        for value in shown:
            # In a list a value can occur more than once a row.
            shares[value][split] = min(1.0, counts.get(value, 0) / max(1, profile.count))
    return shares


def _rebinned(buckets: list[Bucket], edges: np.ndarray) -> np.ndarray:
    """Spread a split's buckets over the edges that all splits share, as shares of its values."""
    counts = np.array([bucket.count for bucket in buckets])
    if buckets[0].low == buckets[-1].high:
        return np.histogram([buckets[0].low], edges)[0].astype(float)
    knots = [buckets[0].low, *(bucket.high for bucket in buckets)]
    return np.diff(np.interp(edges, knots, [0, *counts.cumsum()])) / (counts.sum() or 1)


def _overlaid(histograms: Mapping[str, list[Bucket]], low: float, high: float) -> Markup:
    bins = max(map(len, histograms.values()))
    shares = {split: _rebinned(buckets, np.linspace(low, high, bins + 1)) for split, buckets in histograms.items()}
    tallest = max(heights.max() for heights in shares.values()) or 1
    sides = np.linspace(0, WIDTH, bins + 1).repeat(2)
    marks = []
    for split, heights in shares.items():
        tops = HEIGHT - 1 - (HEIGHT - 2) * np.pad(heights.repeat(2), 1) / tallest
        marks.append(tag("path", d=path(zip(sides, tops, strict=True)), class_=split))
    return picture("Distribution by split", WIDTH, HEIGHT, marks, class_="spark", preserveAspectRatio="none")
