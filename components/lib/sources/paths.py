"""From a path, glob, folder or URI to the files that it names."""

import fnmatch
import glob
import os
import re

from shapeline.components.lib.columns.names import did_you_mean
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

_WILDCARD = re.compile(r"[*?[]")
_SYSTEM_FILE = re.compile(
    r"\._.*|~\$.*|__MACOSX|_SUCCESS|_(common_)?metadata|_(started|committed)_.*|Thumbs\.db|desktop\.ini"
)


def resolve(source: str) -> list[Location]:
    """List the files that a location names, sorted, without hidden files and system files such as `_SUCCESS`."""
    return visible_and_hidden(source)[0]


def visible_and_hidden(source: str) -> tuple[list[Location], list[Location]]:
    """List the visible files, and apart from them those that are hidden or lie in a hidden folder."""
    if not source:
        raise SpecError("No data was named.", fix="give a file, a glob or a folder")
    root = root_of(source)
    if root.is_file():
        return [root], []
    found = root.files() if root == locate(source) else _matches(locate(source), root)
    visible: list[Location] = []
    hidden: list[Location] = []
    for file in found:
        names = file.relative_to(root).split("/")
        if not any(map(_SYSTEM_FILE.fullmatch, names)):
            (hidden if any(name.startswith(".") for name in names) else visible).append(file)
    if visible:
        return visible, hidden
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
    return Location(os.path.expanduser(source))


def _matches(pattern: Location, root: Location) -> list[Location]:
    below = pattern.relative_to(root)
    if root.is_remote:
        return [file for file in root.files() if _fits_glob(file.relative_to(root).split("/"), below.split("/"))]
    matched = (root / path for path in glob.glob(below, root_dir=root.uri, recursive=True))
    return sorted({file for match in matched for file in match.files()}, key=str)


def _fits_glob(names: list[str], patterns: list[str]) -> bool:
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _fits_glob(names, patterns[1:]) or _fits_glob(names[1:], patterns)
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _fits_glob(names[1:], patterns[1:])
