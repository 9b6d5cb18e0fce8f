"""The errors that users are meant to read, each with the exit status that the command line gives it."""

import difflib
from collections.abc import Iterable
from typing import ClassVar


def explain(summary: str, *, expected: str = "", found: str = "", fix: str = "") -> str:
    """Format a problem as one sentence, then what was expected, what was found and what to do."""
    lines = [summary]
    for heading, text in (("expected", expected), ("found", found), ("fix", fix)):
        if text:
            lines.append(f"  {heading:<10}" + text.replace("\n", "\n" + " " * 12))
    return "\n".join(lines)


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Find the known name that a word is most likely a misspelling of."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "did you mean 'x'?" for the known name nearest to a word, or else list some of the known names."""
    names = list(dict.fromkeys(known))
    if (close := nearest(word, names)) is not None:
        return f"did you mean {close!r}?"
    return "use one of " + ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")


class ShapelineError(Exception):
    """A problem that the user can fix. Its text holds the cause and the fix, so it needs no traceback."""

    exit_status: ClassVar[int] = 2

    def __init__(self, summary: str, *, expected: str = "", found: str = "", fix: str = "") -> None:
        super().__init__(explain(summary, expected=expected, found=found, fix=fix))


class SpecError(ShapelineError):
    """The call or the spec is wrong, or names something that is not there."""


class NoSpaceError(SpecError):
    """A disk or a quota is full."""


class StorageError(ShapelineError):
    """A store or a disk failed to answer, which says nothing about the data. Trying again may succeed.

    It is no OSError, because parsers take those for damage, and no SpecError, which callers take for an absent file.
    """


class ModelError(ShapelineError):
    """A model does not fit its data, or cannot be trained or exported."""


class DataError(ShapelineError):
    """The data was rejected."""

    exit_status = 3
