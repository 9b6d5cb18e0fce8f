"""Validating a run's whole columns: its new rows against the baseline (drift), and its splits against train (skew)."""

from collections.abc import Iterator, Sequence

import numpy as np

from shapeline.components.lib.artifacts.findings import NEW_SPLIT, Anomaly
from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.artifacts.table import FILE_COLUMN
from shapeline.components.lib.checks.descriptors import format_value, value_type
from shapeline.components.lib.checks.history import learn_history
from shapeline.components.lib.checks.policy import Policy, key_to_allow
from shapeline.components.lib.checks.sample import Sample
from shapeline.components.lib.checks.validator import ColumnFindings, Subset, Validator
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.wording import counted

_MIN_ROWS = 20
_ERRORS_IN_OWN_FILES = ("blank", "unit", "sentinel", "swapped", "divergence")
"""Files of eval and test may be meant to hold other stores, another year or another mix of classes, but not these."""


def check_drift(
    sample: Sample, history: History, contract: Contract, constant: Sequence[str], policy: Policy
) -> ColumnFindings:
    # A constant column is left out of the model, but one that varied in the baseline is stuck.
    used = [each.as_parsed for each in contract.features if each.as_parsed.kind != "ignore" or each.name in constant]
    history = _without_redefined(history, contract)
    subsets, probes = _new_rows(sample, history, contract)
    findings = Validator(history, "the baseline", sample, used, contract).validate(subsets, policy, "max_drift", probes)
    findings.anomalies += _added_and_removed_columns(history, contract.raw_features)
    return findings


def _without_redefined(history: History, contract: Contract) -> History:
    """Forget the columns that are now derived in another way, or not at all. A change in them is not the data's."""
    digests = {each.name: each.derived.digest for each in contract.features if each.derived}
    same = {name: own for name, own in history.features.items() if own.transform_digest == digests.get(name, "")}
    pairs = [pair for pair in history.ordered_pairs if set(pair) <= same.keys()]
    return history.model_copy(update={"features": same, "ordered_pairs": pairs})


def _added_and_removed_columns(history: History, features: Sequence[Feature]) -> Iterator[Anomaly]:
    names = {feature.name for feature in features}
    for name, own in history.features.items():
        if name not in names and not own.transform_digest:
            yield Anomaly(
                feature=name,
                severity="error",
                summary=f"Feature {name!r} is in the baseline but not in the data.",
                fix=f"add the column; if it is meant to go, set {key_to_allow(name)} for one run",
                reason="missing",
            )
    for feature in features:
        if feature.name not in history.features and feature.kind != "ignore":
            summary = f"Feature {feature.name!r} is not in the baseline, so it has no history to be checked against."
            yield Anomaly(feature=feature.name, severity="warning", summary=summary)


def check_skew(sample: Sample, contract: Contract, policy: Policy, has_baseline: bool) -> ColumnFindings:
    """Validate the splits that are not a random part of the train file. A baseline covers the newest rows already."""
    own_files = {subset.split for subset in _splits_with_own_files(sample)}
    splits = [split for split in ("test", "eval") if len(sample.rows_in(split))]
    newest = {split for split in splits if contract.split_time and split not in own_files and not has_baseline}
    if policy.options.max_skew is None:
        splits = [split for split in splits if split in own_files | newest]
    if not splits or not len(sample.rows_in("train")):
        return ColumnFindings()
    used = contract.used_features
    history = learn_history(sample.take(sample.rows_in("train")), used, contract.split_time, contract.labels)
    subsets = [_split(sample, split) for split in splits]
    findings = Validator(history, "train", sample, used, contract).validate(subsets, policy, "max_skew")
    for anomaly in findings.anomalies:
        errors = _ERRORS_IN_OWN_FILES if set(anomaly.splits) <= own_files else ("divergence",)
        if anomaly.severity == "error" and not set(anomaly.splits) <= newest and anomaly.reason not in errors:
            anomaly.severity, anomaly.fix = "warning", "check that the splits are meant to differ"
    return findings


def _split(sample: Sample, split: str) -> Subset:
    return Subset(split, sample.rows_in(split), f"the {split} split")


def _splits_with_own_files(sample: Sample) -> list[Subset]:
    files = sample.column(FILE_COLUMN).to_numpy()
    train_files, splits = files[sample.rows_in("train")], [_split(sample, "test"), _split(sample, "eval")]
    return [each for each in splits if len(each.rows) and not np.isin(files[each.rows], train_files).any()]


def _new_rows(sample: Sample, history: History, contract: Contract) -> tuple[list[Subset], list[Subset]]:
    """Give the rows that the baseline has not seen, whichever split they fall in, and then all rows.

    Where no time tells which rows are new, also give probes: the places where they may be.
    """

    def probe(which: str, rows: np.ndarray) -> Subset:
        return Subset(NEW_SPLIT, rows, f"the {which} {counted(round(len(rows) * sample.stride), 'row')}")

    everything = Subset(NEW_SPLIT, np.arange(len(sample)))
    later = _rows_after_baseline(sample, history, contract)
    if later and history.time == contract.split_time:
        return [later, everything], []
    files = sample.column(FILE_COLUMN).to_numpy()
    in_train_files = np.flatnonzero(np.isin(files, files[sample.rows_in("train")]))
    subsets = [later] if later and len(later.rows) >= _MIN_ROWS else []
    probes = _splits_with_own_files(sample)
    added = round(len(sample) - history.rows / sample.stride)
    if _MIN_ROWS <= added < len(in_train_files):
        probes += [probe("last", in_train_files[-added:]), probe("first", in_train_files[:added])]
    # A sliding window has not grown. Whatever the number of its new rows, one of these is mostly made of them.
    size = len(in_train_files)
    while (size := size // 3) >= _MIN_ROWS:
        probes.append(probe("last", in_train_files[-size:]))
    return [*subsets, everything], probes


def _rows_after_baseline(sample: Sample, history: History, contract: Contract) -> Subset | None:
    time = next((each for each in contract.features if each.name == history.time and not each.shape), None)
    if time is None or history.time_range is None or value_type(time) not in ("dates", "numbers"):
        return None
    if time.name != contract.split_time and time.name in history.features and history.features[time.name].is_anonymous:
        # Of a private column, the history has only the length of its range.
        return None
    times, (first, last) = sample.times(time), history.time_range
    # A date of 1970 or none at all is what a new row has when its date is the column that broke.
    was_never_blank = time.name in history.features and not history.features[time.name].value.metric("blank").usual
    rows = np.flatnonzero((times > last) | (times < first - (last - first)) | (np.isnan(times) & was_never_blank))
    return Subset(NEW_SPLIT, rows, f"the rows after {format_value(last, value_type(time))}") if len(rows) else None
