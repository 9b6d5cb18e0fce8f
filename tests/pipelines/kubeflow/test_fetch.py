"""What `shapeline fetch` refuses, and where it looks. test_whole_runs.py fetches real runs."""

import json

import pytest

from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.kubeflow.remote_run import find_output
from tests.pipelines.kubeflow.stand_in import REMOTE, state

pytestmark = pytest.mark.slow


@pytest.fixture
def fetch(shapeline, submit, kubeflow, tmp_path):
    def fetch(poll, *flags, run_id="r1"):
        assert submit(*REMOTE).status == 0
        kubeflow.polls = [poll]
        return shapeline("fetch", run_id, "--host", kubeflow.url, "--out", tmp_path / "here", *flags)

    return fetch


@pytest.mark.parametrize(
    ("run_id", "poll", "words"),
    [
        ("r2", state("SUCCEEDED"), "the id that ends the address"),
        ("r1", state("RUNNING", ingest="RUNNING"), "has not ended: it is running"),
        ("r1", state("SUCCEEDED", ingest="SUCCEEDED"), "AWS_ENDPOINT_URL"),
        ("r1", state("SUCCEEDED") | {"pipeline_spec": {"pipelineInfo": {"name": "other"}}}, "not of a pipeline"),
    ],
)
def test_what_cannot_be_fetched_is_explained_and_leaves_no_folder(fetch, tmp_path, run_id, poll, words):
    ended = fetch(poll, run_id=run_id)
    assert ended.status == 2 and words in ended.stderr and not (tmp_path / "here").exists()


def test_a_folder_of_the_users_is_left_alone(fetch, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "notes.txt").touch()
    assert "did not write" in fetch(state("SUCCEEDED")).stderr


def test_outputs_that_are_elsewhere_or_gone_are_not_taken_for_a_run(fetch, bucket):
    done = state("SUCCEEDED", search="SUCCEEDED")
    assert "name the cluster's pipeline root in --root" in fetch(done, "--root", bucket.uri).stderr
    bucket.put("penguins/r1/search/1f/executor-logs-0", b"")
    ended = fetch(done, "--root", bucket.uri)
    assert ended.status == 2 and "no longer in" in ended.stderr and "model" in ended.stderr


def test_a_cancelled_run_of_an_uploaded_version_is_recorded_with_the_data_that_it_was_given(fetch, tmp_path):
    from_ui = {
        "pipeline_spec": {},
        "pipeline_version_reference": {"pipeline_id": "p1", "pipeline_version_id": "v1"},
        "runtime_config": {"parameters": {"train_data": "s3://bucket/other.csv"}},
    }
    assert fetch(state("FAILED", history=["CANCELING"], ingest="FAILED") | from_ui).status == 0
    record = json.loads((tmp_path / "here" / "run.json").read_text())
    assert (record["failure"], record["spec"]["data"]["train"]) == ("The run was cancelled.", "s3://bucket/other.csv")


@pytest.mark.parametrize("path", ["write-tfrecords/records", "write-tfrecords/0c9d/records"])
def test_outputs_are_found_as_old_and_new_launchers_lay_them_out(tmp_path, path):
    (Location(tmp_path) / path / "manifest.json").write_text("{}")
    assert find_output(Location(tmp_path), "write_tfrecords", "records") == Location(tmp_path / path)
