"""`shapeline submit --wait`, through the real kfp.Client, against the stand-in server."""

import json
import re

import pytest

from tests.pipelines.kubeflow.stand_in import REMOTE, TOKEN, put_outcome, state
from tests.pipelines.kubeflow.workflow import Pod

pytestmark = pytest.mark.slow

LAUNCHER_BEFORE = "I0105 03:00:01.000000      21 launcher_v2.go:90] input ComponentSpec:{\n}\n"
LAUNCHER_AFTER = (
    "E0105 03:00:06.000000      21 launcher_v2.go:512] Component failed to execute successfully: exit status 3\n"
    'time="2026-01-05T03:00:07.000Z" level=info msg="sub-process exited" argo=true\n'
)
DONE, FAILED = Pod("Succeeded"), Pod("Failed")


@pytest.fixture
def waited(submit, kubeflow):
    def waited(*polls, flags=()):
        kubeflow.polls = list(polls)
        return submit(*REMOTE, "--wait", *flags)

    return waited


@pytest.fixture
def with_root(waited, bucket):
    return lambda *polls: waited(*polls, flags=[f"--set=kubeflow.pipeline_root={bucket.uri}"])


def changes(ended):
    return re.findall(r"^\[\d+/\d+\] (.*)", ended.stderr, re.MULTILINE)


def test_with_no_access_to_the_store_each_change_is_shown_once_and_an_outage_is_outlasted(waited):
    prepared = state("RUNNING", ingest=Pod("Running", is_driver=True))
    running = state("RUNNING", ingest=Pod("Running"))
    ended = waited(state("PENDING"), prepared, running, None, running, state("SUCCEEDED"))
    assert ended.status == 0 and "The run is pending.\n[1/10] ingest: pending\n" in ended.stderr
    assert changes(ended)[1:4] == ["ingest: running", "ingest: succeeded", "compute_statistics: succeeded"]
    assert "results cannot be shown" in ended.stderr and "AWS_ENDPOINT_URL" in ended.stderr
    assert "shapeline fetch r1 --host" in ended.stderr


def test_a_pod_that_cannot_start_is_not_called_running_though_its_earlier_try_was(with_root, bucket):
    put_outcome(bucket, "ingest", "running")
    waiting = Pod("Pending", "Unschedulable: Insufficient nvidia.com/gpu", tries=2)
    ended = with_root(state("RUNNING", ingest=waiting), state("SUCCEEDED"))
    assert changes(ended)[0] == "ingest: pending (Unschedulable: Insufficient nvidia.com/gpu)"


def test_a_run_is_followed_after_argo_has_compressed_its_record(waited):
    tasks = ["train_candidates", *(f"train_candidates_{number}" for number in range(2, 25))]
    late = dict.fromkeys(tasks, DONE) | {"search": Pod("Failed", "OOMKilled (exit code 137)")}
    last = state("FAILED", **late)
    assert "compressedNodes" in last["workflow"].manifest() and "search" not in json.dumps(last["run_details"])
    ended = waited(last, flags=["--set=search.iterations=3", "--set=search.parallel=8"])
    assert changes(ended)[-2:] == ["train_candidates_24: succeeded", "search: failed"]
    assert "search ran out of memory. Raise kubeflow.memory" in ended.stderr


def test_the_outcomes_alone_give_states_warnings_and_the_cause(with_root, kubeflow, bucket):
    kubeflow.workflow_is_deleted = True
    put_outcome(bucket, "ingest", "succeeded", seconds=4, notes=["Read as Latin-1."], warnings=["A column is empty."])
    put_outcome(bucket, "compute-statistics", "running")

    def then_it_fails():
        put_outcome(bucket, "compute-statistics", "failed", message="The table has changed.")
        return state("FAILED")

    ended = with_root(state("RUNNING"), then_it_fails)
    assert changes(ended) == ["ingest: succeeded in 4.0 s", "compute_statistics: running", "compute_statistics: failed"]
    assert ended.stderr.count("Read as Latin-1.\nwarning: A column is empty.\n") == 1
    assert "error: The run failed in compute_statistics.\n\nThe table has changed.\n" in ended.stderr


def test_a_run_that_argo_started_again_is_told_by_its_second_pass(with_root, kubeflow, bucket):
    kubeflow.workflow_is_deleted = True
    table = {"table": {"uri": "first/table", "files": 1}}
    put_outcome(bucket, "ingest", "succeeded", outputs=table)
    put_outcome(bucket, "compute-statistics", "running", inputs={"table": "first/table"})
    put_outcome(bucket, "ingest", "failed", attempt="0a", started="2026-01-05T04:00:00Z", message="The file is gone.")
    assert "The run failed in ingest.\n\nThe file is gone.\n" in with_root(state("FAILED")).stderr


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (state("FAILED", ingest=DONE, validate_data=FAILED), "The run failed in validate_data."),
        (state("FAILED", train=Pod("Failed", log="no such secret", is_driver=True)), "in train.\n\nno such secret"),
        (state("FAILED", root=Pod("Failed", log="no metadata store")), "no metadata store"),
        (state("FAILED") | {"error": {"message": f"by {TOKEN}"}}, "by [token]"),
        (state("FAILED", history=["RUNNING", "CANCELING"], train=FAILED), "The run was cancelled."),
        (state("FAILED", history=["CANCELING", "FAILED", "RUNNING"], train=FAILED), "The run failed in train."),
        (state("CANCELED"), "The run was cancelled."),
    ],
)
def test_a_run_that_does_not_succeed_fails_the_command(waited, last, words):
    ended = waited(last)
    assert ended.status == 2 and words in ended.stderr and "runs/details/r1" in ended.stdout
    assert ("failed" in ended.stderr) != ("cancelled" in words)


@pytest.mark.parametrize("is_ui", [True, False])
def test_without_an_outcome_the_cause_is_read_from_the_pods_log_and_not_the_drivers(waited, kubeflow, is_ui):
    kubeflow.is_ui, error = is_ui, "There is no file s3://bucket/train.csv.\n  fix       check the path"
    pod = Pod("Failed", log=f"{LAUNCHER_BEFORE}Reading.\nerror: {error}\n{LAUNCHER_AFTER}")
    assert f"error: The run failed in ingest.\n\n{error}\n\nEach" in waited(state("FAILED", ingest=pod)).stderr


@pytest.mark.parametrize(
    ("own", "pod", "words"),
    [
        ("running", Pod("Error", "pod deleted"), "ingest was killed: pod deleted.\n\nEach"),
        ("running", None, "ingest was killed: its pod may have run out of memory"),
        ("succeeded", Pod("Failed", log="F0105 03:00:01.0 main.go:49] failed to upload"), "failed to upload"),
        (None, Pod("Failed", log='F0105 03:00:01.0 main.go:49] exec: "shapeline": not found'), '"shapeline": not'),
    ],
)
def test_a_step_that_could_not_say_why_it_ended_has_a_cause_too(with_root, bucket, own, pod, words):
    if own:
        put_outcome(bucket, "ingest", own)
    ended = with_root(state("FAILED", **({"ingest": pod} if pod else {})))
    assert "The run failed in ingest." in ended.stderr and words in ended.stderr
