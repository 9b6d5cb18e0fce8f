"""The shape check of a traced transform, on real rows: each row must get the same values alone as among others."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.faults import Place
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.derived import Transform, without_padding

_ROWS = 128
_TOLERANCE = 1e-5
"""Arithmetic in float32 may round otherwise in a batch of another size."""
_ROW_BY_ROW = (
    "compute each row from its own values, with constants in place of a mean or a maximum over the rows;\n"
    "numbers are scaled for you anyway"
)


def check_transform(transform: Transform, title: str, rows: pa.Table, place: Callable[[int], Place]) -> None:
    chosen = np.unique(np.linspace(0, len(rows) - 1, _ROWS).astype(int))
    sample = rows.select([feature.name for feature in transform.reads]).take(chosen)
    names = [f"the row at {place(int(row))}" for row in chosen]
    _check_each_row_alone(transform, title, sample[:1], names[:1])
    # A mean that fills in blanks shows only where there is one, and a row to score may have one in any column.
    for name in sample.column_names[:_ROWS]:
        row = sample[:1].set_column(sample.column_names.index(name), name, pa.nulls(1, sample[name].type))
        if _takes_blank(transform, title, row, name):
            sample, names = pa.concat_tables([sample, row]), [*names, f"a row whose {name!r} is blank"]
    _check_each_row_alone(transform, title, sample, names)


def _takes_blank(transform: Transform, title: str, with_blank: pa.Table, name: str) -> bool:
    try:
        transform.run(with_blank)
    except tf.errors.OpError as error:
        progress.warn(
            f"{title} fails where {name!r} is blank, so the model will refuse such a row: "
            f"{transform.describe_failure(error)}. Replace the blank first, with tf.where."
        )
        return False
    return True


def _run(transform: Transform, title: str, rows: pa.Table, which: str) -> dict[str, tf.Tensor]:
    try:
        derived = transform.run(rows)
    except tf.errors.OpError as error:
        found = transform.describe_failure(error)
        raise ModelError(f"{title} failed on {which}.", found=found, fix="correct that line") from error
    for feature in transform.derives:
        if feature.derived and len(derived[feature.name]) != len(rows):
            raise ModelError(
                f"{title} does not return one value of {feature.name!r} for each row.",
                expected=f"{len(rows):,} values",
                found=f"{len(derived[feature.name]):,}, at {feature.derived.place}",
                fix="keep every row: write tf.where(condition, value, np.nan) in place of a mask",
            )
    return derived


def _check_each_row_alone(transform: Transform, title: str, rows: pa.Table, names: Sequence[str]) -> None:
    alone = [_run(transform, title, rows[row : row + 1], name) for row, name in enumerate(names)]
    together = _run(transform, title, rows, f"a batch of {len(rows):,} rows, though on none of them alone")
    for feature in transform.derives:
        by_itself = [_rows_of(feature, each[feature.name])[0] for each in alone]
        among_others = _rows_of(feature, together[feature.name])
        spread = 0.0 if feature.is_textual else _spread(together[feature.name].numpy())
        for name, one, other in zip(names, by_itself, among_others, strict=True):
            if feature.derived and not _are_equal(one, other, spread):
                raise ModelError(
                    f"{title} depends on the other rows of a batch, so a row's prediction would too.",
                    expected=f"the same {feature.name!r} for a row alone as among others",
                    found=f"two values for {name}; it is computed at {feature.derived.place}",
                    fix=_ROW_BY_ROW,
                )


def _rows_of(feature: Feature, values: tf.Tensor) -> list[np.ndarray]:
    return [np.asarray(row) for row in (without_padding(values) if feature.is_ragged else values).numpy()]


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(np.abs(finite - np.median(finite)))) if len(finite) else 0.0


def _are_equal(one: np.ndarray, other: np.ndarray, spread: float) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    # A value beyond float32 may be a time, which is large beside the differences that matter.
    is_float32 = np.array_equal(one.astype(np.float32), one, equal_nan=True) and np.abs(one).max(initial=0) < 2**24
    return np.allclose(one, other, _TOLERANCE if is_float32 else _TOLERANCE**2, _TOLERANCE * spread, equal_nan=True)
