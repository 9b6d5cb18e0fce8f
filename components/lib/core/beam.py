"""Mapping a function over the pieces of a data set: on this machine's cores, or on a Beam runner's workers."""

import functools
import json
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import TypeAdapter

from . import errors, progress
from .beam_job import run_job
from .disk import full_disk_explained
from .settings import BeamSettings
from .storage import Location
from .threads import map_in_threads, working_threads

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_done_here = Counter[Location]()
"""How many pieces this process has finished, by the folder of their results."""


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
    except errors.StorageError:
        # It is no result of the piece, and a runner that retries may well get past it.
        raise
    except errors.ShapelineError as error:
        # Runners wrap and retry what a worker raises, which would bury a message meant for the user.
        outcome = {"error": type(error).__name__, "message": str(error)}
    (results / f"{index}.json").write_text(json.dumps(outcome))
    _done_here[results] += 1
    progress.advance(activity, _done_here[results], total)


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

    With no options for Beam it runs here, in `threads` threads or else one a core. For Beam's workers, `work` and the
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
            raise errors.SpecError(
                f"The Beam runner reported success, but did not finish {activity}.",
                expected=f"results for {len(pieces):,} pieces of the data",
                found=f"{len(outcomes):,}",
                fix="check beam.options, and that the workers share the pipeline's storage",
            )
        return [_result(outcomes[index], result_type) for index in range(len(pieces))]
    finally:
        del _done_here[results]
        results.remove()


def _result(file: Location, result_type: type[Result]) -> Result:
    outcome = json.loads(file.read_bytes())
    if "error" in outcome:
        raise getattr(errors, outcome["error"], errors.ShapelineError)(outcome["message"])
    return TypeAdapter(result_type).validate_python(outcome["result"])
