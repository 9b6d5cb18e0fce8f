"""The image files that a spec's tables name. They are part of its data, for reuse, containers and uploads."""

import os
import uuid
from contextlib import suppress

from shapeline.components.api.catalog import load_step
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.run_parts import run_part_folder
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location, map_files
from shapeline.components.lib.sources.options import DataOptions, ReadOptions
from shapeline.components.lib.sources.paths import delta_table, resolve, root_of
from shapeline.components.lib.sources.registry import open_source

from .model import Spec


def named_images(spec: Spec, name: str) -> list[tuple[str, Location]]:
    """List each path that one of the pipeline's parameters holds, as it is written, and the file that it names."""
    if not (source := spec.tables().get(name)) or name in spec.queries():
        return []
    card = _scoring_model(spec) if name == "predict_data" else None
    columns = _image_columns(spec, card)
    # The readers are slow to import, and a lone file or a Delta table names images only in declared columns.
    if not columns and (root_of(source).is_file() or delta_table(source)):
        return []
    from shapeline.components.lib.dataset.for_model import options_as_run
    from shapeline.components.lib.sources.images.columns import has_image_suffix, named_files

    if not columns and {has_image_suffix(file.name) for file in resolve(source)} != {True, False}:
        return []
    settings = options_as_run(card, spec.reading) if card else spec.settings_for(load_step("ingest"))
    assert isinstance(settings, DataOptions)
    options = ReadOptions.of(settings, image_columns=columns, declared_columns=() if card else spec.features)
    found: list[tuple[str, Location]] = []
    # Data that cannot be read is for ingest to report.
    with suppress(DataError):
        readers, _ = open_source(source, options).open()
        for reader in readers:
            # The images of a folder that has no table are the source's own files.
            if reader.partition.unit != "image" and (columns or reader.partition.image_column):
                found += named_files(reader, options)
    return found


def _scoring_model(spec: Spec) -> ModelCard | None:
    folder = run_part_folder(Location(spec.sources()["predict_model"]), "model")
    return ModelCard.read(folder) if folder else None


def _image_columns(spec: Spec, card: ModelCard | None) -> tuple[str, ...]:
    kinds = {name: feature.kind for name, feature in spec.features.items() if feature.kind}
    if spec.curated_schema:
        from shapeline.components.lib.schema.pbtxt import read_declared

        curated = read_declared(Location(spec.curated_schema))
        kinds = {name: feature.kind for name, feature in curated.items() if feature.kind} | kinds
    of_model = [each.name for each in card.contract.inputs if each.encoded_image] if card else []
    return tuple(dict.fromkeys([*of_model, *(name for name, kind in kinds.items() if kind == "image")]))


def _may_query_images(spec: Spec, name: str) -> bool:
    """Whether a parameter is a query that may name images. Which ones is not known until it has run."""
    card = _scoring_model(spec) if name == "predict_data" and name in spec.queries() else None
    return name in spec.queries() and bool(_image_columns(spec, card))


def images_digest(spec: Spec, name: str) -> str:
    """Hash the images that a parameter names, and which of them are not there."""
    if _may_query_images(spec, name):
        return uuid.uuid4().hex
    files = list(dict.fromkeys(file for _, file in named_images(spec, name)))
    return digest(list(map_files(_content_digest, files)))


def _content_digest(file: Location) -> str | None:
    with suppress(OSError):
        return file.sha256() if file.is_remote or file.is_file() else None
    return None


def image_folders(spec: Spec) -> set[str]:
    """List folders that hold every image that the spec's tables name, and the targets of those that are links."""
    folders = set()
    for name, source in spec.sources().items():
        if _may_query_images(spec, name):
            folders.add(Location(source).parent.uri)
        if not (images := named_images(spec, name)):
            continue
        root = root_of(source)
        above = (root.parent if root.is_file() else root).uri + "/"
        for _, file in images:
            if file.is_remote:
                folders.add(file.parent.uri)
            elif file.is_file():
                # One folder for all that lie deeper, since a data set may have thousands of them.
                top, is_deeper, _ = file.uri.removeprefix(above).partition("/")
                folders.add(above + top if is_deeper and file.uri.startswith(above) else file.parent.uri)
                if (target := os.path.realpath(file.uri)) != file.uri:
                    folders.add(os.path.dirname(target))
    return folders
