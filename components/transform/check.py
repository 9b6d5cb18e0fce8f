"""The shape check of a traced transform, on real rows: each row must get the same values alone as among others."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import progress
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
    _check_each_row_alone(transform, title, sample, lambda row: place(int(chosen[row])))
    _warn_if_blanks_fail(transform, title, sample[:1])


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


def _check_each_row_alone(transform: Transform, title: str, rows: pa.Table, place: Callable[[int], Place]) -> None:
    alone = [_run(transform, title, rows[row : row + 1], f"the row at {place(row)}") for row in range(len(rows))]
    together = _run(transform, title, rows, f"a batch of {len(rows):,} rows, though on none of them alone")
    for feature in transform.derives:
        one, many = ([each[feature.name] for each in alone], [together[feature.name]])
        if feature.is_ragged:
            one, many = (list(map(without_padding, batches)) for batches in (one, many))
        one, many = ([row for batch in batches for row in batch.numpy()] for batches in (one, many))
        for row, (by_itself, among_others) in enumerate(zip(one, many, strict=True)):
            if feature.derived and not _are_equal(np.asarray(by_itself), np.asarray(among_others)):
                raise ModelError(
                    f"{title} depends on the other rows of a batch, so a row's prediction would too.",
                    expected=f"the same {feature.name!r} for a row alone as among others",
                    found=f"two values for the row at {place(row)}; it is computed at {feature.derived.place}",
                    fix=_ROW_BY_ROW,
                )


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    # A value that float32 cannot hold was computed in float64. It may be a time, which is large beside its changes.
    tolerance = _TOLERANCE if np.array_equal(one.astype(np.float32), one, equal_nan=True) else _TOLERANCE**2
    return np.allclose(one, other, rtol=0, atol=tolerance * largest, equal_nan=True)


def _warn_if_blanks_fail(transform: Transform, title: str, row: pa.Table) -> None:
    """A row to score may have blanks where no training row has."""
    try:
        transform.run(pa.table({field.name: pa.nulls(1, field.type) for field in row.schema}))
    except tf.errors.OpError as error:
        progress.warn(
            f"{title} fails on a row with blanks, so the model will refuse one: {transform.describe_failure(error)}. "
            'Replace them first, as in tf.where(text == "", "0", text).'
        )
