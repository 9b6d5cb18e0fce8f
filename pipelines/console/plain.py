"""Showing a run in plain lines, for a log file."""

import time
from collections.abc import Callable, Sequence

from shapeline.components.lib.core.process import is_verbose
from shapeline.components.lib.core.progress import Listener, TextTable
from shapeline.components.lib.core.wording import duration, printable
from shapeline.pipelines.run_folder.record import StepRecord

_SECONDS_BETWEEN_PROGRESS_LINES = 300
_VERBOSE_SECONDS_BETWEEN_PROGRESS_LINES = 30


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
        return f"about {duration(round(seconds)).replace('.0', '')} left" if seconds >= 1 else ""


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

    def is_last(self, task: str) -> bool:
        return task == self._tasks[-1]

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
