"""`shapeline predict`: raw rows in, a file of predictions out, in this process."""

import tempfile
from collections.abc import Sequence

from shapeline.components.lib.checks.new_data import NewDataCheck
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.job import ScoringJob
from shapeline.components.lib.scoring.target import file_target
from shapeline.components.lib.sources.options import DataOptions


def write_predictions(
    model: Location,
    data: str,
    out: Location,
    overrides: DataOptions,
    keep: Sequence[str] = (),
    allow_bad_rows: bool = False,
) -> int:
    """Write one row for each row of `data`, in order, and count them. `out` changes only if every row is done."""
    target = file_target(out, data)
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        job = ScoringJob(model, data, target, overrides, keep, allow_bad_rows, Location(scratch), BeamSettings())
        job.opened.announce()
        check = NewDataCheck(model, for_report=False)
        scoring = job.run("add --allow-bad-rows", on_batch=check.observe)
    check.warn_of_changes()
    return scoring.rows
