"""`shapeline init`: a spec that runs as it is, with what was found and what can be changed in its comments."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence

import yaml

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.database_url import written_path
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import aligned
from shapeline.components.lib.dataset.describe import Description
from shapeline.components.lib.schema.kinds import infer_kinds
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.sources.paths import root_of
from shapeline.components.query.commands import queried

from .inspect import describe_with_notes

_MOST_FEATURES_LISTED = 60

_TEMPLATE = """\
# A Shapeline spec. It runs as it is; the comments show what can be changed. Paths are relative to this file.
name: {name}

data:
  train: {train}
{reading}  # eval: eval.csv             # without these, 15% of the rows go to each, by a stable hash
  # test: test.csv
  # split: {{key: COLUMN}}       # keep rows that share a value together; or {{time: COLUMN}}

{label}
# task: binary                 # or multiclass, multilabel, regression; by default inferred from the label
# weight: COLUMN               # weighs rows in losses and metrics; the model never reads it

# Found in {rows:,} rows. Uncomment a line to change it.
# The kinds are number, category, text, datetime, image and ignore.
features:
{features}

validation:
{bad_rows}
  # baseline: runs/last-month  # an earlier run, to measure drift from

train:
  # epochs: 20
  # model: models.py:build     # your own Keras model

search:
  # iterations: 4
  # time_limit: 2m

evaluate:
  # thresholds: {threshold}: fail the run if the model does worse

gpu:
  # count: 1
  # memory: grow               # or a fraction, or a size such as 4GiB

seed: 0
"""


def _yaml_text(text: str) -> str:
    """Quote what any YAML reader could take for something other than this text."""
    is_plain = re.fullmatch(r"([^\W\d]|\.{0,2}/)[\w./-]*", text)
    is_keyword = text.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    if is_plain and not is_keyword:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=text.isprintable(), width=sys.maxsize).rstrip()


def _column(name: str, features: Sequence[Feature]) -> str:
    names = [feature.name for feature in features]
    if name not in names:
        raise SpecError(f"The data has no column {name!r}.", fix=suggestion(name, names))
    return name


def _example_threshold(labels: Sequence[str], features: Sequence[Feature]) -> str:
    if any(feature.is_float for feature in features if feature.name in labels):
        return "{r2: 0.8}        # or rmse, mae"
    return "{accuracy: 0.9}  # or auc, rmse, r2, ..."


def _feature_lines(features: Sequence[Feature], missing: dict[str, int]) -> str:
    rows = []
    for feature in features[:_MOST_FEATURES_LISTED]:
        shape = f" {format_shape(feature.shape)}" if feature.shape else ""
        gaps = f", {missing[feature.name]:,} missing" if missing.get(feature.name) else ""
        rows.append((f"  # {_yaml_text(feature.name)}: {{kind: {feature.kind}}}", f"# {feature.dtype}{shape}{gaps}"))
    more = len(features) - len(rows)
    lines = aligned(rows)
    if more:
        lines.append(f"  # and {more:,} more, which `shapeline inspect` lists")
    return "\n".join(lines)


def _bad_rows_line(description: Description, labels: Sequence[str]) -> str:
    unlabelled = sum(description.missing.get(label, 0) for label in labels)
    if bad_rows := unlabelled + sum(fault.rows for fault in description.faults):
        progress.warn(f"The spec lets up to {bad_rows:,} rows with a fault or with no label be set aside.")
        return f"  {f'max_bad_rows: {bad_rows}':<29}# the faulty or unlabelled rows found; they go to rejected.csv"
    return "  # max_bad_rows: 0            # rows that may be set aside in rejected.csv before the run stops"


def _path_from(folder: Location, data: str) -> str:
    source = Location(os.path.expanduser(data))
    if source.is_remote or folder.is_remote or os.path.isabs(os.path.expanduser(data)):
        return source.uri
    return os.path.relpath(source.uri, folder.uri)


def _name_for(data: str) -> str:
    """Name a pipeline after its data, passing over names such as train.csv that every data set has."""
    names = (part.partition(".")[0] for part in reversed(root_of(data).uri.split("/")))
    return next((name for name in names if name.lower() not in ("", "train", "training", "data")), "shapeline")


def write_first_spec(data: str, labels: Sequence[str], out: str | None, options: DataOptions) -> None:
    """Write the spec to `out`, or else to stdout."""
    if out and Location(out).exists():
        raise SpecError(f"{out} is there already.", fix="remove it, or give --out another name")
    with queried(data, options) as source:
        description = describe_with_notes(source, options)
        labels = [_column(label, description.features) for label in dict.fromkeys(labels)]
        features = infer_kinds(description.valid_rows(), description.rows, description.features)
    written = ", ".join(map(_yaml_text, labels))
    label = f"label: [{written}]" if len(labels) > 1 else f"label: {written}"
    reading = options.model_dump(mode="json", exclude_unset=True)
    folder = Location(out).parent if out else Location(".")
    if options.database and (path := written_path(options.database)) and not path.startswith("$"):
        reading["database"] = options.database.replace(f":///{path}", f":///{_path_from(folder, path)}", 1)
    inputs = [feature for feature in features if feature.name not in labels]
    text = _TEMPLATE.format(
        name=_yaml_text(_name_for(data)),
        train=_yaml_text(_path_from(folder, data)),
        reading="".join(f"  {key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in reading.items()),
        label=label if labels else "# label: COLUMN                # without it, run with --until write_tfrecords",
        rows=description.rows,
        features=_feature_lines(inputs, description.missing),
        threshold=_example_threshold(labels, features),
        bad_rows=_bad_rows_line(description, labels),
    )
    command = f"shapeline run {shlex.quote(out or 'SPEC')}" + ("" if labels else " --until write_tfrecords")
    if out:
        Location(out).write_text(text)
        progress.say(f"Wrote {out}. Next: {command}")
    else:
        print(text, end="")
        progress.say(f"Save this as a file, or pass --out SPEC. Next: {command}")
