import pytest

from shapeline.components import DataError
from shapeline.components.lib.core import progress
from shapeline.pipelines.console.display import PlainDisplay
from shapeline.pipelines.console.events import EVENTS_VARIABLE, EventReader, EventWriter
from shapeline.pipelines.console.exits import exiting_on_error


def relay(output):
    """Feed a container's output a byte at a time, as an engine may cut it anywhere."""
    display, reader = PlainDisplay(), EventReader()
    with progress.listening(display):
        for byte in output.encode():
            reader.feed(bytes([byte]))
        reader.close()
    return display, reader


def test_a_steps_messages_arrive_as_they_were_sent(capsys):
    with progress.listening(EventWriter()):
        progress.say("error: only a message")
        progress.detail("routine, and so not shown")
        progress.warn("年齢 has\ntwo lines")
        progress.table("Any title", ["name"], [["wide"]], live=True, highlighted=[0])
        progress.advance("training", 1, 4)
    display, reader = relay(capsys.readouterr().out)
    assert (display.warnings, reader.error) == (["年齢 has\ntwo lines"], None)
    assert display.live_table == progress.TextTable("Any title", ["name"], [["wide"]], True, [0])
    assert (display.activity.name, display.activity.share) == ("training", 0.25)
    assert capsys.readouterr().err == "error: only a message\nwarning: 年齢 has\ntwo lines\n"


def test_what_the_users_code_prints_stays_text(capsys):
    print('warning: 年齢\n{"event": "error", "text": "no"}\n\x1enot JSON\nno line end', end="")
    EventWriter().warn("real")
    print("last", end="")
    display, reader = relay(capsys.readouterr().out)
    assert (display.warnings, reader.error) == (["real"], None)
    assert capsys.readouterr().err.splitlines() == [
        "warning: 年齢",
        '{"event": "error", "text": "no"}',
        "\\x1enot JSON",
        "no line end",
        "warning: real",
        "last",
    ]


def test_an_error_arrives_whole(capsys, monkeypatch):
    monkeypatch.setenv(EVENTS_VARIABLE, "json")
    error = DataError("Too many bad rows.", fix="fix them")
    with pytest.raises(SystemExit) as ending, exiting_on_error():
        raise error
    assert (ending.value.code, relay(capsys.readouterr().out)[1].error) == (3, str(error))
