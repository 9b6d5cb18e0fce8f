"""Showing a run: in plain lines for a log, or on a terminal, with the current step and its progress kept in place."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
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
from shapeline.components.lib.core.progress import Listener, TextTable
from shapeline.components.lib.core.wording import duration, printable
from shapeline.pipelines.run_folder.record import StepRecord

_SECONDS_BETWEEN_PROGRESS_LINES = 300
_VERBOSE_SECONDS_BETWEEN_PROGRESS_LINES = 30
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?( ?[s%])?|-?")
_MARKS = {"ran": ("✓", "green"), "reused": ("=", "dim"), "failed": ("✗", "red")}


def _whole_seconds(seconds: int) -> str:
    return duration(seconds).replace(".0", "")


class Activity:
    """How far an activity has come, and how long the rest should take."""

    def __init__(self, name: str, done: float) -> None:
        self.name = name
        self.share = 0.0
        self._first_seen = time.monotonic()
        self._first_done = self._done = done
        self._ends = 0.0

    def continues(self, name: str, done: float) -> bool:
        return name == self.name and done >= self._done

    def update(self, done: float, total: float) -> None:
        self._done = done
        self.share = min(done / total, 1.0) if total > 0 else 0.0
        if done > self._first_done:
            now = time.monotonic()
            self._ends = now + (now - self._first_seen) / (done - self._first_done) * (total - done)

    @property
    def time_left(self) -> str:
        seconds = self._ends - time.monotonic()
        return f"about {_whole_seconds(round(seconds))} left" if seconds >= 1 else ""


class PlainDisplay(Listener):
    """Prints the steps' notes and warnings, and a line for each step. A terminal overrides the `show_` methods.

    `verbose` adds each step's start, its routine messages and the leaderboard.
    """

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose or is_verbose()
        self.warnings: list[str] = []
        self.activity: Activity | None = None
        self.live_table: TextTable | None = None
        """The latest version of a table that keeps changing, such as the leaderboard."""
        self.on_progress: Callable[[], None] = lambda: None
        """Called whenever a step reports progress. It may raise, which stops the step."""
        self._tasks: list[str] = []
        self._last_line = time.monotonic()

    def planned(self, tasks: Sequence[str]) -> None:
        self._tasks = list(tasks)

    def heading(self, task: str) -> str:
        return f"[{self._tasks.index(task) + 1}/{len(self._tasks)}] {task}"

    def started(self, task: str) -> None:
        self._last_line = time.monotonic()
        self.detail(self.heading(task))

    def flush(self, failed: bool = False) -> None:
        """Drop the live table and the progress, now that their step has ended."""
        last_table, self.live_table, self.activity = self.live_table, None, None
        if last_table and (self.verbose or failed):
            self.show_table(last_table)

    def ended(self, step: StepRecord) -> None:
        self.flush(failed=step.status == "failed")
        for warning in step.warnings if step.status == "reused" else ():
            self.show_warning(warning)
        self.show_ending(step)

    def show_ending(self, step: StepRecord) -> None:
        self.say(f"{self.heading(step.name)}: {self.outcome(step)}")

    @staticmethod
    def outcome(step: StepRecord) -> str:
        took = duration(step.seconds)
        return {"ran": f"done in {took}", "reused": "unchanged, reused", "failed": f"failed after {took}"}[step.status]

    def say(self, text: str) -> None:
        super().say(printable(text))

    def detail(self, text: str) -> None:
        if self.verbose:
            self.say(text)

    def table(self, table: TextTable) -> None:
        if table.live:
            self.live_table = table
        else:
            self.show_table(table)

    def show_table(self, table: TextTable) -> None:
        super().table(table)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.show_warning(text)

    def show_warning(self, text: str) -> None:
        super().warn(text)

    def advance(self, activity: str, done: float, total: float) -> None:
        self.on_progress()
        if not (self.activity and self.activity.continues(activity, done)):
            self.activity = Activity(activity, done)
        self.activity.update(done, total)
        self.show_activity(self.activity)

    def show_activity(self, activity: Activity) -> None:
        interval = _VERBOSE_SECONDS_BETWEEN_PROGRESS_LINES if self.verbose else _SECONDS_BETWEEN_PROGRESS_LINES
        if time.monotonic() - self._last_line >= interval:
            self._last_line = time.monotonic()
            self.say(", ".join(filter(None, [f"{activity.name}: {activity.share:.0%}", activity.time_left])))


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
        self._current, self._began = "Finishing" if step.name == self._tasks[-1] else "", time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(_indented(Text(printable(text))))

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
        elapsed = _whole_seconds(int(time.monotonic() - self._began))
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
