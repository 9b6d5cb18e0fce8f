"""Containers of the CPU image. `make test-images` builds it, and names it in SHAPELINE_TEST_IMAGE."""

import json
import os
import runpy
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest
from kfp import local

from shapeline.components import load_dataset, load_model
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.runners.docker import engine, find_image, is_rootless
from tests.fixtures.databases import files_with_password
from tests.fixtures.projects import PENGUINS
from tests.fixtures.scoring import read_rows
from tests.fixtures.web_server import wait_until

IMAGE = os.environ.get("SHAPELINE_TEST_IMAGE")
EXAMPLE = Path(__file__).parents[2] / "pipelines" / "examples" / "own_pipeline"

FAILING_MODEL = """\
import warnings, sizes

def build(inputs, outputs):
    warnings.warn("too wide")
    raise ValueError(sizes.UNITS)
"""

POST = """\
import sys, urllib.request
print(urllib.request.urlopen("http://127.0.0.1:8501/v1/models/birds:predict", sys.argv[1].encode()).read().decode())
"""

needs_image = pytest.mark.skipif(not IMAGE, reason="`make test-images` runs the tests that start containers")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """The runner mounts cloud credentials from the home folder, and a test must not use anyone's."""
    monkeypatch.setattr(Path, "home", lambda: tmp_path)


@pytest.fixture
def in_docker(shapeline, spec_file):
    def in_docker(*flags, out=spec_file.parent / "out"):
        return shapeline("run", spec_file, "--out", out, "--runner=docker", f"--set=kubeflow.image={IMAGE}", *flags)

    return in_docker


def container(*arguments, user="1000"):
    command = [os.environ["SHAPELINE_ENGINE"], "run", "--rm", "--network=none", f"--user={user}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_without_an_engine_the_message_says_what_to_do(shapeline, spec_file, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPELINE_ENGINE", "docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    ended = shapeline("run", spec_file, "--out", tmp_path / "out", "--runner=docker")
    assert ended.status == 2 and "No container engine answers" in ended.stderr


@needs_image
def test_the_loop_in_containers(four_weeks, tmp_path):
    four_weeks(tmp_path / "loans", "--runner=docker", f"--set=kubeflow.image={IMAGE}")


@needs_image
def test_a_parallel_search_in_containers_agrees_with_the_local_runner(in_docker, spec_file, ensemble_of):
    folder, short = spec_file.parent, ["--set=search.iterations=1"]
    ended = in_docker(*short, "--set=search.parallel=2")
    assert ended.status == 0, ended.stderr
    assert '"uri"' not in ended.stderr and ended.stderr.count("Leaderboard") <= 4
    # The host may have the other stack, so the local runner is run in the image too.
    flags = ("run", "spec.yaml", "--out=single", *short)
    single = container(f"--volume={folder}:/work", IMAGE, *flags, user=writing_user())
    assert single.returncode == 0, single.stderr

    assert ensemble_of(folder / "out") == [pytest.approx(each) for each in ensemble_of(folder / "single")]
    ours, theirs = (json.loads((folder / out / "metrics.json").read_text())["test"] for out in ("out", "single"))
    assert ours == pytest.approx(theirs)
    assert {path.stat().st_uid for path in (folder / "out").rglob("*")} == {os.getuid()}
    assert in_docker(*short, "--set=search.parallel=2").stderr.count("unchanged, reused") == 11
    # Rounding differs between stacks, so the host's own run is near and not equal.
    run(load_spec(spec_file, ["search.iterations=1"]), folder / "host")
    on_host = json.loads((folder / "host" / "metrics.json").read_text())["test"]
    assert ours["log_loss"] == pytest.approx(on_host["log_loss"], abs=0.05)


def writing_user():
    with engine() as client:
        return "0:0" if is_rootless(client) else f"{os.getuid()}:{os.getgid()}"


@needs_image
def test_a_container_that_exits_3_fails_the_run_with_its_message(in_docker, spec_file, local_run):
    earlier = [f"--set=schema={local_run}/schema.pbtxt"]
    if os.uname().machine == "x86_64":
        earlier.append(f"--set=validation.baseline={local_run}")
    ended = in_docker("--set=validation.max_bad_rows=0", *earlier)
    assert ended.status == 3 and "validate_data: failed" in ended.stderr
    assert "missing in 11 of 344 rows" in ended.stderr.partition("error: ")[2]
    assert (spec_file.parent / "out" / "rejected.csv").is_file()
    with engine() as client:
        assert not [each for each in client.containers.list(all=True) if str(spec_file.parent) in str(each.attrs)]


@needs_image
def test_a_container_finds_the_users_code_and_linked_data(in_docker, spec_file, tmp_path):
    folder = spec_file.parent
    (folder / "data").mkdir()
    (folder / "data" / "linked.csv").symlink_to((folder / "penguins.csv").rename(tmp_path / "elsewhere.csv"))
    (folder / "sizes.py").write_text("UNITS = [64, 32]")
    (folder / "models.py").write_text(FAILING_MODEL)
    ended = in_docker("--set=data.train=data", "--set=train.model=models.py:build")
    assert ended.status == 2 and "check_model: failed" in ended.stderr and "[64, 32]" in ended.stderr
    check = json.loads((folder / "out" / "run.json").read_text())["steps"][-1]
    assert check["warnings"] == ["UserWarning at models.py, line 4: too wide"]


@needs_image
def test_containers_run_a_transform_with_its_helpers(in_docker, spec_file):
    folder = spec_file.parent
    (folder / "units.py").write_text("GRAMS = 1000")
    (folder / "features.py").write_text(
        "import tensorflow as tf, units\n"
        "def derive(c):\n    return {'kilograms': tf.cast(c['body_mass_g'], tf.int32) / units.GRAMS}\n"
    )
    keys = ("transform=features.py:derive", "features.body_mass_g.kind=ignore", "search.iterations=0")
    ended = in_docker(*(f"--set={key}" for key in keys))
    assert ended.status == 0, ended.stderr
    [rows] = load_dataset(folder / "out", "train", batch_size=1000)
    assert (rows["kilograms"] * 1000).numpy().round().tolist() == rows["body_mass_g"].numpy().tolist()
    assert (folder / "out" / "model" / "transform" / "saved_model.pb").is_file()


@needs_image
def test_a_container_queries_a_database(in_docker, spec_file, database):
    folder = spec_file.parent
    (folder / "all.sql").write_text("SELECT * FROM penguins")
    url = database.url.replace(str(folder.parent), "..")
    with closing(database.connect()) as writer:
        if database.dialect == "sqlite":
            # While a writer is open, the new rows are in another file beside the database.
            writer.execute("PRAGMA journal_mode = WAL")
            writer.execute("CREATE TABLE other (x)")
        database.load("penguins", folder / "penguins.csv")
        ended = in_docker("--set=data.train=all.sql", f"--set=data.database={url}", "--until=ingest")
    assert ended.status == 0, ended.stderr
    [index] = (folder / "out").rglob("table.json")
    assert sum(json.loads(index.read_text())["rows_read"].values()) == 344
    assert files_with_password(folder) == []


@needs_image
def test_containers_read_and_write_object_storage(in_docker, spec_file, bucket):
    data = bucket.put("penguins.csv", (spec_file.parent / "penguins.csv").read_bytes())
    ended = in_docker(f"--set=data.train={data}", "--until=ingest", out=f"{bucket.uri}/out")
    assert ended.status == 0, ended.stderr
    [index] = [name for name in bucket.names() if name.endswith("table.json")]
    assert sum(json.loads(bucket.get(index))["rows_read"].values()) == 344


@needs_image
def test_a_required_gpu_that_is_absent_stops_the_run_before_any_step(in_docker):
    ended = in_docker("--set=gpu.required=true", f"--set=kubeflow.gpu.image={IMAGE}")
    assert ended.status == 2 and "GPU" in ended.stderr and "ingest" not in ended.stderr


@needs_image
def test_any_uid_can_write_where_kubeflows_launcher_keeps_artifacts(spec_file):
    spec_file.parent.chmod(0o755)
    task = {
        "inputs": {"parameterValues": {"train_data": "/data/penguins.csv"}},
        "outputs": {
            "artifacts": {"table": {"artifacts": [{"uri": "minio://bucket/run/table"}]}},
            "outputFile": "/tmp/kfp_outputs/output_metadata.json",
        },
    }
    script = """mkdir /gcs/bucket /s3/bucket && shapeline step ingest --executor-input "$0" >&2 &&
        ls /minio/bucket/run/table/table.json && ! command -v gcc"""
    ended = container(f"--volume={spec_file.parent}:/data:ro", IMAGE, "sh", "-c", script, json.dumps(task), user=12345)
    assert (ended.returncode, ended.stdout) == (0, "/minio/bucket/run/table/table.json\n"), ended.stderr


@needs_image
def test_a_step_runs_with_no_kfp(spec_file):
    script = EXAMPLE / "without_kfp.sh"
    if writing_user() == "0:0" and os.getuid():
        pytest.skip("the example's --user is for an engine that runs as root")
    ended = subprocess.run(["sh", script, IMAGE, "penguins.csv"], cwd=spec_file.parent, capture_output=True, check=True)
    assert json.loads(ended.stdout)["table"]["uri"] == "/work/table"
    assert sum(json.loads((spec_file.parent / "table" / "table.json").read_text())["rows_read"].values()) == 344


@needs_image
def test_the_image_serves_a_model_and_stops_cleanly(local_run):
    rows = read_rows(PENGUINS)[:4]
    call = ["python", "-c", POST, json.dumps({"instances": rows})]
    command = ["serve", "/run-folder", "--name=birds", "--host=0.0.0.0"]
    options = {"network_mode": "none", "user": writing_user(), "volumes": [f"{local_run}:/run-folder:ro"]}
    with engine() as client:
        server = client.containers.create(find_image(client, IMAGE).id, command, **options)
        try:
            server.start()
            wait_until(lambda: server.exec_run(call).exit_code == 0)
            printed = server.exec_run(call).output
            server.stop(timeout=30)
            assert server.wait()["StatusCode"] == 0
        finally:
            server.remove(force=True)
    expected = load_model(local_run).predict(rows).to_dict("records")
    assert json.loads(printed)["predictions"] == [pytest.approx(row, abs=1e-5) for row in expected]


@contextmanager
def kfp_using(client, options, monkeypatch):
    """Have KFP's own DockerRunner use this engine and these options, which 2.13 has no arguments for."""
    started = []

    def start(*, stdout, stderr, **given):
        started.append(client.containers.create(**given | options | {"auto_remove": False}))
        started[-1].start()
        return started[-1]

    containers = SimpleNamespace(run=start)
    adapted = SimpleNamespace(images=client.images, info=client.info, containers=containers, close=lambda: None)
    monkeypatch.setattr(docker, "from_env", lambda: adapted)
    try:
        yield
    finally:
        for each in started:
            each.remove(force=True)


@needs_image
@pytest.mark.parametrize("way", ["imported_ingest", "loaded_ingest"])
def test_a_component_runs_in_someone_elses_pipeline(spec_file, way, monkeypatch):
    example = runpy.run_path(str(EXAMPLE / "pipeline.py"))
    monkeypatch.setattr(local.config.LocalExecutionConfig, "instance", None)
    local.init(local.DockerRunner(), pipeline_root=str(spec_file.parent))
    options = {"network_mode": "none", "user": writing_user()}
    with engine() as client, kfp_using(client, options, monkeypatch):
        pipeline = example["own_pipeline"](example[way](), find_image(client, IMAGE).tags[0])
        assert pipeline(data=str(spec_file.parent / "penguins.csv")).output == 344
