"""From a request to the features that a model learnt from, in TensorFlow operations."""

from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.features.dates import iso_dates
from shapeline.components.lib.features.derived import Transform
from shapeline.components.lib.features.raw import Tensors, without_markers
from shapeline.components.lib.records.tf_parser import TensorColumns


def as_ingested(contract: Contract, transform: Transform | None, request: Tensors) -> TensorColumns:
    """Do to a request what reading and the transform did to the training data."""
    raw = without_markers(contract, request)
    for feature in contract.inputs:
        if feature.kind == "datetime" and feature.is_textual and not feature.shape:
            raw[feature.name] = iso_dates(feature.name, raw[feature.name], contract.reading_of(feature).date_order)
    if transform:
        raw.update(transform.tensors(raw))
    return raw
