"""background.parquet: the synthetic rows that a model's predictions are explained against."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.checks.history import MIN_VALUE_COUNT
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import SPLITS, Contract, Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.raw import rows_within
from shapeline.components.lib.records.tf_reader import read_tables
from shapeline.components.lib.schema.kinds import is_entity_id

from .similar_rows import value_codes
from .synthetic_rows import is_left_blank, synthetic_rows

BACKGROUND_FILE = "background.parquet"
_VERSION_KEY, _VERSION = b"shapeline.format_version", 1
_SAMPLE_ROWS_RANGE = (64, 20_000)
_SAMPLE_BYTES = 32 << 20
_FEW_KEYS = 50
"""So few stand for stores or machines rather than people, and would leave too few rows."""
_SCREENED_COLUMNS = 32
"""Reading all of a wide table is slow, and is not needed if so many columns already differ from every real row's."""


def write_background(records: Location, model: Location, known: Location | None = None) -> None:
    """`known` is a model of the same records, which may have the file already."""
    if known and (known / BACKGROUND_FILE).is_file():
        (known / BACKGROUND_FILE).copy_to(model / BACKGROUND_FILE)
        return
    card = ModelCard.read(model)
    rows = make_background(records, card.features_to_read, card.contract)
    with (model / BACKGROUND_FILE).open_write() as stream:
        marked = rows.replace_schema_metadata({_VERSION_KEY: str(_VERSION)})
        pq.write_table(marked, stream, version="2.6", compression="zstd", write_statistics=False)


def make_background(records: Location, features: list[Feature], contract: Contract) -> pa.Table:
    blank = pa.table({feature.name: pa.nulls(1, arrow_type(feature)) for feature in features})
    if all(is_left_blank(feature, contract) for feature in features):
        return blank
    random = np.random.default_rng(0)
    rows = synthetic_rows(features, contract, _train_sample(records, contract, random), random)
    rows = rows.filter(pa.array(~_is_somebodys(rows, records, features)))
    return rows if len(rows) else blank


def _train_sample(records: Location, contract: Contract, random: np.random.Generator) -> pa.Table:
    """Draw train rows, in a random order and without the values that the background has no use for."""
    features = [*contract.inputs, *map(contract.feature, contract.labels)]
    keys = [each for each in contract.raw_features if each.name == contract.split_key or is_entity_id(each)]
    left_out = {feature.name for feature in contract.inputs if is_left_blank(feature, contract)}
    wanted = np.clip(
        rows_within([each for each in features if each.name not in left_out], _SAMPLE_BYTES), *_SAMPLE_ROWS_RANGE
    )
    share, parts = wanted / Manifest.read(records).rows("train"), []
    for table in read_tables(records, "train"):
        chosen = np.flatnonzero(random.random(len(table)) < share)
        columns = {feature.name: table[feature.name] for feature in [*features, *keys]}
        blank = {name: pa.nulls(len(table), columns[name].type) for name in left_out - {key.name for key in keys}}
        parts.append(pa.table(columns | blank).take(chosen))
    sample = pa.concat_tables(parts)
    sample = sample.take(random.permutation(len(sample)))
    for key in keys:
        sample = _with_few_rows_each(sample, key.name)
    return sample


def _with_few_rows_each(sample: pa.Table, key: str) -> pa.Table:
    """Keep too few rows of each customer or patient for their own values to pass as common ones."""
    codes = value_codes(arrow.whole(sample[key]))
    if codes.max() < _FEW_KEYS:
        return sample
    order = np.argsort(codes, kind="stable")
    earlier_rows = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return sample.take(np.sort(order[(earlier_rows < MIN_VALUE_COUNT - 1) | (codes[order] < 0)]))


def _is_somebodys(rows: pa.Table, records: Location, features: list[Feature]) -> np.ndarray:
    """Mark the rows whose filled columns happen to equal those of a real row that few others share."""
    filled = [each.name for each in features if not each.shape and rows[each.name].null_count < len(rows)]
    most_varied = sorted(filled, key=lambda name: -len(rows[name].unique()))[:_SCREENED_COLUMNS]
    if len(filled) > _SCREENED_COLUMNS and not _count_equal_rows(rows, records, most_varied).any():
        return np.zeros(len(rows), bool)
    counts = _count_equal_rows(rows, records, filled)
    return (counts > 0) & (counts < MIN_VALUE_COUNT)


def _count_equal_rows(rows: pa.Table, records: Location, names: list[str]) -> np.ndarray:
    """Count, for each row, the real rows that equal it in these columns."""
    hashes, of_row = np.unique(hash_rows(rows, names), return_inverse=True)
    counts = np.zeros(len(hashes), np.int64)
    for split in SPLITS if names else ():
        for table in read_tables(records, split, names):
            real = hash_rows(table, names)
            counts += np.bincount(np.searchsorted(hashes, real[np.isin(real, hashes)]), minlength=len(hashes))
    return counts[of_row]


def parse_background(content: bytes | None) -> pa.Table:
    """`content` is that of a model's file, or None if it has none."""
    import pyarrow_hotfix  # noqa: F401  (keeps pyarrow below 14.0.1 from unpickling what a file holds)

    if content is None:
        raise SpecError(
            "The model has no background to explain its predictions against.",
            expected=f"{BACKGROUND_FILE} beside model.json, which models of earlier releases lack",
            fix="train it again or, in Python, give rows of your own: model.explain(rows, background=frame)",
        )
    try:
        rows = pq.ParquetFile(io.BytesIO(content)).read()
        version = int((rows.schema.metadata or {})[_VERSION_KEY])
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"The model's {BACKGROUND_FILE} is damaged.", fix="restore it, or train the model again"
        ) from error
    if version > _VERSION:
        raise SpecError(
            f"The model's {BACKGROUND_FILE} was written by a newer Shapeline.",
            expected=f"format version {_VERSION} or lower",
            found=f"format version {version}",
            fix="upgrade Shapeline",
        )
    return rows
