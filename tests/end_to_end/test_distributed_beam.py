"""The data steps on Beam's DaskRunner, with a real scheduler and two worker processes."""

import hashlib

import pytest

from shapeline.components import SpecError
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.formats import csv
from shapeline.pipelines import load_spec, run

distributed = pytest.importorskip("distributed")

RESULTS = ("records", "statistics", "schema.pbtxt", "rejected.csv")


def contents(out):
    files = [file for name in RESULTS for file in Location(out / name).files()]
    return {file.relative_to(Location(out)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


@pytest.fixture
def in_pieces(monkeypatch):
    """Make the 15 kB of penguins a large file, which is cut into several pieces."""
    monkeypatch.setattr(csv, "BLOCK_BYTES", 4096)


def test_one_file_splits_across_workers_to_the_same_rows_statistics_and_schema(spec_file, tmp_path, in_pieces):
    run(spec_file, tmp_path / "here", until="write_tfrecords")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        options = f"beam.options=[--runner=DaskRunner, '--dask_client_address={cluster.scheduler_address}']"
        spec = load_spec(spec_file, [options])
        run(spec, tmp_path / "there", until="ingest")
        tasks_by_worker = client.run(lambda dask_worker: dask_worker.state.executed_count)
        run(spec, tmp_path / "there", until="write_tfrecords")

    assert len(tasks_by_worker) == 2 and min(tasks_by_worker.values()) > 0
    [table] = (tmp_path / "there").glob(".shapeline/steps/ingest/*/table")
    assert sum(TableIndex.read(Location(table)).rows_read.values()) == 344
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    assert {"schema.pbtxt", "records/manifest.json"} < contents(tmp_path / "here").keys()


def test_a_scoring_job_splits_across_workers_to_the_commands_bytes(shapeline, first_run, new_rows, tmp_path, in_pieces):
    shapeline("predict", first_run.out, new_rows.file, "--out", tmp_path / "own.csv", "--keep=id")
    spec = tmp_path / "job.yaml"
    spec.write_text(f"name: job\npredict: {{model: {first_run.out}, data: in, out: job.csv, keep: [id]}}")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster:
        options = f"beam.options=[--runner=DaskRunner, '--dask_client_address={cluster.scheduler_address}']"
        run(load_spec(spec, [options]), tmp_path / "out")

    assert (tmp_path / "job.csv").read_bytes() == (tmp_path / "own.csv").read_bytes()


def test_a_runner_that_drops_work_and_reports_success_fails_the_run(spec_file, tmp_path, in_pieces, monkeypatch):
    from apache_beam.runners.dask.transform_evaluator import Create

    whole = Create.apply

    def without_the_second(self, *arguments, **keywords):
        return whole(self, *arguments, **keywords).filter(lambda item: item[0] != 1)

    monkeypatch.setattr(Create, "apply", without_the_second)
    threads = {"processes": False, "host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **threads) as cluster:
        options = f"beam.options=[--runner=DaskRunner, '--dask_client_address={cluster.scheduler_address}']"
        with pytest.raises(SpecError, match="reported success, but did not finish reading"):
            run(load_spec(spec_file, [options]), tmp_path / "out", until="write_tfrecords")
    assert not (tmp_path / "out" / "records").exists()


def test_a_runner_that_is_unknown_or_down_gets_a_plain_message(shapeline, spec_file, tmp_path, closed_port):
    down = f"--runner=DaskRunner, '--dask_client_address=tcp://127.0.0.1:{closed_port}', --dask_connection_timeout=1"
    for options in ("--runner=NoSuchRunner", down):
        ended = shapeline("run", spec_file, "--out", tmp_path / "out", f"--set=beam.options=[{options}]")
        assert ended.status == 2 and "check beam.options" in ended.stderr and "Traceback" not in ended.stderr
