"""From a path, glob, folder or URI to the files that it names."""

import fnmatch
import glob
import os
import re
from typing import NamedTuple

from shapeline.components.lib.columns.names import did_you_mean
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

from .delta_log import TablePath, find_table, read_snapshot, without_version
from .table_formats import uncommitted

_WILDCARD = re.compile(r"[*?[]")
_SYSTEM_FILE = re.compile(
    r"\._.*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini"
    r"|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$"
)


class Listing(NamedTuple):
    visible: list[Location]
    hidden: list[Location]
    """Those that are hidden, or lie in a hidden folder."""
    uncommitted: set[Location]
    """Those that their writer has not committed, or has replaced."""


def resolve(source: str) -> list[Location]:
    """List the files that a location names, sorted, without hidden files and system files such as `_SUCCESS`.

    Those of a Delta table are the files of one version, and the part of the log that leads to it.
    """
    if table := delta_table(source):
        return [table.folder / path for path in sorted(read_snapshot(table).paths)]
    return list_files(source).visible


def delta_table(source: str) -> TablePath | None:
    return find_table(Location(os.path.expanduser(source))) if source else None


def list_files(source: str) -> Listing:
    if not source:
        raise SpecError("No data was named.", fix="give a file, a glob or a folder")
    root = root_of(source)
    if root.is_file():
        uncommitted(root, [root], None)
        return Listing([root], [], set())
    listing = root.files() if root.is_remote or root == locate(source) else None
    found = _matches(locate(source), root, listing)
    visible: list[Location] = []
    hidden: list[Location] = []
    for file in found:
        names = file.relative_to(root).split("/")
        if not any(map(_SYSTEM_FILE.fullmatch, names)):
            (hidden if any(name.startswith(".") for name in names) else visible).append(file)
    left_out = uncommitted(root, visible, listing)
    if committed := [file for file in visible if file not in left_out]:
        return Listing(committed, hidden, left_out)
    if visible:
        raise SpecError(
            f"{source} holds no files that their writer has committed.",
            found=visible[0].relative_to(root),
            fix="wait until the job that writes them has ended, or run that job again",
        )
    if hidden:
        raise SpecError(f"{source} holds only hidden files.", fix="take the leading dot off their names, or name one")
    if root != locate(source):
        raise SpecError(f"No file matches {source}.", fix="check the pattern; `**` matches folders at any depth")
    if root.exists():
        raise SpecError(f"The folder {source} holds no files.", fix="put the data there, or check the path")
    siblings = os.listdir(root.parent.uri) if not root.is_remote and root.parent.is_folder() else []
    raise SpecError(f"There is no file {source}.", fix=did_you_mean(root.name, siblings) or "check the path")


def root_of(source: str) -> Location:
    """Give the file or folder that a source names; for a glob, the folder above its first wildcard."""
    location = locate(source)
    while _WILDCARD.search(location.uri) and not location.exists():
        location = location.parent
    return location


def takes_in(source: str, file: Location) -> bool:
    """Whether a folder or a glob would include a file, if that existed."""
    root = root_of(source)
    inner, outer = (each.uri if each.is_remote else os.path.realpath(each.uri) for each in (file, root))
    if not inner.startswith(outer.rstrip("/") + "/"):
        return False
    names = inner.removeprefix(outer).strip("/").split("/")
    return root == locate(source) or _fits_glob(names, locate(source).relative_to(root).split("/"))


def locate(source: str) -> Location:
    return without_version(Location(os.path.expanduser(source)))


def _matches(pattern: Location, root: Location, listing: list[Location] | None) -> list[Location]:
    below = pattern.relative_to(root)
    if listing is not None:
        patterns = below.split("/") if below else []
        return [file for file in listing if _fits_glob(file.relative_to(root).split("/"), patterns)]
    matched = (root / path for path in glob.glob(below, root_dir=root.uri, recursive=True))
    return sorted({file for match in matched for file in match.files()}, key=str)


def _fits_glob(names: list[str], patterns: list[str]) -> bool:
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _fits_glob(names, patterns[1:]) or _fits_glob(names[1:], patterns)
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _fits_glob(names[1:], patterns[1:])
