"""The `validation` section of the spec, and the action that it sets for an anomaly in each column."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.settings import Divergence, FeatureChecks, Settings


class ValidationOptions(Settings):
    """What the gate lets through. By default it stops on a broken column, and only reports drift."""

    max_bad_rows: Annotated[int, Field(ge=0)] | Annotated[float, Field(gt=0, lt=1)] = 0
    """How many rows may be rejected before the run stops: a count, or below 1 a share of all rows."""
    on_anomaly: Literal["fail", "warn"] = "fail"
    """Whether a broken column or a violation of a curated schema stops the run. `warn` keeps the rows."""
    max_skew: Divergence | None = None
    """The Jensen-Shannon divergence of eval or test from train that stops the run. By default none does."""
    max_drift: Divergence | None = None
    """The Jensen-Shannon divergence of the new rows from the baseline that stops the run. By default none does."""


@dataclass(frozen=True)
class Policy:
    options: ValidationOptions = field(default_factory=ValidationOptions)
    features: Mapping[str, FeatureChecks] = field(default_factory=dict)

    def action(self, column: str | None) -> Literal["fail", "warn", "ignore"]:
        return self.checks_of(column).on_anomaly or self.options.on_anomaly

    def checks_of(self, column: str | None) -> FeatureChecks:
        return self.features.get(column or "") or FeatureChecks()

    def check_columns(self, features: Sequence[Feature], baseline_columns: Collection[str] = ()) -> None:
        """Refuse keys that would do nothing. `baseline_columns` may be named though the data lacks them."""
        kinds = {feature.name: feature.kind for feature in features}
        for name, checks in self.features.items():
            if name not in kinds and name not in baseline_columns:
                raise SpecError(f"The feature {name!r} is not a column of the data.", fix=suggestion(name, kinds))
            if checks.max_drift is not None and kinds.get(name) in ("datetime", "text", "image"):
                raise SpecError(
                    f"features.{name}.max_drift would check nothing: drift is measured for numbers and categories.",
                    found=f"the kind {kinds[name]}",
                    fix="remove it",
                )

    def allowed_rows(self, total: int) -> int:
        """Count the bad rows that `max_bad_rows` allows, whether it is a count or a share."""
        limit = self.options.max_bad_rows
        return limit if isinstance(limit, int) else int(limit * total + 1e-9)


def fix_or_allow(column: str | None, fix: str) -> str:
    return f"{fix};\nif the change is real, set {key_to_allow(column)}"


def key_to_allow(column: str | None) -> str:
    """Name the setting that turns a column's anomalies into warnings."""
    return "validation.on_anomaly: warn" if column is None else f"features.{column}.on_anomaly: warn"
