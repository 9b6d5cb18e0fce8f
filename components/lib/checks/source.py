"""Checking all of a source for a model, a span at a time, in this process or on Beam."""

import functools
import pickle
import shutil
from collections.abc import Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE, FindingsIndex
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.for_model import MapSpans, ModelInput, open_for_model, reading_options_for

from .columns import absent_inputs
from .new_data import NewDataCheck
from .rejected_csv import header, write_lines
from .tally import BatchChecker, Tally


def check_source(
    check: NewDataCheck, data: str, overrides: DataOptions, folder: Location, map_spans: MapSpans
) -> FindingsIndex:
    """Write the findings, the bad rows and what the report needs to a folder that the workers can write too."""
    options = reading_options_for(check.model, overrides)
    opened = open_for_model(check.reference.card, data, options, map_spans=map_spans, strict=False)
    opened.announce()
    for note in check.unchecked():
        progress.warn(note)
    partials, numbers = folder / ".partials", range(len(opened.spans))
    work = functools.partial(_check_span, check.checker, opened, absent_inputs(opened), partials)
    (folder / REJECTED_FILE).remove()
    try:
        map_spans("checking rows", work, numbers, type(None))
        for number in numbers:
            check.add(pickle.loads((partials / f"{number}.pickle").read_bytes()))
        if check.tally.rejected:
            with (folder / REJECTED_FILE).open_write() as stream:
                write_lines(stream, [header([feature.name for feature in check.checker.rows.features])])
                for number in numbers:
                    with (partials / f"{number}.csv").open_read() as fragment:
                        shutil.copyfileobj(fragment, stream)
    finally:
        partials.remove()
    found = check.findings(opened)
    check.write_for_report(folder)
    found.write(folder)
    return found


def _check_span(
    checker: BatchChecker, opened: ModelInput, absent: Sequence[set[str]], partials: Location, number: int
) -> None:
    span, tally = opened.spans[number], Tally()
    with (partials / f"{number}.csv").open_write() as rejected:
        for batch in opened.batches(span):
            tally.add(checker.check(batch, absent[span.file], rejected), checker.rows.features)
    (partials / f"{number}.pickle").write_bytes(pickle.dumps(tally))
