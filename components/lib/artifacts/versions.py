"""The folder that `push` writes: versions `1/`, `2/` and so on, each a SavedModel with Shapeline's files inside it."""

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

GRAPH_FILE = "saved_model.pb"
"""What a model server looks for. It is written last, so a version that has it is whole."""


class Version(Stored):
    file_name = "version.json"

    name: str
    """Of the spec that made it."""
    pushed: str
    """The time, in UTC."""


class PushResult(Stored):
    """What the push step hands on."""

    file_name = "pushed.json"

    location: str
    version: int
    is_new: bool
    """False if the newest version was this model already."""


def numbered(folder: Location) -> list[Location]:
    """List what is named by a number in a folder, the highest first."""
    names = [name for name in folder.names() if name.isdecimal()]
    return [folder / name for name in sorted(names, key=int, reverse=True)]


def standing_versions(folder: Location, limit: int | None = None) -> list[Location]:
    """List the whole versions that have not been withdrawn, the newest first."""
    return [version for version in numbered(folder) if (version / GRAPH_FILE).is_file()][:limit]


def private_folder(model: Location) -> Location:
    """Locate what could give a model's training rows back. A version keeps it outside the folder that is served."""
    return model.parent / ".private" / model.name if Version.is_in(model) else model / "private"


def newest_version(folder: Location) -> Location | None:
    """Find the whole version with the highest number."""
    return next((version for version in numbered(folder) if (version / GRAPH_FILE).is_file()), None)
