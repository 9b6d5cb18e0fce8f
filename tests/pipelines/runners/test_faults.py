"""Reuse after damage, changes and renames, and runs that lose their disk or their folder."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from PIL import Image

from shapeline.components import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.runners.local import LocalExecutor

pytestmark = pytest.mark.slow

BAD_ROW = "Adelie,Dream,4o.1,18.2,190,3800,male,2008"


def rerun(project, *overrides, until=None):
    run(load_spec(project.spec, overrides), project.out, until=until)
    return project.ran()


def overwrite_four_bytes(file):
    with file.open("r+b") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(b"7777")


def empty(file):
    file.write_bytes(b"")


@contextmanager
def around_ingest(monkeypatch, before=lambda: None, after=lambda: None):
    """Act as another program might, just before and after ingest does its work."""
    execute = LocalExecutor.execute

    def interrupted(self, task, given):
        before()
        execute(self, task, given)
        after()

    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "execute", interrupted)
        yield


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("records/train-*", overwrite_four_bytes),
        ("records/manifest.json", os.remove),
        ("receipt.json", overwrite_four_bytes),
        ("seal.json", empty),
    ],
)
def test_a_damaged_result_is_made_again(finished, pattern, damage):
    damage(next(finished.out.glob(f".shapeline/steps/write_tfrecords/*/{pattern}")))
    assert rerun(finished) == ["write_tfrecords"]


@pytest.mark.parametrize("pattern", ["records/train-*", "model/saved_model/*.pb", "metrics.json", "schema.pbtxt"])
def test_a_published_file_that_was_damaged_but_kept_its_size_comes_back(finished, pattern):
    file = next(finished.out.glob(pattern))
    before = file.read_bytes()
    overwrite_four_bytes(file)
    assert rerun(finished) == []
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "damage"), [("logits.npz", empty), ("weights.npz", os.remove), ("*come.json", overwrite_four_bytes)]
)
def test_a_damaged_member_of_the_searchs_workspace_is_trained_again(finished, name, damage):
    metrics = (finished.out / "metrics.json").read_text()
    files = list(finished.out.glob(f".shapeline/workspaces/search/*/*/{name}"))
    assert files
    for file in files:
        damage(file)
    shutil.rmtree(finished.out / ".shapeline/steps/search")
    assert "search" in rerun(finished)
    assert (finished.out / "metrics.json").read_text() == metrics


def test_a_picture_that_a_table_names_is_part_of_the_data(project):
    (project.folder / "photos.csv").write_text("photo,species\na.png,x\nb.png,y\n")
    settings = ["data={train: photos.csv}", "features.photo.kind=image"]
    ran = []
    for name, shade in (("a", 0), ("b", 1), ("c", 2), ("b", 3)):
        Image.new("L", (8, 8), shade).save(project.folder / f"{name}.png")
        ran.append(rerun(project, *settings, until="ingest"))
    assert ran == [["ingest"], ["ingest"], [], ["ingest"]]


@pytest.mark.parametrize("restored_at_once", [False, True])
def test_data_that_changes_after_it_was_hashed_is_not_kept_as_the_old(project, monkeypatch, restored_at_once):
    data = project.folder / "train.csv"
    original = data.read_text()
    with around_ingest(
        monkeypatch,
        before=lambda: data.write_text(original.replace("3800", "3801")),
        after=lambda: restored_at_once and data.write_text(original),
    ):
        rerun(project, until="ingest")
    assert "train.csv changed while ingest ran" in project.record()["steps"][0]["warnings"][0]
    data.write_text(original)
    assert rerun(project, until="ingest") == ["ingest"]
    assert rerun(project, until="ingest") == []


def test_new_permissions_are_no_change(project, monkeypatch):
    with around_ingest(monkeypatch, before=lambda: (project.folder / "train.csv").chmod(0o600)):
        rerun(project, until="ingest")
    assert rerun(project, until="ingest") == []


@pytest.mark.parametrize("row", [BAD_ROW, ",Dream,40.1,18.2,190,3800,male,2008"], ids=["unreadable", "no label"])
@pytest.mark.parametrize("allowed", [0, 1])
def test_messages_name_a_renamed_file_by_its_new_name(shapeline, project, row, allowed):
    project.append_row(row)
    command = ["run", project.spec, "--out", project.out, "--until", "validate_data"]
    command += ["--set", f"validation.max_bad_rows={allowed}"]
    shapeline(*command)
    (project.folder / "train.csv").rename(project.folder / "renamed.csv")
    ended = shapeline(*command, "--set", "data.train=renamed.csv")
    for text in (ended.stderr, *((project.out / name).read_text() for name in ("rejected.csv", "report.html"))):
        assert ("renamed.csv" in text, "train.csv" in text) == (True, False)


def test_a_run_whose_lease_was_taken_stops_and_leaves_the_folder_alone(bucket, project, monkeypatch):
    leases = Location(bucket.uri) / ".shapeline/leases"

    def take_over():
        leases.remove()
        bucket.put(".shapeline/leases/another", b"")

    with around_ingest(monkeypatch, before=take_over), pytest.raises(SpecError, match="taken over"):
        run(project.spec, bucket.uri, until="ingest")
    assert leases.names() == ["another"]
    assert not [name for name in bucket.names() if name.endswith(("run.json", "receipt.json"))]


@pytest.mark.parametrize(
    ("setting", "limit", "step"), [("data.missing=[none]", 2_000, "ingest"), ("seed=1", 60_000, "train")]
)
def test_a_write_that_finds_no_room_is_the_users_to_fix(shapeline, finished, setting, limit, step):
    results = finished.results()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        ended = shapeline("run", finished.spec, "--out", finished.out, "--set", setting)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (ended.status, "Traceback" in ended.stderr) == (2, False)
    assert f"There is no room to write in {finished.out}/.shapeline/steps/{step}" in ended.stderr
    assert finished.results() == results


def test_a_run_from_python_prints_none_of_tensorflows_logs(project):
    script = "import sys; from shapeline.pipelines import run; run(*sys.argv[1:])"
    bare = {name: value for name, value in os.environ.items() if not name.startswith("TF")}
    done = subprocess.run([sys.executable, "-c", script, project.spec, project.out], capture_output=True, env=bare)
    assert (done.returncode, b"rendezvous" in done.stderr) == (0, False)
