"""A full disk, in whatever form a library reports it, as one error that names the folder."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .errors import NoSpaceError, ShapelineError
from .storage import Location

_FIXES = {
    errno.ENOSPC: "free some space there",
    errno.EDQUOT: "free some space there or raise the quota",
    errno.EFBIG: "raise the limit on a file's size (ulimit -f)",
}


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _error_number(error: BaseException) -> int | None:
    if isinstance(error, OSError) and error.errno:
        return error.errno if error.errno in _FIXES else None
    if isinstance(error, ShapelineError):
        return None
    # TensorFlow and Beam drop the number, and keep only the C library's text for it.
    return next((number for number in _FIXES if os.strerror(number) in str(error)), None)


def _free_bytes(folder: Location) -> int:
    path = Path(folder.uri)
    return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free


def _is_scratch(folder: Location, temporary: Location) -> bool:
    return folder.parent == temporary and folder.name.startswith("shapeline-")


def _full_folder(error: BaseException, places: Sequence[Location], temporary: Location) -> Location:
    """Choose the innermost place that the error names, or else the one with the least room."""
    # Our own scratch folders count as the temporary folder, which is what the user can change.
    local = [place for place in places if not place.is_remote and not _is_scratch(place, temporary)]
    # Copying names its source first, and its target last.
    text = str(getattr(error, "filename2", None) or getattr(error, "filename", None) or error)
    if named := [place for place in local if f"{place.uri}/" in f"{text}/"]:
        return max(named, key=lambda place: len(place.uri))
    if f"{temporary.uri}/shapeline-" in text:
        return temporary
    return min([*local, temporary], key=_free_bytes)


@contextmanager
def full_disk_explained(*places: Location) -> Iterator[None]:
    """Run a block that writes at or below `places`, and perhaps in the temporary folder."""
    try:
        yield
    except NoSpaceError:
        raise
    except Exception as error:
        for cause in _with_causes(error):
            if number := _error_number(cause):
                temporary = Location(tempfile.gettempdir())
                full = _full_folder(cause, places, temporary)
                other = "choose another folder" if full in places else "set TMPDIR to another folder"
                raise NoSpaceError(
                    f"There is no room to write in {full if full.is_folder() else full.parent}.",
                    found=os.strerror(number),
                    fix=f"{_FIXES[number]}, or {other}, and run it again",
                ) from error
        raise
