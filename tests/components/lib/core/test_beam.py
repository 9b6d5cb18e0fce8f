"""Jobs on Beam's own job server, which speaks the API of Flink's and Spark's."""

import math
import re
import signal
import threading
from types import SimpleNamespace

import pytest

from shapeline.components import SpecError, StorageError
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.beam import _wait_for, map_pieces
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location

pytestmark = pytest.mark.slow

announced, released = threading.Event(), threading.Event()


class Heard(progress.Listener):
    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)
        announced.set()


@pytest.fixture
def heard():
    announced.clear()
    released.clear()
    with progress.listening(listener := Heard()):
        yield listener.lines
    released.set()


@pytest.fixture(scope="module")
def server():
    from apache_beam.portability.api import beam_job_api_pb2 as api
    from apache_beam.runners.portability.local_job_service import LocalJobServicer

    service = LocalJobServicer()
    port = service.start_grpc_server(0)
    options = ("--runner=PortableRunner", f"--job_endpoint=localhost:{port}")
    yield SimpleNamespace(
        # The workers are threads of the server, so that nothing else listens.
        settings=BeamSettings(options=(*options, "--environment_type=beam:env:embedded_python:v1")),
        state=lambda job: api.JobState.Enum.Name(service.GetState(api.GetJobStateRequest(job_id=job)).state),
    )
    service.stop()


def press_ctrl_c(_piece):
    announced.wait()
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    released.wait()
    raise RuntimeError("this worker was never stopped")


def fail_as_a_store_does(piece):
    raise StorageError(f"Cannot read {piece}.", found="503", fix="run it again")


def test_the_jobs_id_is_shown(server, heard, tmp_path):
    assert map_pieces("rooting", math.sqrt, [9, 1, 4], float, Location(tmp_path), server.settings) == [3, 1, 2]
    [line] = heard
    assert server.state(re.fullmatch(r"Beam job (\S+) is rooting\.", line)[1]) == "DONE"


def test_ctrl_c_cancels_the_job(ctrl_c, server, heard, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        map_pieces("waiting", press_ctrl_c, [1], int, Location(tmp_path), server.settings)
    job = heard[0].split()[2]
    assert heard[1:] == [f"Cancelled Beam job {job}."] and server.state(job) == "CANCELLED"


def test_dataflows_id_is_shown_and_a_cancel_that_fails_is_said(heard):
    from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult

    def interrupt():
        raise KeyboardInterrupt

    # With no runner behind it, it cannot cancel.
    job = DataflowPipelineResult(SimpleNamespace(id="2026-01-01_1"), runner=None)
    job.wait_until_finish = interrupt
    with pytest.raises(KeyboardInterrupt):
        _wait_for(job, "reading")
    assert heard[0] == "Beam job 2026-01-01_1 is reading."
    assert heard[1].startswith("warning: Could not cancel Beam job 2026-01-01_1, so it may still be running")


def test_a_storage_error_is_raised_to_the_runner_and_is_no_result(server, tmp_path):
    with pytest.raises(SpecError, match=r"(?s)The Beam runner failed.*Cannot read a\."):
        map_pieces("reading", fail_as_a_store_does, ["a"], int, Location(tmp_path), server.settings)
    in_this_process = BeamSettings(options=["--runner=DirectRunner"])
    with pytest.raises(StorageError) as raised:
        map_pieces("reading", fail_as_a_store_does, ["a"], int, Location(tmp_path), in_this_process)
    assert str(raised.value) == "Cannot read a.\n  found     503\n  fix       run it again"
