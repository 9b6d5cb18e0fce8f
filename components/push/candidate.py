"""A model that has passed its gates: its lineage, and the files of the version that it would be."""

import base64
import io
import json
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shapeline.components.lib.artifacts.lineage import DataLineage, DateRange, Lineage, Origin, SourceHashes
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard, ServingInput
from shapeline.components.lib.artifacts.profile import FeatureProfile, Profile
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.artifacts.versions import Version, private_folder
from shapeline.components.lib.checks.reference import write_reference
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core.arrow import min_max
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import code_hashes

from .commit import utc_now

_HELD_OUT_FILE = "held_out.npz"
_NOT_COPIED = {SAVED_MODEL, "schema", "statistics", "private", "tensorboard", "trained", _HELD_OUT_FILE}

REQUEST_FILE = "request.json"
_VARYING_LENGTH = 2
_EXAMPLE_DATE = "2024-01-31T12:00:00"

_MAX_FILE_NAMES = 20
_MAX_DATE_COLUMNS = 8


@dataclass(frozen=True)
class Candidate:
    name: str
    model: Location
    schema: Location
    statistics: Location
    evaluation: Location
    report: Location | None
    lineage: Lineage

    def write(self, content: Location, private: Location) -> None:
        """Write what is served to `content`, and the files that could reveal training rows to `private`."""
        (self.model / SAVED_MODEL).copy_to(content)
        for part in set(self.model.names()) - _NOT_COPIED:
            (self.model / part).copy_to(content / part)
        private_folder(self.model).copy_to(private)
        # They hold values of real rows, and a refitted model has those of its judged fit too.
        for file in (file for file in private.files() if file.name == _HELD_OUT_FILE):
            file.remove()
        write_reference(content, self.schema, self.statistics)
        (self.evaluation / Metrics.file_name).copy_to(content / Metrics.file_name)
        if self.report:
            self.report.copy_to(content / "report.html")
        (content / REQUEST_FILE).write_text(example_request(ModelCard.read(content), content / "statistics"))
        Version(name=self.name, pushed=utc_now(), lineage=self.lineage).write(content)


def example_request(card: ModelCard, statistics: Location) -> str:
    """Write a body for the REST `predict` call of TensorFlow Serving and KServe.

    Its one row is made of each feature's median or most frequent value, so it is nobody's real row.
    """
    profiles = Profile.read(statistics).splits["train"].features
    instance = {
        each.key: _example(each, card.contract.feature(each.feature), profiles.get(each.feature))
        for each in card.inputs
    }
    return json.dumps({"signature_name": "serving_default", "instances": [instance]}, indent=1) + "\n"


def _example(served: ServingInput, feature: Feature, profile: FeatureProfile | None) -> object:
    if feature.encoded_image:
        image = io.BytesIO()
        Image.new("RGB", (8, 8), "grey").save(image, "PNG")
        return {"b64": base64.b64encode(image.getvalue()).decode()}
    shape = [size or _VARYING_LENGTH for size in served.shape]
    if served.dtype == "string":
        return np.full(shape, _text(feature, profile)).tolist()
    return np.full(shape, _number(feature, profile)).tolist()


def _number(feature: Feature, profile: FeatureProfile | None) -> float:
    median = (profile and profile.median) or 0
    return float(f"{median:.6g}") if feature.is_float else round(median)


def _text(feature: Feature, profile: FeatureProfile | None) -> str:
    if feature.kind == "datetime":
        return _EXAMPLE_DATE
    if feature.is_integer:
        return "0"
    if feature.kind == "text":
        return "some words"
    return profile.top_values[0].value if profile and profile.top_values else ""


def lineage_of(
    origin: Origin, card: ModelCard, metrics: Metrics, statistics: Location, table: Location | None
) -> Lineage:
    """Add to the origin what is known only at run time: the data and the champion."""
    code = {reference: hashes or code_hashes(reference) for reference, hashes in origin.code.items()}
    data = _data_lineage(table, card.contract) if table else DataLineage.from_statistics(statistics)
    # A curated schema or an encoder shapes the model by its content, which the contract reflects.
    features = card.contract.training_features
    inputs = [(each.name, each.kind, each.pretrained and each.pretrained.digest) for each in features]
    recipe = digest(data.rows_hash, origin.training_hash, json.dumps(list(code.values())), sorted(inputs))
    return Lineage(
        **origin.model_dump(exclude={"code"}),
        code=code,
        data=data,
        shapeline=version("shapeline"),
        champion=metrics.champion.location if metrics.champion else None,
        refit=card.refit,
        recipe_hash=recipe if data.rows_hash else None,
    )


def _data_lineage(table: Location, contract: Contract) -> DataLineage:
    index = TableIndex.read(table)
    sources = SourceHashes.read(table).sources if SourceHashes.is_in(table) else {}
    used = [*(feature.name for feature in contract.inputs), *contract.labels, *filter(None, [contract.weight])]
    date_columns = _date_columns(index, contract)
    hashes = []
    extremes: dict[str, list[Any]] = {name: [] for name in date_columns}
    for part in index.parts:
        rows = index.read_part(table, part, list(dict.fromkeys([*used, *date_columns])))
        if part.split != "test" or "test" not in sources:
            hashes.append(hash_rows(rows, used).sum(keepdims=True))
        for name in date_columns:
            extremes[name] += _extremes(rows[name])
    return DataLineage(
        rows={split: index.rows_of(split) for split in index.rows_read},
        files=[source.name for source in index.sources[:_MAX_FILE_NAMES]],
        sources=sources,
        rows_hash=f"{np.concatenate(hashes).sum():016x}",
        dates={name: _date_range(values) for name, values in extremes.items() if values},
    )


def _date_columns(index: TableIndex, contract: Contract) -> list[str]:
    """Name the column that orders the rows, and the dates that the model reads. Another could be a date of birth."""
    read = [feature.name for feature in contract.training_features if feature.kind == "datetime" and not feature.shape]
    return list(dict.fromkeys(filter(None, [index.split_time, *read])))[:_MAX_DATE_COLUMNS]


def _extremes(column: pa.ChunkedArray) -> list[Any]:
    """Give the least and the greatest value, or nothing if all are missing. A time becomes ISO 8601 text."""
    ends = min_max(column)
    if pa.types.is_timestamp(ends.type):
        return [str(time) for time in ends.to_numpy().astype("datetime64[s]")]
    return ends.to_pylist()


def _date_range(values: list[Any]) -> DateRange:
    first, last = (str(value).removesuffix("T00:00:00") for value in (min(values), max(values)))
    return DateRange(first=first, last=last)
