import pytest

from shapeline.components import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.kfp_executor import BESIDE_OUTPUTS, ExecutorInput, task_workspace


def task_of(run):
    uris = {"trained": f"{run}/train/1a/model", "model": f"{run}/search/2b/model"}
    return ExecutorInput({}, *({name: [{"uri": uri}]} for name, uri in uris.items()), "answer.json")


def test_a_retry_finds_its_candidates_though_another_run_has_ended_on_the_same_volume(tmp_path):
    given = f"{tmp_path}/{{task}}"
    with pytest.raises(MemoryError), task_workspace(given, task_of("minio://b/run-1")) as first:
        (Location(first) / "candidate").write_text("trained")
        raise MemoryError
    with task_workspace(given, task_of("minio://b/run-2")) as other:
        assert not (Location(other) / "candidate").exists()
    with task_workspace(given, task_of("minio://b/run-1")) as retry:
        assert (Location(retry) / "candidate").read_text() == "trained"
    assert list(tmp_path.iterdir()) == []


def test_a_pod_with_no_way_to_the_pipeline_root_goes_on_without_a_workspace(monkeypatch, capsys):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    with task_workspace(BESIDE_OUTPUTS, task_of("minio://b/run")) as workspace:
        assert workspace == "" and "kubeflow.workspace" in capsys.readouterr().err


def test_nothing_is_written_to_a_store_that_is_not_the_launchers(bucket):
    with task_workspace(BESIDE_OUTPUTS, task_of(bucket.uri)) as workspace:
        assert (workspace, bucket.names()) == ("", [])


def test_a_workspace_that_was_asked_for_must_be_writable(tmp_path):
    (tmp_path / "file").touch()
    given = f"{tmp_path}/file/{{task}}"
    with pytest.raises(SpecError, match=r"kubeflow\.workspace"), task_workspace(given, task_of("minio://b/run")):
        pass
