"""The checks of a run's whole columns: its new rows against the baseline, and eval and test against train."""

from collections.abc import Iterator, Sequence

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.checks.expectations import Expectations
from shapeline.components.lib.checks.learn_history import learn_history
from shapeline.components.lib.checks.policy import Policy, relaxing_key
from shapeline.components.lib.checks.sample import Sample
from shapeline.components.lib.checks.validator import Batch, Validator
from shapeline.components.lib.checks.whole_columns import ColumnFindings, judge_columns
from shapeline.components.lib.core.contract import Contract, Feature

from .new_rows import batches_to_judge, own_files

_NEVER_MEANT = ("blank", "unit", "sentinel", "swapped", "divergence")
"""Files of eval and test may be meant to hold other stores, another year or another mix of classes, but not these."""


def against_baseline(sample: Sample, history: History, expectations: Expectations, policy: Policy) -> ColumnFindings:
    contract = expectations.contract
    # A constant column is left out of the model, but one that varied in the baseline is stuck.
    used = [each for each in contract.features if each.kind != "ignore" or each.name in expectations.notes.constant]
    batches, probes = batches_to_judge(sample, history, contract)
    validator = Validator(history, sample, used, contract)
    found = judge_columns(validator, batches, policy, "max_drift", "the baseline", probes)
    found.anomalies += _changed_columns(history, contract, used)
    return found


def _changed_columns(history: History, contract: Contract, used: Sequence[Feature]) -> Iterator[Anomaly]:
    names = {feature.name for feature in contract.features}
    for name in (name for name in history.features if name not in names):
        yield Anomaly(
            feature=name,
            splits=[],
            severity="error",
            summary=f"Feature {name!r} is in the baseline but not in the data.",
            fix=f"add the column; if it is meant to go, set {relaxing_key(name)} for one run",
            reason="missing",
        )
    for feature in used:
        if feature.name not in history.features and feature.kind != "ignore":
            summary = f"Feature {feature.name!r} is not in the baseline, so it has no history to be checked against."
            yield Anomaly(feature=feature.name, splits=[], severity="warning", summary=summary)


def against_train(sample: Sample, contract: Contract, policy: Policy, has_baseline: bool) -> ColumnFindings:
    """Judge the splits that are not a random part of the train file. A baseline has judged the newest rows already."""
    given = {batch.split for batch in own_files(sample)}
    splits = [split for split in ("test", "eval") if len(sample.rows_in(split))]
    are_newest = {split for split in splits if contract.split_time and split not in given and not has_baseline}
    if policy.options.max_skew is None:
        splits = [split for split in splits if split in given | are_newest]
    if not splits or not len(sample.rows_in("train")):
        return ColumnFindings()
    used = [feature for feature in contract.features if feature.kind != "ignore"]
    history = learn_history(sample.take(sample.rows_in("train")), used, contract.split_time, contract.labels)
    batches = [Batch(split, sample.rows_in(split), f"the {split} split") for split in splits]
    found = judge_columns(Validator(history, sample, used, contract), batches, policy, "max_skew", "train")
    for anomaly in found.anomalies:
        may_stop = _NEVER_MEANT if set(anomaly.splits) <= given else ("divergence",)
        if anomaly.severity == "error" and not set(anomaly.splits) <= are_newest and anomaly.reason not in may_stop:
            anomaly.severity, anomaly.fix = "warning", "check that the splits are meant to differ"
    return found
