"""The pictures that a table names count as the run's data."""

import threading

import pytest
from PIL import Image

from shapeline.components.api.catalog import load_step
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.kubeflow.upload import staged
from shapeline.pipelines.run_folder.fingerprints import Fingerprints
from shapeline.pipelines.runners.docker_mounts import container_options
from shapeline.pipelines.spec.model import Spec


def spec_of(source, **keys):
    return Spec.model_validate(
        {"name": "t", "data": {"train": str(source)}, "features": {"photo": {"kind": "image"}}, **keys}
    )


def paint(file, shade=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), shade).save(file)


def fingerprint(spec):
    return Fingerprints(spec).of_parameters(load_step("ingest"), {"settings": "{}", "train_data": ""})


@pytest.fixture
def table(tmp_path, save):
    paint(tmp_path / "set/img/a/1.png")
    paint(tmp_path / "elsewhere/2.png")
    return save("photo,y\nimg/a/1.png,0\n../elsewhere/2.png,1\nimg/a/3.png,0\n", "set/t.csv")


def test_reuse_notices_a_picture_that_changes_or_appears_and_no_other(table, tmp_path):
    seen = [fingerprint(spec_of(table))]
    for name in ("set/img/a/unnamed.png", "elsewhere/2.png", "set/img/a/3.png"):
        paint(tmp_path / name, 9)
        seen.append(fingerprint(spec_of(table)))
    assert seen[0] == seen[1] and len(set(seen)) == 3


def test_reuse_notices_that_a_picture_of_a_metadata_table_was_renamed(tmp_path, save):
    paint(tmp_path / "set/1.png")
    paint(tmp_path / "set/2.png", 9)
    save("file_name,y\n1.png,a\n2.png,b\n", "set/metadata.csv")
    before = fingerprint(spec := spec_of(tmp_path / "set", features={}))
    (tmp_path / "set/2.png").rename(tmp_path / "set/3.png")
    assert fingerprint(spec) != before


def test_containers_mount_the_folders_of_the_pictures(table, tmp_path):
    mounts = container_options(spec_of(table), Location(tmp_path / "out"), False)["mounts"]
    read_only = {mount["Source"] for mount in mounts if mount["ReadOnly"]}
    assert read_only == {table, f"{tmp_path}/set/img", f"{tmp_path}/elsewhere"}


@pytest.mark.parametrize("name", ["t.csv", "*.csv"])
def test_an_upload_puts_the_pictures_where_the_copy_of_the_table_names_them(name, table, tmp_path):
    copy = staged(spec_of(tmp_path / "set" / name), Location(tmp_path / "area"))
    assert copy.data.train.startswith(f"{tmp_path}/area/")
    folder = Location(copy.data.train).parent
    assert (folder / "img/a/1.png").is_file() and (folder / "../elsewhere/2.png").is_file()


def test_an_upload_refuses_paths_that_only_this_machine_has(tmp_path, save):
    paint(tmp_path / "1.png")
    with pytest.raises(SpecError, match="only this machine has"):
        staged(spec_of(save(f"photo,y\n{tmp_path}/1.png,0\n")), Location(tmp_path / "area"))


def test_pictures_in_a_store_are_fetched_together_and_once_to_be_hashed(each_bucket, proxy, tmp_path):
    paint(file := tmp_path / "a.png")
    for number in range(12):
        each_bucket.put(f"set/{number % 2}/{number}.png", file.read_bytes())
    four_at_once = threading.Barrier(4, timeout=20)

    def wait_for_the_others():
        four_at_once.wait()

    proxy.fail(r"\.png.* bytes=", wait_for_the_others, times=4)
    later = proxy.fail(r"\.png", lambda: None)
    spec = spec_of(f"{each_bucket.uri}/set", features={})
    before = fingerprint(spec)

    assert not four_at_once.broken
    assert 4 + len(later) == 2 * 12, "each picture is asked for its size, and then for its content"
    paint(file, 9)
    each_bucket.put("set/1/1.png", file.read_bytes())
    assert fingerprint(spec) != before


def test_a_picture_that_is_replaced_in_a_store_during_a_run_is_noticed(each_bucket, tmp_path):
    paint(file := tmp_path / "a.png")
    for name in ("a/1.png", "b/2.png"):
        each_bucket.put(f"set/{name}", file.read_bytes())
    fingerprints = Fingerprints(spec_of(f"{each_bucket.uri}/set", features={}))
    task = load_step("ingest"), {"settings": "{}", "train_data": ""}
    hashed = fingerprints.of_parameters(*task)
    assert fingerprints.changed_since(hashed, *task) == []

    each_bucket.put("set/b/2.png", file.read_bytes() + b"\0")
    assert fingerprints.changed_since(hashed, *task) == [f"{each_bucket.uri}/set"]
