import io
import time

import pytest
from rich.console import Console

from shapeline.components.lib.core.progress import TextTable
from shapeline.pipelines.console.display import PlainDisplay, TerminalDisplay
from shapeline.pipelines.console.exits import exiting_on_error
from shapeline.pipelines.run_folder.record import StepRecord

HEADER = ["candidate", "loss"]
SEARCH = StepRecord(name="search", status="ran", seconds=125)


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_verbose_lines_give_progress_now_and_then_and_the_leaderboard_once(capsys, clock):
    plain = PlainDisplay(verbose=True)
    plain.planned(["search"])
    plain.started("search")
    for epoch in range(5):
        clock[0] = 10.0 * epoch
        plain.advance("Training", epoch, 12)
        plain.table(TextTable("Leaderboard", HEADER, [["wide", f"0.{epoch}"]], live=True))
    plain.ended(SEARCH)
    assert capsys.readouterr().err.splitlines() == [
        "[1/1] search",
        "Training: 25%, about 1 min 30 s left",
        "Leaderboard",
        "  candidate  loss",
        "  wide       0.4",
        "[1/1] search: done in 2 min 5 s",
    ]


def test_by_default_a_step_takes_one_line_beside_its_notes_and_warnings(capsys, clock):
    plain = PlainDisplay()
    plain.planned(["ingest", "search"])
    plain.ended(StepRecord(name="ingest", status="reused", seconds=1, warnings=["from last time"]))
    plain.started("search")
    plain.detail("routine")
    plain.say("an assumption")
    plain.warn("a risk")
    plain.table(TextTable("Leaderboard", HEADER, [["wide", "0.1"]], live=True))
    clock[0] = 125.0
    plain.advance("Training", 1, 2)
    plain.ended(SEARCH)
    assert capsys.readouterr().err.splitlines() == [
        "warning: from last time",
        "[1/2] ingest: unchanged, reused",
        "an assumption",
        "warning: a risk",
        "[2/2] search: done in 2 min 5 s",
    ]


def test_a_terminal_shows_the_live_leaderboard_and_obeys_nothing_in_users_words(clock):
    console = Console(file=io.StringIO(), width=100, height=30)
    terminal = TerminalDisplay(console, "Starting")
    terminal.planned(["search"])
    terminal.started("search")
    terminal.warn("[/bold] \x1b[2J")
    terminal.table(TextTable("Leaderboard", HEADER, [["[red]wide", "0.25"]], live=True))
    for clock[0], done in ((0.0, 0), (10.0, 1)):
        terminal.advance("[blink]Training", done, 4)
    console.print(terminal.draw())
    shown = " ".join(console.file.getvalue().split())
    for text in ("[/bold] \\x1b[2J", "[red]wide 0.25", "[1/1] search 10 s", "[blink]Training", "25% about 30 s left"):
        assert text in shown


def test_only_a_bug_of_ours_shows_a_traceback(capsys):
    with pytest.raises(SystemExit) as ending, exiting_on_error():
        raise KeyError("ours")
    assert (ending.value.code, "Traceback" in capsys.readouterr().err) == (1, True)


def test_a_full_disk_is_explained(capsys):
    with pytest.raises(SystemExit) as ending, exiting_on_error():
        raise OSError(28, "No space left on device", "out/records")
    message = capsys.readouterr().err
    assert (ending.value.code, "free some disk space" in message, "Traceback" in message) == (2, True, False)
