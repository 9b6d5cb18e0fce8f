"""Group leakage: finding an id that test rows share with train rows, and scoring the model on new ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.metrics import Importance, RecurringId
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.kinds import is_entity_id

from .importance import Predict
from .metrics import score
from .scored_rows import ScoredRows

_FEWEST_IDS = 10
_FEWEST_UNNAMED_IDS = 30
_FEWEST_UNSEEN_ROWS = 30
_LEAST_KNOWN_SHARE = 0.2
_MOST_CANDIDATES = 4


def id_columns(contract: Contract) -> list[Feature]:
    """List the columns that are named like the id of something with many rows, unless the split has its key."""
    roles = {*contract.labels, contract.weight, contract.id}
    named = [feature for feature in contract.features if feature.name not in roles and is_entity_id(feature)]
    return [] if contract.split_key else named


def _is_known(table: Location, column: pa.ChunkedArray, name: str) -> np.ndarray:
    """Mark the values that a train or eval row has too."""
    index, distinct = TableIndex.read(table), pc.unique(column).drop_null()
    is_known = np.zeros(len(distinct), bool)
    for part in (*index.parts_of("train"), *index.parts_of("eval")):
        trained = pc.unique(index.read_part(table, part, [name])[name]).cast(distinct.type)
        is_known |= pc.is_in(distinct, value_set=trained).to_numpy(zero_copy_only=False)
    return pc.is_in(column, value_set=distinct.filter(pa.array(is_known))).to_numpy()


def _with_id_hidden(predict: Predict, sample: pa.Table, rows: ScoredRows, name: str) -> ScoredRows:
    kind = sample[name].type
    unseen_id = np.iinfo(kind.to_pandas_dtype()).max if pa.types.is_integer(kind) else "an id that no row has"
    hidden = pa.repeat(pa.scalar(unseen_id).cast(kind), len(sample))
    return rows.with_outputs(predict(sample.set_column(sample.column_names.index(name), name, hidden)))


def recurring_id(
    contract: Contract,
    table: Location,
    predict: Predict,
    sample: pa.Table,
    rows: ScoredRows,
    guesses: ScoredRows,
    importance: Sequence[Importance],
) -> RecurringId | None:
    """Try the columns named like ids, and the most important feature if it is a category of many values."""
    if contract.split_key or not TableIndex.is_in(table) or not rows.weights.any():
        return None
    named, rises = id_columns(contract), {each.feature: each.rise for each in importance}
    candidates = sorted(named, key=lambda feature: -rises.get(feature.name, 0))[:_MOST_CANDIDATES]
    leading = contract.feature(importance[0].feature) if importance else contract.inputs[0]
    is_plain = not leading.shape and (leading.is_textual or leading.is_integer)
    if leading not in named and leading.kind == "category" and is_plain:
        candidates.insert(0, leading)
    for feature in candidates:
        name, is_named = feature.name, feature in named
        if pc.count_distinct(sample[name]).as_py() < (_FEWEST_IDS if is_named else _FEWEST_UNNAMED_IDS):
            continue
        is_known = _is_known(table, sample[name], name)
        if is_known.mean() < _LEAST_KNOWN_SHARE:
            continue
        found = RecurringId(column=name, known_rows=is_known.sum(), unseen_rows=(~is_known).sum())
        unseen = rows[~is_known] if np.count_nonzero(rows.weights[~is_known]) >= _FEWEST_UNSEEN_ROWS else None
        hidden = _with_id_hidden(predict, sample, rows, name) if feature.kind == "category" else None
        # A column that is not named like an id counts as one if hiding it removes most of the model's gain.
        if not is_named and hidden and not hidden.loss - rows.loss > (guesses.loss - rows.loss) / 2 > 0:
            continue
        if measured := unseen or hidden:
            found.unseen, found.is_estimate = score(measured), unseen is None
        return found
    return None
