"""Where predictions and other results on new data go, and whether writing there would do harm."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.formats.base import has_suffix
from shapeline.components.lib.sources.formats.registry import table_suffixes
from shapeline.components.lib.sources.paths import resolve, takes_in
from shapeline.components.lib.sources.table_formats import delta_table_around

from .formats import OUTPUT_FORMATS, REASON_COLUMN, OutputFormat, format_name

_STEM = "predictions"
_PREDICTION = re.compile(r"(?s)prediction(_.*)?")
_EXPLANATION = re.compile(r"explained,base|feature_(\d+),contribution_\1")
"""The pairs of columns that `explain` adds."""
_OTHER_FORMATS = (
    ".7z", ".br", ".bz2", ".gz", ".gzip", ".lz4", ".snappy", ".tar", ".tgz", ".xz", ".zip", ".zst", ".zstd",
    ".arrow", ".avro", ".db", ".dta", ".duckdb", ".feather", ".h5", ".hdf5", ".html", ".json", ".ods", ".orc",
    ".pickle", ".pkl", ".psv", ".sql", ".sqlite", ".xls", ".xlsb", ".xml", ".yaml", ".yml",
)  # fmt: skip
"""Besides those that Shapeline reads, the suffixes under which nobody expects CSV."""


class Target(NamedTuple):
    file: Location
    format: OutputFormat


def _has_unwritable_suffix(out: Location) -> bool:
    return not format_name(out) and (has_suffix(out, table_suffixes()) or out.name.lower().endswith(_OTHER_FORMATS))


def file_target(out: Location, data: str) -> Target:
    """Check a file for predictions, which replace only earlier ones. With a suffix of no format, it is CSV."""
    target = Target(out.resolved(), OUTPUT_FORMATS[format_name(out) or "csv"])
    if out.exists() and not out.is_file():
        problem = "is not a plain file"
    elif out.resolved() in map(Location.resolved, resolve(data)):
        problem = "is the data that they are made from"
    elif _has_unwritable_suffix(out):
        problem = "is named as a format that they are not written in"
    else:
        refuse_as_output(out, data)
        if out.is_file() and not _holds_predictions(target):
            raise SpecError(
                f"{out} is not an earlier scoring's, so it was left alone.",
                fix="move it, or choose another place for the predictions",
            )
        return target
    fix = "name a file that ends in .csv, .tsv, .parquet or .jsonl"
    raise SpecError(f"Cannot write predictions to {out}: it {problem}.", fix=fix)


def file_of_job(out: Location, format: str | None) -> Location:
    """Give the file that `predict.out` stands for: itself if it has a suffix, and otherwise one inside it."""
    if not format_name(out) and not _has_unwritable_suffix(out):
        return out / f"{_STEM}.{format or 'csv'}"
    if format not in (None, format_name(out)):
        raise SpecError(f"predict.out, {out}, is not named as {format}.", fix="rename it, or remove predict.format")
    return out


def job_target(out: Location, format: str | None, data: str) -> Target:
    """Check `predict.out`, which may also be a folder."""
    file = file_of_job(out, format)
    if file != out and out.is_file():
        raise SpecError(
            f"predict.out, {out}, is a file.", fix="name a folder, or a .csv, .tsv, .parquet or .jsonl file"
        )
    return file_target(file, data)


def refuse_as_output(file: Location, data: str) -> None:
    """Refuse to write a file that would be read back as data, or that would lie inside a model or a Delta table."""
    if takes_in(data, file):
        raise SpecError(
            f"{file} would lie inside the data, {data}.",
            fix="choose a place outside it, or the next run would read the results as data",
        )
    if table := delta_table_around(file):
        raise SpecError(
            f"{file} would lie inside the Delta table {table}, whose readers would not see it.",
            fix="choose a place outside it, where VACUUM will not delete it",
        )
    if model := _model_around(file):
        raise SpecError(f"{file} would lie inside the model {model}.", fix="choose a place outside it")


def check_out_folder(
    out: Location, data: str, command: str, results: Sequence[str], is_own_result: Callable[[str], bool]
) -> None:
    """Refuse a folder in which the results would be read as data, or replace anything but the command's own."""
    if out.is_file():
        problem = "is a file"
    elif read := [name for name in results if (out / name).is_file() and out / name in resolve(data)]:
        problem = f"holds the {read[0]} that is being read"
    elif foreign := [name for name in results if (out / name).exists() and not is_own_result(name)]:
        problem = f"already holds {foreign[0]}, which `shapeline {command}` did not write"
    else:
        for name in results:
            refuse_as_output(out / name, data)
        return
    raise SpecError(f"Cannot write the results to {out}: it {problem}.", fix="give --out a folder of its own")


def refuse_training_data(target: Target, contract: Contract) -> None:
    """Refuse the model's own training data, which passes for predictions if its last column is named like them."""
    if target.file.is_file() and set(_column_names(target)) == {feature.name for feature in contract.raw_features}:
        raise SpecError(
            f"{target.file} has the columns of the model's training data, so it was left alone.",
            fix="choose another place for the predictions",
        )


def _model_around(file: Location) -> Location | None:
    """Find the pushed version or SavedModel that holds a file, directly or in one of its folders."""
    folder = file.resolved().parent
    is_bucket = folder.is_remote and "/" not in folder.uri.partition("://")[2]
    around = [folder] if is_bucket else [folder, folder.parent]
    return next((each for each in around if (each / GRAPH_FILE).is_file()), None)


def remove_other_formats(out: Location, written: Target, data: str) -> None:
    """Delete what an earlier scoring left in a folder in another format, as a reader of the folder would take both."""
    for name, each in OUTPUT_FORMATS.items():
        file = out / f"{_STEM}.{name}"
        is_earlier = file.resolved() != written.file and file.is_file() and _holds_predictions(Target(file, each))
        if is_earlier and file.resolved() not in map(Location.resolved, resolve(data)):
            file.remove()


def _holds_predictions(target: Target) -> bool:
    """Tell by the columns, which end in those that a model gives. JSON Lines without rows is an empty file."""
    if not target.file.size():
        return True
    names = _column_names(target)
    if names[-1:] == [REASON_COLUMN]:
        names.pop()
    while len(names) > 2 and _EXPLANATION.fullmatch(",".join(names[-2:])):
        del names[-2:]
    while names and names[-1].startswith("probability_"):
        names.pop()
    return bool(names and _PREDICTION.fullmatch(names[-1]))


def _column_names(target: Target) -> list[str]:
    """Name a file's columns, or none if it is not in the format."""
    try:
        with target.file.open_read() as stream:
            return target.format.column_names(stream) if target.file.size() else []
    except ValueError:
        return []
