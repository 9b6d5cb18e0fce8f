"""`shapeline predict`: raw rows in, a file of predictions out, in this process."""

from collections.abc import Sequence

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.checks.new_data import warn_of_changes
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.scoring.job import ScoringJob, Tally
from shapeline.components.lib.scoring.target import file_target, refuse_training_data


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
    refuse_training_data(target, ModelCard.read(model).contract)
    job, tally = ScoringJob.open(model, data, overrides, keep, allow_bad_rows), Tally()
    job.opened.announce()
    batches = warn_of_changes(model, job.opened.batches())
    with full_disk_explained(target.file.parent), target.file.open_write() as stream:
        target.format.write(stream, job.schema, job.tables(batches, tally))
        job.check(tally, "add --allow-bad-rows")
    return job.finish(tally, out).rows
