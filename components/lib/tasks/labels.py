"""Label and weight columns: counting their values, and turning them into the numbers that losses and metrics take."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature, Kind, class_name, format_shape
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.wording import quoted

MAX_CLASSES = 50_000


@dataclass
class LabelCounts:
    """A label column and the count of each of its values. Counting stops past MAX_CLASSES."""

    feature: Feature
    declared_kind: Kind | None = None
    counts: Counter[Any] = field(default_factory=Counter)

    @property
    def is_single(self) -> bool:
        return set(self.feature.shape) <= {1}

    @property
    def is_numeric(self) -> bool:
        return not self.feature.is_textual

    @property
    def is_flags(self) -> bool:
        return self.is_numeric and not self.feature.is_ragged and self.counts.keys() <= {0, 1}

    @property
    def is_whole(self) -> bool:
        return self.is_numeric and all(float(value).is_integer() for value in self.counts)

    def classes(self) -> tuple[str, ...]:
        if len(self.counts) > MAX_CLASSES:
            raise self.too_many_classes()
        return tuple(dict.fromkeys(class_name(value) for value in sorted(self.counts)))

    def too_many_classes(self) -> SpecError:
        return SpecError(
            f"The label {self.feature.name!r} has too many classes: it looks like an id or free text.",
            expected=f"classes that recur, and at most {MAX_CLASSES:,} of them",
            found=self.describe(),
            fix="check `label` in the spec; if these really are classes, say so with `task`",
        )

    def describe(self) -> str:
        common = ", ".join(f"{quoted(value)} ({count:,})" for value, count in self.counts.most_common(6))
        distinct = f"over {MAX_CLASSES:,}" if len(self.counts) > MAX_CLASSES else f"{len(self.counts):,}"
        shape = f" of shape {format_shape(self.feature.shape)}" if self.feature.shape else ""
        more = ", ..." if len(self.counts) > 6 else ""
        return f"{self.feature.name!r} is {self.feature.dtype}{shape} with {distinct} distinct values: {common}{more}"


def count_values(labels: Sequence[LabelCounts], tables: Iterable[pa.Table]) -> None:
    for rows in tables:
        for label in labels:
            values = arrow.elements(arrow.whole(rows[label.feature.name]))
            if pa.types.is_floating(values.type):
                values = values.filter(pc.is_finite(values))
            counted = pc.value_counts(values)[: MAX_CLASSES + 1]
            label.counts.update(dict(zip(*(half.to_pylist() for half in counted.flatten()), strict=True)))
        labels = [label for label in labels if len(label.counts) <= MAX_CLASSES]
        if not labels:
            return


def class_indices(rows: pa.Table, contract: Contract) -> tuple[np.ndarray, list[str]]:
    """Give each label value's index among the contract's classes, or -1; and the classes that it lacks."""
    values, _ = arrow.levels(arrow.whole(rows[contract.labels[0]]))[-1]
    encoded = pc.dictionary_encode(values)
    names = [class_name(value) for value in encoded.dictionary.to_pylist()]
    index = {name: position for position, name in enumerate(contract.classes)}
    indices = np.array([index.get(name, -1) for name in names], np.int64)[encoded.indices.to_numpy()]
    return indices, [name for name in names if name not in index]


def typed_classes(contract: Contract) -> np.ndarray:
    """Give the contract's classes, which it stores as text, in the label's own type."""
    label = contract.feature(contract.labels[0])
    if label.is_textual or len(contract.labels) > 1:
        return np.array(contract.classes, object)
    if label.dtype == "bool":
        return np.array([name == class_name(True) for name in contract.classes])
    if label.is_integer:
        return np.array([int(name) for name in contract.classes], label.dtype)
    # The cell 0.1 of a text file is stored as a float32, but every other reader makes a float64 of it.
    is_float32 = label.dtype == "float32" and contract.reading and not contract.reading_of(label).decimal
    return np.array([float(name) for name in contract.classes], np.float32 if is_float32 else np.float64)


def numeric_labels(rows: pa.Table, contract: Contract) -> np.ndarray:
    """Give float64 [rows, values], with the label columns side by side."""
    return np.concatenate([_floats(rows, name).reshape(len(rows), -1) for name in contract.labels], axis=1)


def row_weights(rows: pa.Table, contract: Contract) -> np.ndarray:
    return _floats(rows, contract.weight) if contract.weight else np.ones(len(rows))


def _floats(rows: pa.Table, name: str) -> np.ndarray:
    values, _ = arrow.levels(arrow.whole(rows[name]))[-1]
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
