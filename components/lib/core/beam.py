"""Mapping a function over the pieces of a data set: on this machine's cores, or on a Beam runner's workers."""

import functools
import json
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter

from . import errors, progress
from .disk import full_disk_explained
from .errors import ShapelineError, SpecError, StorageError
from .process import import_quietly, map_in_threads, working_threads
from .settings import BeamSettings
from .storage import Location

if TYPE_CHECKING:
    from apache_beam import Pipeline
    from apache_beam.runners import PipelineRunner
    from apache_beam.runners.runner import PipelineResult

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_finished_pieces = Counter[Location]()
"""How many pieces this process has finished, by the folder of their results."""

_BEAM_ERROR_SUFFIX = " [while running '"


def _do_piece(
    work: Callable[[Piece], Result],
    result_type: type[Result],
    results: Location,
    activity: str,
    total: int,
    item: tuple[int, Piece],
) -> None:
    index, piece = item
    try:
        with full_disk_explained(results.parent):
            outcome = {"result": TypeAdapter(result_type).dump_python(work(piece), mode="json")}
    except StorageError:
        # This is not the piece's fault, and a runner that retries may get past it.
        raise
    except ShapelineError as error:
        # Runners wrap and retry what a worker raises, which would bury a message meant for the user.
        outcome = {"error": type(error).__name__, "message": str(error)}
    (results / f"{index}.json").write_text(json.dumps(outcome))
    _finished_pieces[results] += 1
    progress.advance(activity, _finished_pieces[results], total)


def map_pieces(
    activity: str,
    work: Callable[[Piece], Result],
    pieces: Sequence[Piece],
    result_type: type[Result],
    scratch: Location,
    settings: BeamSettings,
    threads: int | None = None,
) -> list[Result]:
    """Call `work` on each piece, and return the results in the pieces' order.

    With no options for Beam it runs here, in `threads` threads or else one per core. For Beam's workers, `work` and the
    pieces must pickle, and `work` may run twice for one piece. Their results come back as JSON through `scratch`, a
    folder that they can write, so they should be small.
    """
    if not pieces:
        return []
    if settings.options:
        return _map_on_beam(activity, work, pieces, result_type, scratch, settings)
    results = []
    with full_disk_explained(scratch):
        for result in map_in_threads(work, pieces, min(len(pieces), threads or working_threads())):
            results.append(result)
            progress.advance(activity, len(results), len(pieces))
    return results


def _map_on_beam(
    activity: str,
    work: Callable[[Piece], Result],
    pieces: Sequence[Piece],
    result_type: type[Result],
    scratch: Location,
    settings: BeamSettings,
) -> list[Result]:
    results = scratch / f".beam-{uuid.uuid4().hex[:8]}"
    do_piece = functools.partial(_do_piece, work, result_type, results, activity, len(pieces))
    try:
        run_job(settings, activity, list(enumerate(pieces)), do_piece)
        outcomes = {int(file.name.removesuffix(".json")): file for file in results.files() if file.name[0] != "."}
        if len(outcomes) != len(pieces):
            raise SpecError(
                f"The Beam runner reported success, but did not finish {activity}.",
                expected=f"results for {len(pieces):,} pieces of the data",
                found=f"{len(outcomes):,}",
                fix="check beam.options, and that the workers share the pipeline's storage",
            )
        return [_result(outcomes[index], result_type) for index in range(len(pieces))]
    finally:
        del _finished_pieces[results]
        results.remove()


def _result(file: Location, result_type: type[Result]) -> Result:
    outcome = json.loads(file.read_bytes())
    if "error" in outcome:
        raise getattr(errors, outcome["error"], ShapelineError)(outcome["message"])
    return TypeAdapter(result_type).validate_python(outcome["result"])


def _new_pipeline(settings: BeamSettings) -> "Pipeline":
    beam = import_quietly("apache_beam")
    options = beam.options.pipeline_options.PipelineOptions(list(settings.options))
    runner = options.view_as(beam.options.pipeline_options.StandardOptions).runner
    if runner == "DaskRunner":
        return beam.Pipeline(runner=_dask_runner(), options=type(options)(_with_dask_defaults(settings.options)))
    if runner in (None, "DirectRunner"):
        # DirectRunner would first try to download a Prism binary.
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        return beam.Pipeline(runner=FnApiRunner(), options=options)
    return beam.Pipeline(options=options)


def _dask_runner() -> "PipelineRunner":
    if not find_spec("distributed"):
        raise SpecError("Beam's DaskRunner needs Dask.", fix="pip install dask distributed")
    return import_quietly("apache_beam.runners.dask.dask_runner").DaskRunner()


def _with_dask_defaults(options: Sequence[str]) -> list[str]:
    # Beam would hand the first 128 pieces, often all the data, to one worker.
    is_set = any(option.startswith(("--dask_npartitions", "--dask_partition_size")) for option in options)
    return [*options] if is_set else [*options, "--dask_partition_size=1"]


def _id_of(job: "PipelineResult") -> str:
    """Give the id under which a service lists the job. Dask and the runner in this process have none."""
    # Only Dataflow's result makes it public.
    if hasattr(job, "job_id") and getattr(job, "has_job", False):
        return job.job_id()
    return getattr(job, "_job_id", "")


def _cancel(job: "PipelineResult", job_id: str) -> None:
    name = f"Beam job {job_id}" if job_id else "the Beam job"
    try:
        job.cancel()
    except NotImplementedError:
        # The runner in this process, which ends with it.
        return
    except Exception as error:
        progress.warn(f"Could not cancel {name}, so it may still be running: {_error_tail(error)}")
    else:
        progress.say(f"Cancelled {name}.")


def _wait_for(job: "PipelineResult", activity: str) -> None:
    job_id = _id_of(job)
    try:
        if job_id:
            progress.say(f"Beam job {job_id} is {activity}.")
        job.wait_until_finish()
    except KeyboardInterrupt:
        _cancel(job, job_id)
        raise
    finally:
        # DaskRunner leaves its connection open, and its workers too if it started them.
        if client := getattr(job, "client", None):
            client.close()


def _error_tail(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[-600:]}"


def run_job(settings: BeamSettings, activity: str, items: list[Piece], do_item: Callable[[Piece], None]) -> None:
    """Call `do_item` on every item on Beam's workers, and wait for them."""
    beam = import_quietly("apache_beam")
    try:
        pipeline = _new_pipeline(settings)
        _ = pipeline | "Pieces" >> beam.Create(items) | activity >> beam.Map(do_item)
        _wait_for(pipeline.run(), activity)
    except StorageError as error:
        raise StorageError(str(error).partition(_BEAM_ERROR_SUFFIX)[0]) from error
    except ShapelineError:
        raise
    except (Exception, SystemExit) as error:
        raise SpecError(
            f"The Beam runner failed while {activity}.",
            found=_error_tail(error),
            fix="check beam.options, and that the workers have this Shapeline and reach its files;\n"
            "--verbose shows the runner's logs",
        ) from error
