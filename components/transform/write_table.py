"""Writing a copy of the table that has the derived columns, and the transform that derived them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from shapeline.components.lib.artifacts.table import (
    FILE_COLUMN,
    ROW_COLUMN,
    TRANSFORM_FOLDER,
    Part,
    TableIndex,
    write_parquet,
)
from shapeline.components.lib.columns.infer import kind_of_dtype
from shapeline.components.lib.columns.names import require_columns
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.faults import Place
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.convert import columns_with_missing, with_flag
from shapeline.components.lib.features.derived import Transform
from shapeline.components.lib.transform.tracing import Tracer

from .check import check_transform
from .settings import TransformSettings


class _Written(NamedTuple):
    part: Part
    missing: list[str]


def write_derived_table(raw_table: Location, table: Location, settings: TransformSettings) -> TableIndex:
    index = TableIndex.read(raw_table)
    if any(feature.derived for feature in index.features):
        raise SpecError(f"{raw_table} has been transformed already.", fix="derive all columns in one function")
    roles = dict.fromkeys(settings.label, "label") | ({settings.weight: "weight"} if settings.weight else {})
    (table / TableIndex.file_name).remove()
    tracer = Tracer(settings.transform, index.features, roles)
    with (table / TRANSFORM_FOLDER).local_output() as folder:
        tracer.save(folder)
    features = _features(index, tracer, settings)
    transform = Transform.stored_in(table, Contract(features=tuple(features), reading=index.reading))

    names = [FILE_COLUMN, ROW_COLUMN, *(feature.name for feature in tracer.reads)]
    first_rows = index.read_part(raw_table, index.parts_of("train")[0], names)
    check_transform(transform, tracer.function.title, first_rows, _locator(index, first_rows))

    work = functools.partial(_write_part, raw_table, table, index, transform)
    written = map_pieces("deriving columns", work, index.parts, _Written, table, settings.beam)
    rewritten = {TableIndex.file_name, *(part.path for part in index.parts)}
    for file in raw_table.files():
        if (path := file.relative_to(raw_table)) not in rewritten:
            file.copy_to(table / path)
    derived = with_flag(features[len(index.features) :], "has_missing", (n for each in written for n in each.missing))
    features = [*features[: len(index.features)], *derived]
    index = index.model_copy(update={"features": features, "parts": [each.part for each in written]})
    index.write(table)
    return index


def _features(index: TableIndex, tracer: Tracer, settings: TransformSettings) -> list[Feature]:
    """Give the raw features, with those marked that the function reads, and then the derived ones."""
    read = {each.name: kind_of_dtype(each.dtype) if each.kind == "ignore" else each.kind for each in tracer.reads}
    features = [each.model_copy(update={"transform_reads_as": read.get(each.name)}) for each in index.features]
    require_columns("weight", [settings.weight], [each.name for each in features])
    for feature in tracer.derived:
        declared = settings.features.get(feature.name, FeatureSettings())
        if declared.dtype not in (None, feature.dtype) or declared.shape not in (None, feature.shape):
            raise SpecError(
                f"The transform decides the dtype and the shape of {feature.name!r}.",
                fix=f"remove them from features.{feature.name}, and cast or reshape it in the function",
            )
        is_date = declared.kind == "datetime" and feature.is_textual
        features.append(feature.model_copy(update={"kind": "datetime"}) if is_date else feature)
    require_columns("features", settings.features, [each.name for each in features])
    return features


def _locator(index: TableIndex, rows: pa.Table) -> Callable[[int], Place]:
    return lambda row: index.place(rows[FILE_COLUMN][row].as_py(), rows[ROW_COLUMN][row].as_py())


def _write_part(raw_table: Location, table: Location, index: TableIndex, transform: Transform, part: Part) -> _Written:
    rows = index.read_part(raw_table, part)
    rows = transform.added_to(rows, _locator(index, rows))
    write_parquet(rows, table / part.path)
    derived = rows.select([feature.name for feature in transform.derives])
    return _Written(part.model_copy(update={"bytes": rows.nbytes}), columns_with_missing(derived))
