"""Scoring each span of the data on a worker, and joining what they wrote."""

import functools
from typing import TYPE_CHECKING

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.reader import FileSpan
from shapeline.components.lib.scoring.formats import OutputFormat
from shapeline.components.lib.scoring.job import ScoringJob, Tally
from shapeline.components.lib.scoring.target import job_target, refuse_training_data, remove_other_formats

if TYPE_CHECKING:
    from .step import PredictSettings


def score_on_beam(model: Location, data: str, out: Location, scratch: Location, settings: "PredictSettings") -> Scoring:
    """`scratch` is a folder that the workers can write. Nothing reaches `out` until every row is done."""
    target = job_target(out, settings.format, data)
    refuse_training_data(target, ModelCard.read(model).contract)
    on_beam = functools.partial(map_pieces, scratch=scratch, settings=settings.beam)
    job = ScoringJob.open(model, data, settings.data, settings.keep, settings.allow_bad_rows, on_beam)
    schema, staging, tally = job.schema, scratch / ".parts", Tally()
    pieces = [(span, staging / f"{number:06}") for number, span in enumerate(job.opened.spans)]
    try:
        # TensorFlow spreads one batch over the cores by itself.
        score = functools.partial(_score_span, job, target.format)
        for result in on_beam("predicting", score, pieces, Tally, threads=1):
            tally.add(result)
        job.check(tally, "set predict.allow_bad_rows: true")
        with target.file.open_write() as stream:
            target.format.join(stream, schema, (part for _, part in pieces))
    finally:
        staging.remove()
    remove_other_formats(out, target, data)
    return job.finish(tally, target.file)


def _score_span(job: ScoringJob, format: OutputFormat, piece: tuple[FileSpan, Location]) -> Tally:
    (span, part), tally = piece, Tally()
    with part.open_write() as stream:
        format.write_part(stream, job.schema, job.tables(job.opened.batches(span), tally))
    return tally
