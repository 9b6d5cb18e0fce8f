"""A step's messages as JSON, from its container to the docker runner.

Each event is one line on stdout that starts with the record separator, as in RFC 7464, which tells it from whatever
the user's own code prints.
"""

import dataclasses
import json
import os
import sys

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.progress import Listener, TextTable

EVENTS_VARIABLE = "SHAPELINE_EVENTS"

_SEPARATOR = "\x1e"


def events_wanted() -> bool:
    return os.environ.get(EVENTS_VARIABLE) == "json"


def write_event(event: str, **fields: object) -> None:
    # One write, so that two threads' events cannot interleave.
    sys.stdout.write(_SEPARATOR + json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


class EventWriter(Listener):
    def say(self, text: str) -> None:
        write_event("message", text=text)

    def detail(self, text: str) -> None:
        write_event("detail", text=text)

    def warn(self, text: str) -> None:
        write_event("warning", text=text)

    def table(self, table: TextTable) -> None:
        write_event("table", **dataclasses.asdict(table))

    def advance(self, activity: str, done: float, total: float) -> None:
        write_event("progress", activity=activity, done=float(done), total=float(total))


class EventReader:
    """Parses one of a container's streams, and forwards its events to the current listener."""

    def __init__(self) -> None:
        self.error: str | None = None
        """The message that the step ended with, if it failed."""
        self._unfinished = b""

    def feed(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            self._read_line(line.decode(errors="replace"))

    def close(self) -> None:
        self.feed(b"\n")

    def _read_line(self, line: str) -> None:
        text, separator, encoded = line.rpartition(_SEPARATOR)
        try:
            event = json.loads(encoded) if separator else None
        except ValueError:
            event = None
        if printed := line if event is None else text:
            progress.say(printed)
        match event:
            case {"event": "message", "text": text}:
                progress.say(text)
            case {"event": "detail", "text": text}:
                progress.detail(text)
            case {"event": "warning", "text": text}:
                progress.warn(text)
            case {"event": "table", "title": title, "header": header, "rows": rows, "live": live, "highlighted": marks}:
                progress.table(title, header, rows, live, marks)
            case {"event": "progress", "activity": activity, "done": done, "total": total}:
                progress.advance(activity, done, total)
            case {"event": "error", "text": text}:
                self.error = text
