"""Showing a run on a terminal: finished steps scroll by, above the current step, its progress and the leaderboard."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from shapeline.components.lib.core.process import is_verbose
from shapeline.components.lib.core.progress import TextTable
from shapeline.components.lib.core.wording import duration, printable
from shapeline.pipelines.run_folder.record import StepRecord

from .plain import Activity, PlainDisplay

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?( ?[s%])?|-?")
_MARKS = {"ran": ("✓", "green"), "reused": ("=", "dim"), "failed": ("✗", "red")}


def _indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def _rich_table(table: TextTable, wrap: bool, first_row: int = 0) -> RenderableType:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), border_style="dim")
    rows = table.rows[first_row:]
    for index, name in enumerate(table.header):
        is_numeric = all(_NUMBER.fullmatch(row[index]) for row in rows)
        grid.add_column(Text(name), justify="right" if is_numeric else "left", no_wrap=is_numeric, overflow="fold")
    for index, row in enumerate(rows, start=first_row):
        cells = [Text(printable(cell), no_wrap=not wrap, overflow=None if wrap else "ellipsis") for cell in row]
        grid.add_row(*cells, style="green" if index in table.highlighted else None)
    return _indented(Group(Text(printable(table.title), style="bold"), grid))


class TerminalDisplay(PlainDisplay):
    """Everything is printed as Text, so that users' words are never read as Rich's markup."""

    def __init__(self, console: Console, doing: str) -> None:
        super().__init__()
        self._console = console
        self._spinner = Spinner("dots", style="cyan")
        self._current = doing
        self._began = time.monotonic()

    def started(self, task: str) -> None:
        self._current, self._began = self.heading(task), time.monotonic()

    def show_ending(self, step: StepRecord) -> None:
        mark, style = _MARKS[step.status]
        self._console.print(
            Text.assemble((f"{mark} ", style), self.heading(step.name), (f"  {self.outcome(step)}", "dim"))
        )
        self._current, self._began = "Finishing" if self.is_last(step.name) else "", time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(_indented(Text(printable(text), style="dim")))

    def show_warning(self, text: str) -> None:
        self._console.print(_indented(Text.assemble(("warning: ", "yellow"), printable(text))))

    def show_table(self, table: TextTable) -> None:
        self._console.print(_rich_table(table, wrap=True))

    def show_activity(self, activity: Activity) -> None:
        """The live display draws it at its own rate."""

    def draw(self) -> RenderableType:
        parts: list[RenderableType] = []
        if table := self.live_table:
            room = max(self._console.height - 8, 1)
            parts.append(_rich_table(table, wrap=False, first_row=max(len(table.rows) - room, 0)))
        elapsed = duration(int(time.monotonic() - self._began)).replace(".0", "")
        self._spinner.update(text=Text.assemble((self._current, "bold"), (f"  {elapsed}", "dim")))
        parts.append(self._spinner)
        if activity := self.activity:
            line = Table.grid(padding=(0, 1))
            name = Text(printable(activity.name), no_wrap=True, overflow="ellipsis")
            name.truncate(max(self._console.width - 54, 10), overflow="ellipsis")
            bar = ProgressBar(total=1, completed=activity.share, width=20)
            line.add_row(name, bar, f"{activity.share:4.0%}", Text(activity.time_left, style="dim"))
            parts.append(_indented(line))
        return Group(*parts)


@contextmanager
def open_display(doing: str = "Starting") -> Iterator[PlainDisplay]:
    """Give the display that suits stderr. Libraries' logs would tear a live display, so --verbose gets plain lines."""
    console = Console(file=sys.stderr, highlight=False)
    if is_verbose() or not sys.stderr.isatty() or console.is_dumb_terminal:
        yield PlainDisplay()
        return
    display = TerminalDisplay(console, doing)
    with Live(console=console, get_renderable=display.draw, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield display
