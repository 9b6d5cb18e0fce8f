"""What `shapeline fetch` refuses, and where it looks. test_whole_runs.py fetches real runs."""

import json

import pytest

from tests.pipelines.kubeflow.stand_in import REMOTE, put_outcome, state
from tests.pipelines.kubeflow.workflow import Pod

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
        ("r1", state("RUNNING"), "has not ended: it is running"),
        ("r1", state("SUCCEEDED"), "AWS_ENDPOINT_URL"),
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


@pytest.mark.parametrize("attempt", ["1f", ""], ids=["launcher of 2.17", "older launcher"])
def test_the_train_steps_model_is_not_taken_for_the_searchs(fetch, bucket, attempt):
    assert "name the cluster's pipeline root in --root" in fetch(state("SUCCEEDED"), "--root", bucket.uri).stderr
    for task, output in (("train", "model"), ("infer-schema", "schema")):
        folder = put_outcome(bucket, task, "succeeded", attempt, outputs={output: {"uri": output, "files": 1}})
        bucket.put(f"{folder}/{output}/file", b"")
    ended = fetch(state("SUCCEEDED"), "--root", bucket.uri)
    assert ended.status == 2 and "model, of the task search" in ended.stderr and "infer_schema" not in ended.stderr


def test_an_outcome_of_a_newer_release_is_refused(fetch, bucket):
    put_outcome(bucket, "ingest", "succeeded", format_version=2)
    assert "upgrade Shapeline" in fetch(state("SUCCEEDED"), "--root", bucket.uri).stderr


def test_a_cancelled_run_of_an_uploaded_version_is_recorded_with_the_data_that_it_was_given(fetch, bucket, tmp_path):
    from_ui = {
        "pipeline_spec": {},
        "pipeline_version_reference": {"pipeline_id": "p1", "pipeline_version_id": "v1"},
        "runtime_config": {"parameters": {"train_data": "s3://bucket/other.csv"}, "pipeline_root": bucket.uri},
    }
    assert fetch(state("FAILED", history=["CANCELING"], ingest=Pod("Failed")) | from_ui).status == 0
    record = json.loads((tmp_path / "here" / "run.json").read_text())
    assert (record["failure"], record["spec"]["data"]["train"]) == ("The run was cancelled.", "s3://bucket/other.csv")
