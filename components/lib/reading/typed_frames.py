"""A short way in for a DataFrame that has numbers where a model reads numbers, and strings where it reads strings.

Such columns have no conventions to settle, so they need no survey and no plan, which take longer than predicting a few
rows. Whatever is in doubt, or has to be reported, is left to `for_model`.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature

from .base.arrays import ARROW_REFUSALS
from .base.options import DataOptions
from .base.reader import BATCH_ROWS
from .for_model import options_as_run
from .types.cast import cast
from .types.plan import Rule
from .types.settled import settled_conventions

if TYPE_CHECKING:
    import pandas as pd


def _is_plain(feature: Feature, card: ModelCard) -> bool:
    if feature.shape or feature.kind not in ("number", "category", "text"):
        return False
    if feature.dtype == "string":
        # Categories that look like numbers may have been retyped, which calls for a warning.
        return not card.spellings.get(feature.name)
    return (feature.is_integer or feature.is_float or feature.dtype == "bool") and not feature.has_long_integers


def _typed(series: "pd.Series", feature: Feature) -> pa.Array | None:
    """Give a column as Arrow, if its type is of the feature's family or it has no values."""
    dtype = series.dtype
    is_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype != np.float16
    if not is_number and dtype.kind != "O":
        return None
    try:
        column = pa.array(series.values, from_pandas=True)
    except ARROW_REFUSALS:
        return None
    if not isinstance(column, pa.Array):
        return None
    if column.type == pa.null() or (is_number and column.null_count == len(column)):
        return pa.nulls(len(column))
    if feature.is_textual:
        is_text = column.type in (pa.string(), pa.large_string())
        return column.cast(pa.string()) if is_text and column.nbytes <= limits.MAX_CELL_BYTES else None
    return column if is_number else None


class TypedFrames:
    """Reads DataFrames for one model."""

    def __init__(self, card: ModelCard) -> None:
        features, options = card.features_to_read, options_as_run(card, DataOptions())
        self._rules = []
        if card.keeps_conventions and all(_is_plain(feature, card) for feature in features):
            self._rules = [
                Rule(feature, feature.name, settled_conventions(feature, card.contract, options, "."), True)
                for feature in features
            ]

    def table(self, frame: "pd.DataFrame") -> pa.Table | None:
        """Give what `table_for_model` would, or None if the frame must go through that."""
        names = frame.columns.tolist()
        is_named = all(type(name) is str for name in names) and len(set(names)) == len(names) <= limits.MAX_COLUMNS
        if not (self._rules and is_named and 0 < len(frame) <= BATCH_ROWS):
            return None
        columns = {}
        for rule in self._rules:
            name = rule.feature.name
            if name not in frame or (values := _typed(frame[name], rule.feature)) is None:
                return None
            columns[name], misfits = cast(values, False, rule)
            if len(misfits):
                return None
        return pa.table(columns)
