import threading

import pytest

from shapeline.pipelines.kubeflow import wait
from tests.pipelines.kubeflow.launcher import Launcher
from tests.pipelines.kubeflow.stand_in import TOKEN, Kubeflow


@pytest.fixture(autouse=True)
def _no_store_but_the_tests_own(monkeypatch):
    """A run's outcomes are looked for at the shell's endpoint."""
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kubeflow(monkeypatch, tmp_path):
    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(tmp_path / "context.json"))
    monkeypatch.setattr("kfp.Client._NAMESPACE_PATH", str(tmp_path / "namespace"))
    monkeypatch.setattr(wait, "POLL_SECONDS", 0)
    monkeypatch.setenv("SHAPELINE_TOKEN", TOKEN + "\n")
    with Kubeflow() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def submit(shapeline, kubeflow, spec_file):
    def submit(*flags):
        ended = shapeline("submit", spec_file, "--host", kubeflow.url, *flags)
        assert TOKEN not in ended.stdout + ended.stderr
        return ended

    return submit


@pytest.fixture(scope="session")
def earlier():
    return {}


@pytest.fixture
def launcher(kubeflow, bucket, shapeline, monkeypatch, tmp_path, earlier):
    return Launcher(kubeflow, bucket, shapeline, monkeypatch, tmp_path, earlier)


@pytest.fixture
def cluster_flags(launcher, local_run, tmp_path):
    def cluster_flags(*keys):
        volumes = f"[{{claim: data, mount: {local_run.parent}}}, {{claim: out, mount: {tmp_path}}}]"
        pods = (f"pipeline_root={launcher.root}", f"volumes={volumes}", "image=r.example/s:1")
        common = (f"data.train={local_run.parent}/penguins.csv", *(f"kubeflow.{each}" for each in pods))
        return [f"--set={each}" for each in (*common, *keys)]

    return cluster_flags


@pytest.fixture
def on_cluster(submit, launcher, cluster_flags):
    """Run the spec, and then follow that run with --wait."""

    def on_cluster(*keys, anew=()):
        flags = cluster_flags(*keys)
        assert submit(*flags).status == 0
        launcher.run_submitted(anew)
        return submit(*flags, "--wait")

    return on_cluster


@pytest.fixture
def fetch(shapeline, kubeflow, tmp_path):
    here = tmp_path / "here"
    return lambda *flags: shapeline("fetch", kubeflow.run_id, "--host", kubeflow.url, "--out", here, *flags)
