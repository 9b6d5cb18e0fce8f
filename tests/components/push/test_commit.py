"""Numbers, locks, leftovers and pruning, with stand-in files for the model, on disk and in both kinds of bucket."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shapeline.components import SpecError, StorageError
from shapeline.components.lib.artifacts.versions import Version, damaged_file, newest_version, usable_versions
from shapeline.components.lib.core import locks
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.commands import list_versions, roll_back
from shapeline.components.push.commit import add_version, open_for_push, prune

SERVER_SIDE_COPY = r"^PUT \S*/2/saved_model.pb|rewriteTo/\S*/2/saved_model.pb"


@pytest.fixture(params=["disk", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bucket", "gcs_bucket"))])
def folder(request, tmp_path):
    return Location(tmp_path if request.param == "disk" else request.getfixturevalue(request.param).uri) / "models"


def made(text):
    def write(content, private):
        for file in (content / "saved_model.pb", content / "variables/variables.index", private / "judged/rows"):
            file.write_text(text)
        Version(name=text, pushed="2024-01-01T00:00:00+00:00").write(content)

    return write


def push(folder, text, keep=None):
    with open_for_push(folder) as lock:
        version = add_version(lock, made(text))
        if keep:
            prune(lock, keep)
    return version


def served(folder):
    """What a model server takes for versions."""
    return sorted({name for file in folder.files() if (name := file.relative_to(folder).partition("/")[0]).isdecimal()})


def states(folder):
    return {each.version: each.state for each in list_versions(folder)}


def test_numbers_follow_the_highest_and_none_is_used_twice(folder):
    assert newest_version(folder) is None
    assert push(folder, "first") == folder / "1"
    (folder / "9/saved_model.pb").write_text("someone else's")
    (folder / "notes/1.txt").write_text("not a version")
    assert push(folder, "second") == folder / "10"
    (folder / "10").remove()
    assert push(folder, "third") == folder / "11"
    assert (newest_version(folder) / "variables/variables.index").read_text() == "third"
    assert [file.relative_to(folder) for file in (folder / ".private").files() if file.name == "rows"] == [
        ".private/1/judged/rows",
        ".private/11/judged/rows",
    ]


def test_each_push_sees_the_version_before_its_own_when_they_start_at_once(folder):
    def look_and_push(text):
        with open_for_push(folder) as lock:
            before = newest_version(folder)
            return int(before.name) if before else 0, int(add_version(lock, made(text)).name), text

    with ThreadPoolExecutor(4) as pool:
        pushes = sorted(pool.map(look_and_push, "abcd"))
    assert [each[:2] for each in pushes] == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert [(folder / f"{number}/saved_model.pb").read_text() for _, number, _ in pushes] == [
        each[2] for each in pushes
    ]
    assert len(usable_versions(folder)) == 4


def test_a_push_that_fails_leaves_no_version_and_spends_no_number(folder):
    push(folder, "first")

    def fail_at_the_end(content, private):
        made("second")(content, private)
        os.symlink("gone", (content / "link").uri)

    with pytest.raises(OSError), open_for_push(folder) as lock:
        add_version(lock, fail_at_the_end)
    assert served(folder) == ["1"]
    assert push(folder, "third") == folder / "2"


def test_a_file_that_is_gone_or_changed_is_damage(folder):
    first, second = push(folder, "first"), push(folder, "second")
    for path in ("2/variables/variables.index", "2/saved_model.pb", "2/seal.json", ".private/2/judged/rows"):
        assert usable_versions(folder) == [second, first]
        file = folder / path
        sound = file.read_bytes()
        for damage in (lambda file: file.write_text("cut"), Location.remove):
            damage(file)
            assert (damaged_file(second), usable_versions(folder)) == (file, [first])
        assert states(folder) == {1: "replaced", 2: "damaged"}
        file.write_bytes(sound)


def test_pruning_keeps_the_newest_and_whatever_is_the_users(folder):
    (folder / "1/saved_model.pb").write_text("another program's")
    for text in "abc":
        push(folder, text)
    (folder / "3/notes.txt").write_text("mine")
    assert push(folder, "d", keep=1) == folder / "5"
    assert served(folder) == ["1", "3", "5"] and served(folder / ".private") == ["3", "5"]
    assert states(folder) == {1: "replaced", 2: "deleted", 3: "replaced", 4: "deleted", 5: "in service"}


def test_a_rollback_withdraws_a_model_under_all_of_its_numbers_until_it_is_restored(folder):
    for text in "abc":
        push(folder, text)
    for _ in range(2):
        roll_back(folder, 1)
    assert states(folder) == {1: "replaced", 2: "replaced", 3: "withdrawn", 4: "in service"}
    assert [(folder / path).read_text() for path in ("4/saved_model.pb", ".private/4/judged/rows")] == ["a", "a"]
    roll_back(folder, 3)
    assert states(folder) == {1: "withdrawn", 2: "replaced", 3: "replaced", 4: "withdrawn", 5: "in service"}
    assert [each.name for each in usable_versions(folder)] == ["5", "3", "2"]


def test_leftovers_on_disk_are_cleared_and_nothing_else(tmp_path):
    folder, name = Location(tmp_path) / "models", "0" * 32
    left = [folder / path / "file" for path in (f".{name}.partial", f".staging/{name}", ".private/1")]
    others = [folder / path / "file" for path in (".claims/1", ".mine.partial", ".staging/mine", ".private/2024")]
    for file in left + others:
        file.write_text("")
    assert push(folder, "first") == folder / "2"
    assert [file for file in left + others if file.exists()] == others


def test_a_mounted_bucket_is_refused_and_gets_no_half_version(tmp_path, mounted_bucket):
    folder = Location(tmp_path) / "models"
    with pytest.raises(SpecError, match="own gs://"):
        push(folder, "first")
    assert served(folder) == served(folder / ".private") == (folder / ".staging").names() == []


def test_no_file_of_a_version_appears_in_a_bucket_until_all_are_uploaded(each_bucket, proxy, impatient):
    folder = Location(each_bucket.uri)
    push(folder, "first")
    seen = []
    uploads = r"^PUT \S*/\.staging/|^POST \S*uploadType"
    # The uploads run at once, so only the copy of the private files is sure to come after one of them.
    proxy.fail(rf"{uploads}|(^PUT |rewriteTo/)\S*/\.private/2/", how=lambda: seen.extend(each_bucket.names()))
    proxy.fail(SERVER_SIDE_COPY)
    with pytest.raises(StorageError):
        push(folder, "second")
    assert any(".staging" in name for name in seen) and not any(name.startswith("2/") for name in seen)
    assert served(folder) == ["1"]


def test_the_next_push_clears_what_a_killed_one_left(each_bucket, proxy, monkeypatch):
    folder = Location(each_bucket.uri)
    first = push(folder, "first")
    script = """if True:
        import sys
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.push.commit import add_version, open_for_push
        folder, source = map(Location, sys.argv[1:])
        with open_for_push(folder) as lock:
            add_version(lock, lambda content, private: (source.copy_to(content), (private / "rows").write_text("")))"""
    proxy.fail(SERVER_SIDE_COPY, how=lambda: killed.kill() or 503)
    killed = subprocess.Popen([sys.executable, "-c", script, folder.uri, first.uri])
    assert killed.wait() == -signal.SIGKILL
    proxy.recover()
    assert served(folder) == ["1", "2"] and newest_version(folder) == first
    each_bucket.put("2024/data.csv", b"the user's")

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    assert push(folder, "third") == folder / "2025"
    assert served(folder) == ["1", "2024", "2025"] and served(folder / ".private") == ["1", "2025"]
    assert not [name for name in each_bucket.names() if name.startswith((".staging", ".leases"))]


def test_a_slow_push_renews_its_lease(gcs_bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)
    folder = Location(gcs_bucket.uri)
    with open_for_push(folder), locks.open_lock(folder / ".lock", folder / ".leases", StorageError("Lost.")) as other:
        assert not other.acquire(wait_seconds=2.5)
    assert gcs_bucket.names() == []


def test_a_renewal_that_arrives_after_a_takeover_does_not_bring_the_lease_back(gcs_bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    folder, write_text = Location(gcs_bucket.uri), Location.write_text
    delayed, taken_over, arrived = threading.Event(), threading.Event(), threading.Event()

    def write_the_first_renewal_late(file, text):
        if threading.current_thread() is threading.main_thread() or delayed.is_set():
            return write_text(file, text)
        delayed.set()
        taken_over.wait(60)
        write_text(file, text)
        return arrived.set()

    monkeypatch.setattr(Location, "write_text", write_the_first_renewal_late)
    with open_for_push(folder) as slow:
        assert delayed.wait(60)
        with open_for_push(folder) as other:
            taken_over.set()
            assert arrived.wait(60)
            assert (slow.lock.is_held(), other.lock.is_held()) == (False, True)


def test_a_push_whose_lease_was_taken_commits_nothing(each_bucket):
    folder = Location(each_bucket.uri)
    with open_for_push(folder) as lock:
        (folder / ".leases").remove()
        push(folder, "other")
        with pytest.raises(StorageError, match="taken over"):
            add_version(lock, made("late"))
    assert served(folder) == ["1"]
