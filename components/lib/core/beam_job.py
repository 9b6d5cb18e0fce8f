"""One Beam job: the runner that the options choose, the job's id, and cancelling it when the step is stopped."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from . import progress
from .errors import ShapelineError, SpecError, StorageError
from .quiet import import_quietly
from .settings import BeamSettings

if TYPE_CHECKING:
    from apache_beam import Pipeline
    from apache_beam.runners import PipelineRunner
    from apache_beam.runners.runner import PipelineResult

Item = TypeVar("Item")

_BEAMS_REMARK = " [while running '"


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
        progress.warn(f"Could not cancel {name}, so it may still be running: {_last_words(error)}")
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


def _last_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[-600:]}"


def run_job(settings: BeamSettings, activity: str, items: list[Item], do_item: Callable[[Item], None]) -> None:
    """Call `do_item` on every item on Beam's workers, and wait for them."""
    beam = import_quietly("apache_beam")
    try:
        pipeline = _new_pipeline(settings)
        _ = pipeline | "Pieces" >> beam.Create(items) | activity >> beam.Map(do_item)
        _wait_for(pipeline.run(), activity)
    except StorageError as error:
        raise StorageError(str(error).partition(_BEAMS_REMARK)[0]) from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ShapelineError):
            raise
        raise SpecError(
            f"The Beam runner failed while {activity}.",
            found=_last_words(error),
            fix="check beam.options, and that the workers have this Shapeline and reach its files;\n"
            "--verbose shows the runner's logs",
        ) from error
