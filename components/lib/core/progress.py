"""The steps' messages and progress. By default they are plain lines on stderr; a runner can listen instead."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from .wording import aligned


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    live: bool = False
    """Whether a later table replaces it. A runner then prints only the last, when the step ends."""
    highlighted: Sequence[int] = ()
    """The indices of the rows that a terminal should make stand out."""


class Listener:
    """Plain lines on stderr. All text that it is given may hold users' words, and none of it is markup."""

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def detail(self, text: str) -> None:
        self.say(text)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def table(self, table: TextTable) -> None:
        self.say("\n  ".join([table.title, *aligned([table.header, *table.rows])]))

    def advance(self, activity: str, done: float, total: float) -> None:
        """Report that `done` of `total` units of an activity are finished. Plain output has no bar to move."""


_listeners = [Listener()]


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@dataclass
class Recording:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


_recordings: list[Recording] = []


@contextmanager
def recording() -> Iterator[Recording]:
    """Keep a copy of what is said and warned of, whoever listens."""
    _recordings.append(Recording())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def say(text: str) -> None:
    for each in _recordings:
        each.notes.append(text)
    _listeners[-1].say(text)


def detail(text: str) -> None:
    """Log routine progress, which `shapeline run` shows only with --verbose. An assumption is for `say`."""
    _listeners[-1].detail(text)


def warn(text: str) -> None:
    for each in _recordings:
        each.warnings.append(text)
    _listeners[-1].warn(text)


def table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    live: bool = False,
    highlighted: Sequence[int] = (),
) -> None:
    _listeners[-1].table(TextTable(title, header, rows, live, highlighted))


def advance(activity: str, done: float, total: float) -> None:
    _listeners[-1].advance(activity, done, total)
