"""The rows that a model trained on, in format version 1: one hash of each row's inputs, for up to 500,000 rows."""

import io

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.row_identity import RowIdentity

_FILE = "seen_rows.v1.npy"
_BAND = "value0"


class _TypedIdentity(RowIdentity):
    """Hashes the inputs in the dtypes that they had in training."""

    features: list[Feature]

    def codes(self, rows: pa.Table) -> pa.Table:
        found = match_names(self.names, rows.column_names)
        try:
            typed = {each.name: rows[found[each.name]].cast(arrow_type(each), safe=False) for each in self.features}
        except (KeyError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.table({})
        return pa.table({_BAND: hash_rows(pa.table(typed), typed)})


def read_version_1(model: Location) -> tuple[RowIdentity, pa.Table] | None:
    """Give the identity and the codes, if the model has them in this format."""
    if not (model / _FILE).is_file():
        return None
    hashes = np.load(io.BytesIO((model / _FILE).read_bytes()), allow_pickle=False)
    features = ModelCard.read(model).features_to_read
    identity = _TypedIdentity(columns={_BAND: [each.name for each in features]}, features=features)
    return identity, pa.table({_BAND: hashes})
