"""Finding the bad rows of a table, for a run's rows and for a model's new rows alike."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.faults import Fault, Place

from .expectations import Constraints
from .policy import Policy
from .row_checks import Column, check_column, needs_checking


@dataclass
class BadRows:
    faults: list[Fault] = field(default_factory=list)
    tolerated: list[Fault] = field(default_factory=list)
    """Faults that only warn: their rows are kept."""
    reasons: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By the position of each rejected row."""


@dataclass(frozen=True)
class RowChecker:
    features: Sequence[Feature]
    contract: Contract
    constraints: Mapping[str, Constraints]
    policy: Policy

    def _constraints_of(self, feature: Feature) -> Constraints:
        is_ignored = self.policy.action(feature.name) == "ignore"
        return Constraints() if is_ignored else self.constraints.get(feature.name, Constraints())

    def features_to_check(self) -> list[Feature]:
        return [each for each in self.features if needs_checking(each, self.contract, self._constraints_of(each))]

    def check(
        self, rows: pa.Table, place: Callable[[int], Place], unreadable: Mapping[str, np.ndarray] | None = None
    ) -> BadRows:
        """`unreadable` marks the cells, by column, that have been reported as such already."""
        found, features = BadRows(), self.features_to_check()
        passed = self._passed_in_blocks(rows, features)
        for feature in (feature for feature in features if feature.name not in passed):
            name, column = feature.name, Column(feature, arrow.whole(rows[feature.name]))
            enforce = self.policy.action(name) == "fail"
            for violation in check_column(column, self.contract, self._constraints_of(feature), enforce):
                if unreadable and name in unreadable:
                    violation.rows[unreadable[name]] = False
                if violation.rows.any():
                    (found.faults if violation.rejects else found.tolerated).append(violation.as_fault(name, place))
                for row in np.flatnonzero(violation.rows).tolist() if violation.rejects else ():
                    found.reasons[row].append(violation.reason(name))
        return found

    def _passed_in_blocks(self, rows: pa.Table, features: Sequence[Feature]) -> set[str]:
        """Check columns of single values that have the same rules end to end, and name those whose block passes."""
        roles = (*self.contract.labels, self.contract.weight)
        inputs = {each.name: each for each in features if not each.shape and each.name not in roles}
        forms = {name: (each.dtype, each.kind, self._constraints_of(each)) for name, each in inputs.items()}
        passed = set()
        for names in arrow.blocks(forms, rows.num_rows):
            block = Column(inputs[names[0]], pa.concat_arrays([arrow.whole(rows[name]) for name in names]))
            if not any(check_column(block, self.contract, forms[names[0]][2], enforce=True)):
                passed.update(names)
        return passed
