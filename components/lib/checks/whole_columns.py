"""What is found of whole columns in some batches: what is broken, what is past a given limit, and what has moved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from shapeline.components.lib.artifacts.findings import Anomaly, Shift

from .divergence import Distributions
from .policy import Policy, relaxing_key
from .validator import Batch, Validator

Limit = Literal["max_drift", "max_skew"]


@dataclass
class ColumnFindings:
    anomalies: list[Anomaly] = field(default_factory=list)
    shifts: list[Shift] = field(default_factory=list)


def judge_columns(
    validator: Validator,
    batches: Sequence[Batch],
    policy: Policy,
    key: Limit,
    reference: str,
    probes: Sequence[Batch] = (),
) -> ColumnFindings:
    """Judge batches, the most telling first. `probes` are only searched for what is broken."""
    errors = [*validator.retyped, *(each for batch in (*batches, *probes) for each in validator.broken(batch))]
    past_limits: list[Anomaly] = []
    moved: list[Anomaly] = []
    shifts: dict[tuple[str, str], Shift] = {}
    for batch in batches:
        distributions = validator.distributions(batch)
        moved += validator.moved(batch, distributions, reference)
        for name, compared in distributions.items():
            own_limit = policy.checks_of(name).max_drift if key == "max_drift" else None
            limit = getattr(policy.options, key) if own_limit is None else own_limit
            # A calendar or a counter would pass any limit that is meant for all columns.
            if limit is not None and own_limit is None and key == "max_drift" and validator.moves_on(name, batch):
                limit = None
            shift = Shift(feature=name, split=batch.split, divergence=compared.divergence, threshold=limit)
            if shift.exceeded:
                limit_key = f"validation.{key}" if own_limit is None else f"features.{name}.max_drift"
                anomaly = _past_the_limit(shift, compared, batch, limit_key, reference)
                past_limits.append(anomaly.model_copy(update={"trend": validator.trend(name, batch)}))
            if (name, batch.split) not in shifts or shift.divergence > shifts[name, batch.split].divergence:
                shifts[name, batch.split] = shift
    limited = {each.feature for each in past_limits}
    anomalies = _one_a_column([*errors, *(each for each in moved if each.feature not in limited)])
    largest_first = sorted(shifts.values(), key=lambda shift: -shift.divergence)
    return ColumnFindings([*anomalies, *_one_a_column(past_limits)], largest_first)


def _one_a_column(anomalies: Sequence[Anomaly]) -> list[Anomaly]:
    first: dict[str | None, Anomaly] = {}
    for anomaly in anomalies:
        first.setdefault(anomaly.feature, anomaly)
    return list(first.values())


def _past_the_limit(shift: Shift, compared: Distributions, batch: Batch, key: str, reference: str) -> Anomaly:
    return Anomaly(
        feature=shift.feature,
        splits=[batch.split],
        severity="error",
        summary=f"{batch.subject(shift.feature)} differs from {reference} by more than {key} allows.",
        expected=f"a Jensen-Shannon divergence of at most {shift.threshold:g}",
        found=f"{shift.divergence:.3f}; {compared.largest_change(reference)}",
        fix=f"raise {key}, or set {relaxing_key(shift.feature)}",
        reason="divergence",
    )
