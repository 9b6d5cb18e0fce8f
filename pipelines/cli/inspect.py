"""`shapeline inspect`: what a data file holds."""

import json

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import aligned
from shapeline.components.lib.dataset.describe import Description, describe
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.query.commands import queried
from shapeline.pipelines.console.display import PlainDisplay


def describe_with_notes(source: str, options: DataOptions) -> Description:
    """Describe the data, and pass on what the reader assumed and the faults that it found."""
    display = PlainDisplay()
    with progress.listening(display):
        description = describe(source, options)
    for note in description.notes:
        display.say(note)
    for fault in description.faults:
        display.warn(fault.describe(description.rows))
    return description


def _shown_dtype(feature: Feature) -> str:
    if feature.encoded_image:
        return f"{feature.dtype} (image file)"
    return f"{feature.dtype} (date)" if feature.kind == "datetime" and feature.is_textual else feature.dtype


def show_description(path: str, options: DataOptions, as_json: bool) -> None:
    records = find_run_part(Location(path), "records", Manifest.is_in)
    with queried(path, options) as source:
        description = describe_with_notes(records.uri if records else source, options)
    missing = {feature.name: description.missing.get(feature.name, 0) for feature in description.features}
    if as_json:
        features = {
            feature.name: {"dtype": feature.dtype, "shape": feature.shape, "missing": missing[feature.name]}
            for feature in description.features
        }
        print(json.dumps({"rows": description.rows, "features": features}))
        return
    rows = [("feature", "dtype", "shape", "missing")]
    for feature in description.features:
        rows.append((feature.name, _shown_dtype(feature), format_shape(feature.shape), f"{missing[feature.name]:,}"))
    print(f"{description.rows:,} rows, {len(description.features):,} features", "", *aligned(rows), sep="\n")
