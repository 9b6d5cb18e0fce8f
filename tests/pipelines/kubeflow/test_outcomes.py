"""What a task records of itself, when it is run as its pod would run it."""

import json

import pytest

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.step_api import kfp_executor

SETTINGS = {"beam": {"options": ["--service_key=b3am-option"]}}


@pytest.fixture
def ingest(shapeline, monkeypatch, tmp_path):
    """Run `ingest` as a task, with a function in place of its work."""

    def ingest(work, root=tmp_path):
        monkeypatch.setattr("shapeline.components.ingest.write_table.write_table", lambda *_: work())
        outputs = {name: [{"uri": f"{root}/penguins/r1/ingest/1f/{name}"}] for name in ("table", "outcome")}
        parameters = {"train_data": f"{tmp_path}/rows.csv", "settings": json.dumps(SETTINGS)}
        given = kfp_executor.ExecutorInput(parameters, {}, outputs, f"{tmp_path}/answer.json")
        monkeypatch.setitem(kfp_executor._LAUNCHER_FOLDERS, "s3", f"{tmp_path}/")
        return shapeline("step", "ingest", "--executor-input", given.to_json())

    return ingest


@pytest.fixture
def stored(tmp_path):
    return lambda: json.loads((tmp_path / "penguins/r1/ingest/1f/outcome/outcome.json").read_text())


def test_no_secret_reaches_an_outcome(ingest, stored, monkeypatch, tmp_path):
    (tmp_path / "mounted").mkdir()
    (tmp_path / "mounted" / "key.pem").write_text("first-l1ne\nsecond-l1ne\n")
    monkeypatch.setenv("SHAPELINE_SECRET_PLACES", f"WAREHOUSE:{tmp_path}/mounted")
    monkeypatch.setenv("WAREHOUSE", "n4med/value")
    monkeypatch.setenv("INJECTED_TOKEN", "by-the-clust3r")
    text = "n4med/value n4med%2Fvalue second-l1ne by-the-clust3r b3am-option https://me:in-a-url@host end"

    def work():
        progress.say(text)
        progress.warn(text)
        raise DataError(text)

    assert ingest(work).status == 3

    outcome, hidden = stored(), "(hidden) " * 5 + "https://(hidden)@host end"
    assert (outcome["format_version"], outcome["state"]) == (1, "failed")
    assert [outcome["message"], *outcome["notes"], *outcome["warnings"]] == [hidden] * 3


def test_a_task_is_running_while_it_works_and_another_librarys_error_is_only_named(ingest, stored):
    def work():
        raise KeyError(f"quoted-password, while {stored()['state']}")

    assert "while running" in ingest(work).stderr
    assert "KeyError" in stored()["message"] and "quoted-password" not in stored()["message"]


def test_a_first_task_writes_to_no_s3_bucket_that_does_not_know_its_pipeline(ingest, bucket):
    def work():
        raise DataError("Rejected.")

    assert ingest(work, bucket.uri).status == 3 and bucket.names() == []
    bucket.put("penguins/r0/ingest/0e/executor-logs-0", b"")
    assert ingest(work, bucket.uri).status == 3
    assert json.loads(bucket.get("penguins/r1/ingest/1f/outcome/outcome.json"))["message"] == "Rejected."
