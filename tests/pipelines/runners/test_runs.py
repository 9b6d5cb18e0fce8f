import json
import os
import shutil
import subprocess
import sys

import pytest

from shapeline.components import SpecError, load_dataset
from shapeline.components.api.catalog import load_step
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import tfdv
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.run_folder.fingerprints import Fingerprints
from shapeline.pipelines.run_folder.publish import RunFolder

pytestmark = pytest.mark.slow

GOOD_ROW = "Adelie,Dream,40.1,18.2,190,3800,male,2008"
BAD_ROW = "Adelie,Dream,4o.1,18.2,190,3800,male,2008"
DATA_STEPS = ["ingest", "compute_statistics", "infer_schema", "validate_data", "write_tfrecords"]

INTERRUPTING_MODEL = """\
import os, signal, time
import keras

def build(inputs, outputs):
    if os.environ.get("PRESS_CTRL_C"):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)
    return keras.Model(inputs, keras.layers.Dense(outputs - 1)(keras.layers.Concatenate()(list(inputs.values()))))
"""


def rerun(project, *overrides, until=None):
    run(load_spec(project.spec, overrides), project.out, until=until)
    return project.ran()


def test_a_run_leaves_a_whole_self_contained_folder(first_run):
    names = {path.name for path in first_run.out.iterdir()}
    assert names == {
        ".shapeline", "metrics.json", "model", "records", "report.html", "run.json", "schema.pbtxt", "statistics",
    }  # fmt: skip
    assert not [path for path in first_run.out.rglob("*") if path.is_symlink()]
    assert json.loads((first_run.out / "metrics.json").read_text())["test"]["accuracy"] > 0.9
    record = first_run.record()
    assert (record["format_version"], record["status"], record["runner"]) == (1, "succeeded", "local")
    assert (record["spec"]["data"]["train"], record["spec"]["seed"]) == (str(first_run.folder / "train.csv"), 0)
    assert first_run.ran() == [*DATA_STEPS, "train", "search", "evaluate"]
    assert record["versions"]["tensorflow"] == sys.modules["tensorflow"].__version__
    assert record["devices"]["devices"]


def test_a_moved_project_reruns_without_a_step_or_a_heavy_import(finished):
    before = finished.results()
    script = "import sys; from shapeline.pipelines import run; run(*sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, finished.spec, finished.out], capture_output=True, check=True)
    assert not {"tensorflow", "apache_beam", "pyarrow"} & set(done.stdout.decode().split())
    assert finished.ran() == []
    assert finished.results() | {"run.json": b""} == before | {"run.json": b""}


def test_a_run_leaves_the_callers_process_as_it_was(project):
    project.spec.write_text(project.spec.read_text() + "beam: {options: [--direct_num_workers=1]}\n")
    script = """
import logging, os, sys, warnings
def state():
    return dict(os.environ), logging.root.level, list(logging.root.handlers), list(warnings.filters)
before = state()
from shapeline.pipelines import run
run(*sys.argv[1:], until="ingest")
assert "apache_beam" in sys.modules
assert state() == before
"""
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("TF", "KERAS", "KMP", "TPU"))}
    done = subprocess.run([sys.executable, "-c", script, project.spec, project.out], capture_output=True, env=bare)
    assert done.returncode == 0, done.stderr


def test_the_working_folder_changes_neither_the_reuse_nor_the_names_in_messages(project, monkeypatch):
    project.append_row(BAD_ROW)
    overrides = ["data.train=tr*.csv", "validation.max_bad_rows=1"]
    monkeypatch.chdir(project.folder.parent)
    assert rerun(project, *overrides, until="validate_data")
    assert "\ntrain,train.csv," in (project.out / "rejected.csv").read_text()
    monkeypatch.chdir(project.folder)
    assert rerun(project, *overrides, until="validate_data") == []


def test_a_default_spelt_out_changes_nothing(finished):
    assert rerun(finished, "seed=0") == []


def test_a_renamed_file_is_read_again_and_trains_nothing(finished):
    (finished.folder / "train.csv").rename(finished.folder / "renamed.csv")
    ran = rerun(finished, "data.train=renamed.csv")
    assert ran[0] == "ingest" and not {"train", "search"} & set(ran)


def test_only_the_steps_that_a_setting_reaches_run_again_and_old_results_go(finished):
    assert rerun(finished, "evaluate.slices=[island]") == ["check_evaluation", "evaluate"]
    assert len(list((finished.out / ".shapeline/steps/evaluate").iterdir())) == 1


def test_a_step_that_repeats_its_result_does_not_rerun_later_ones(finished):
    shutil.rmtree(finished.out / ".shapeline/steps/write_tfrecords")
    assert rerun(finished) == ["write_tfrecords"]


def test_new_data_at_the_same_path_size_and_time_is_read(project):
    rerun(project, until="ingest")
    data = project.folder / "train.csv"
    before = data.stat()
    data.write_text(data.read_text().replace("3800", "3801"))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rerun(project, until="ingest") == ["ingest"]


def test_the_key_follows_the_users_modules_and_the_folders_that_name_classes(project):
    def key():
        spec = load_spec(project.spec, ["train.model=models.py:build", "data.train=images"])
        steps, hashed = map(load_step, ("ingest", "train")), Fingerprints(spec).of_parameters
        return tuple(hashed(step, {"settings": spec.settings_for(step).model_dump_json()}) for step in steps)

    files = {"models.py": "import sizes", "sizes.py": "WIDTH = 1", "images/cat/a.png": "a", "images/dog/b.png": "b"}
    for name, text in files.items():
        Location(project.folder / name).write_text(text)
    keys = [key(), key()]
    (project.folder / "sizes.py").write_text("WIDTH = 2")
    keys.append(key())
    (project.folder / "images/dog").rename(project.folder / "images/fox")
    assert len({*keys, key()}) == 3


def test_deleted_or_damaged_results_come_back(finished):
    before = finished.results()
    shutil.rmtree(finished.out / "model")
    next((finished.out / "records").glob("train*")).write_bytes(b"cut")
    assert rerun(finished) == []
    changing = {"run.json": b"", "report.html": b""}
    assert finished.results() | changing == before | changing


def test_the_gate_leaves_a_report_and_no_records(shapeline, project):
    project.append_row(BAD_ROW)
    ended = shapeline("run", project.spec, "--out", project.out)
    assert (ended.status, ended.stdout) == (3, "")
    assert "4o.1" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert "4o.1" in (project.out / "report.html").read_text()
    assert project.record()["status"] == "failed"
    assert not (project.out / "records").exists()

    assert rerun(project, "validation.max_bad_rows=1", until="write_tfrecords") == DATA_STEPS[3:]
    assert "4o.1" in (project.out / "rejected.csv").read_text()
    assert sum(len(load_dataset(project.out / "records", split)) for split in ("train", "eval", "test")) == 344


def test_a_failed_run_leaves_earlier_results_whole(shapeline, finished):
    before, data = finished.results(), (finished.folder / "train.csv").read_text()
    finished.append_row(BAD_ROW)
    ended = shapeline("run", finished.spec, "--out", finished.out)
    assert ended.status == 3
    assert "failed/report.html" in ended.stderr
    assert "4o.1" in (finished.out / "failed/report.html").read_text()
    assert finished.results() == before

    (finished.folder / "train.csv").write_text(data)
    assert rerun(finished) == []
    assert not (finished.out / "failed").exists()


def test_a_model_that_misses_a_threshold_is_not_published(shapeline, finished):
    for result in finished.out.iterdir():
        if result.name != ".shapeline":
            Location(result).remove()
    ended = shapeline("run", finished.spec, "--out", finished.out, "--set", "evaluate.thresholds={log_loss: 1e-12}")
    assert ended.status == 2
    assert (finished.out / "metrics.json").exists()
    assert not (finished.out / "model").exists()
    refused = shapeline("predict", finished.out, finished.folder / "test.csv", "--out", finished.folder / "p.csv")
    assert (refused.status, "has no model" in refused.stderr) == (2, True)


def test_a_shorter_run_keeps_a_model_that_holds_and_sets_aside_one_that_does_not(finished):
    model = (finished.out / "model/model.json").read_bytes()
    assert rerun(finished, until="ingest") == []
    assert (finished.out / "model/model.json").read_bytes() == model

    finished.append_row(GOOD_ROW)
    assert rerun(finished, until="write_tfrecords") == DATA_STEPS
    assert not {"model", "metrics.json"} & {path.name for path in finished.out.iterdir()}
    assert (finished.out / "previous/model/model.json").read_bytes() == model


def test_an_edited_schema_is_never_lost(finished):
    schema = finished.out / "schema.pbtxt"
    edited = "# Reviewed.\n" + schema.read_text()
    schema.write_text(edited)
    rerun(finished, "schema=out/schema.pbtxt", until="validate_data")
    assert schema.read_text() == edited

    rerun(finished)
    assert [file.read_text() for file in finished.out.glob("schema.edited-*.pbtxt")] == [edited]


def test_the_schema_of_a_failed_run_is_kept_while_the_spec_names_it(shapeline, finished):
    finished.append_row(BAD_ROW)
    assert shapeline("run", finished.spec, "--out", finished.out).status == 3
    rerun(finished, "schema=out/failed/schema.pbtxt", until="ingest")
    assert (finished.out / "failed/schema.pbtxt").exists()


def test_a_glob_never_reads_the_runs_own_files_as_data(finished):
    (finished.out / "rejected.csv").write_text("species\nAdelie\n")
    with pytest.raises(SpecError, match="inside the data"):
        rerun(finished, "data.train=**/*.csv")


@pytest.mark.skipif(not tfdv.is_available(), reason=tfdv.UNAVAILABLE)
def test_an_earlier_run_serves_as_baseline_and_as_curated_schema(first_run, project):
    given = [f"validation.baseline={first_run.out}", f"schema={first_run.out}/schema.pbtxt"]
    assert rerun(project, *given, until="write_tfrecords") == DATA_STEPS


def test_ctrl_c_stops_cleanly_and_the_rerun_resumes(shapeline, project):
    (project.folder / "models.py").write_text(INTERRUPTING_MODEL)
    arguments = ["run", project.spec, "--out", project.out, "--set", "train.model=models.py:build"]
    command = [sys.executable, "-m", "shapeline.pipelines", *arguments]
    stopped = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PRESS_CTRL_C": "1"})
    assert (stopped.returncode, stopped.stdout) == (130, "")
    assert stopped.stderr.endswith("run the same command to resume.\n")
    assert not [word for word in ("Traceback", "WARNING", "tensorflow/", "\x1b") if word in stopped.stderr]

    # The model gives one logit too few, so the rerun ends at the check that was interrupted.
    assert shapeline(*arguments).status == 2
    assert [step["status"] for step in project.record()["steps"]] == ["reused"] * 3 + ["failed"]


def test_a_second_run_is_kept_out_of_the_folder(project):
    with RunFolder(Location(project.out)).locked(), pytest.raises(SpecError, match="Another run is using"):
        rerun(project, until="ingest")
    assert rerun(project, until="ingest") == ["ingest"]


@pytest.mark.parametrize("name", ["model/thesis.txt", "run.json"])
def test_a_folder_that_is_not_ours_is_left_alone(project, name):
    Location(project.out / name).write_text("{}")
    with pytest.raises(SpecError, match="did not write"):
        rerun(project)
    assert [file.relative_to(Location(project.out)) for file in Location(project.out).files()] == [name]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--set data.test=tset.csv", ["data.test", "did you mean 'test.csv'?"]),
        ("--set train.model=absent.py:build", ["absent.py", "not there"]),
        ("--set label=null", ["no label", "--until write_tfrecords"]),
        ("--set data.train=.", ["inside the data"]),
        ("--until write_records", ["did you mean 'write_tfrecords'?"]),
        ("--runner dokcer", ["did you mean 'docker'?"]),
    ],
)
def test_a_fault_in_the_call_is_refused_before_anything_is_written(shapeline, project, flags, words):
    ended = shapeline("run", project.spec, "--out", project.out, *flags.split())
    assert (ended.status, ended.stdout, project.out.exists()) == (2, "", False)
    assert [word for word in words if word not in ended.stderr] == []
    assert "Traceback" not in ended.stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [("evaluate.slices=[iland]", "did you mean 'island'?"), ("evaluate.thresholds={rmse: 1}", "a multiclass task")],
)
def test_a_fault_in_the_evaluation_is_refused_once_there_is_a_schema(shapeline, finished, setting, words):
    ended = shapeline("run", finished.spec, "--out", finished.out, "--set", setting, "--set", "seed=1")
    assert (ended.status, words in ended.stderr) == (2, True)
    steps = json.loads((finished.out / "failed/run.json").read_text())["steps"]
    assert [step["name"] for step in steps] == [*DATA_STEPS[:3], "check_evaluation"]


def test_an_unknown_label_gets_a_suggestion(shapeline, project):
    ended = shapeline("run", project.spec, "--out", project.out, "--set", "label=specie")
    assert (ended.status, "did you mean 'species'?" in ended.stderr) == (2, True)


def test_a_required_gpu_that_is_absent_stops_the_run_before_data_is_read(project):
    command = [sys.executable, "-m", "shapeline.pipelines", "run", project.spec, "--out", project.out]
    command += ["--set", "gpu.required=true", "--set", "data.train=absent.csv"]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (ended.returncode, "GPU" in ended.stderr, "absent.csv" in ended.stderr) == (2, True, False)
