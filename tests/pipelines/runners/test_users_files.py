"""What a user has put among a run's results stays there."""

import shutil

import pytest

from shapeline.components import ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.run_folder.published_files import PublishedFiles

MINE = ("model/notes.txt", "model/docs/card.json", "records/mine.tfrecord", "statistics/plot.png")


def add_files(out, names):
    for name in names:
        (Location(out) / name).write_text(name)


def are_kept(out, names):
    return [(Location(out) / name).read_text() for name in names] == list(names)


@pytest.mark.parametrize(("has_cache", "is_mounted_bucket"), [(True, True), (False, False)])
def test_a_new_model_replaces_only_what_a_run_wrote(finished, has_cache, is_mounted_bucket, request):
    if is_mounted_bucket:
        request.getfixturevalue("mounted_bucket")
    add_files(finished.out, MINE)
    (finished.out / "model/data").symlink_to(finished.folder)
    earlier_logs = list(finished.out.glob("model/tensorboard/*/*"))
    if not has_cache:
        shutil.rmtree(finished.out / ".shapeline")
    run(load_spec(finished.spec, ["search.iterations=0"]), finished.out)
    assert are_kept(finished.out, MINE) and (finished.out / "model/data").readlink() == finished.folder
    assert earlier_logs and not any(file.exists() for file in earlier_logs)
    assert not list(finished.out.glob("kept-*")) + list(finished.out.glob("model/kept-*"))


def test_every_result_is_known_without_the_list_of_them(first_run, tmp_path):
    own = PublishedFiles(Location(first_run.out), list_folder=Location(tmp_path))
    assert {file.relative_to(Location(first_run.out)) for file in own.within(Location(first_run.out))} == set(
        first_run.results()
    )


def test_files_outlive_a_failed_run_and_a_model_that_is_set_aside(finished):
    with pytest.raises(ModelError):
        run(load_spec(finished.spec, ["evaluate.thresholds.log_loss=1e-9"]), finished.out)
    names = (*MINE, "failed/why.txt")
    add_files(finished.out, names)
    run(load_spec(finished.spec, ["data.missing=[NA, none]"]), finished.out, until="ingest")
    assert are_kept(finished.out, names) and (finished.out / "previous/model/model.json").exists()
    assert [file.name for file in (finished.out / "failed").iterdir()] == ["why.txt"]


def test_a_file_with_the_name_of_a_new_result_is_renamed(finished):
    add_files(finished.out, ["pushed.json"])
    run(load_spec(finished.spec, ["push.to=models"]), finished.out)
    assert [file.read_text() for file in finished.out.glob("kept-*-pushed.json")] == ["pushed.json"]


def test_in_a_bucket_too(project, bucket):
    run(project.spec, bucket.uri, until="compute_statistics")
    add_files(bucket.uri, MINE)
    project.append_row("Adelie,Torgersen,39.1,18.7,181,3750,male,2007")
    run(project.spec, bucket.uri, until="compute_statistics")
    assert are_kept(bucket.uri, MINE) and "statistics/profile.json" in bucket.names()
