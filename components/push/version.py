"""What goes into a version, and whether it is a new one."""

import datetime
import math
import tempfile
from pathlib import Path

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.versions import Version, newest_version
from shapeline.components.lib.checks.reference import write_reference
from shapeline.components.lib.core.storage import Location

from .numbering import add_version
from .request import REQUEST_FILE, example_request

_NOT_COPIED_AS_THEY_ARE = {SAVED_MODEL, "schema", "statistics", "tensorboard", "trained", "held_out.npz"}


def version_holding(model: Location, folder: Location) -> Location | None:
    """Return the newest version if it is this very model."""
    newest = newest_version(folder)
    if newest and ModelCard.is_in(newest) and _is_same_model(ModelCard.read(newest), ModelCard.read(model)):
        return newest
    return None


def _is_same_model(one: ModelCard, other: ModelCard) -> bool:
    """Compare cards, as a SavedModel's bytes hold names that TensorFlow numbers anew in each process.

    Members are the same if every loss on their way was. What is fitted after them, such as the mixture's weights, need
    only be close: a replay solves for it among fewer candidates.
    """
    losses = [[(each.history.train_loss, each.history.eval_loss) for each in card.members] for card in (one, other)]
    incidental = {"devices": True, "members": {"__all__": {"history"}}}
    dumps = (card.model_dump(mode="json", exclude=incidental) for card in (one, other))  # type: ignore[arg-type]
    return losses[0] == losses[1] and one.target_mean == other.target_mean and _is_close(*dumps)


def _is_close(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3)
    return one == other


def push_version(
    model: Location, schema: Location, statistics: Location, evaluation: Location, folder: Location, name: str
) -> Location:
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        content = Location(scratch) / "version"
        (model / SAVED_MODEL).copy_to(content)
        for part in set(model.names()) - _NOT_COPIED_AS_THEY_ARE:
            (model / part).copy_to(content / part)
        write_reference(content, schema, statistics)
        (evaluation / Metrics.file_name).copy_to(content / Metrics.file_name)
        (content / REQUEST_FILE).write_text(example_request(ModelCard.read(model), statistics))
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        Version(name=name, pushed=now).write(content)
        return add_version(Path(content.uri), folder)
