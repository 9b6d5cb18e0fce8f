"""SeaweedFS and fake-gcs-server, with and without a proxy that fails."""

import errno
import gzip
import io
import os
import random
import signal
import threading
import time
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components import DataError, StorageError
from shapeline.components.lib.core import object_store
from shapeline.components.lib.core.hashing import Checksums, find_damage
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.formats.streams import chunks
from shapeline.components.lib.sources.images.decode import Unreadable, read_file
from shapeline.components.lib.sources.registry import open_source

pytestmark = pytest.mark.slow

CONTENT = random.Random(0).randbytes(600_000)
DOWNLOAD = r"^GET (.*alt=media|/tests/)"
UPLOAD = r"^(PUT|POST .*uploadType=multipart)"
LISTING = r"^GET .*prefix="


def test_folders_are_listed_and_removed_with_or_without_markers(each_bucket):
    for name in ("a/1/x", "a/2/deep/y", "a/z é+.csv", "a/3/", "a-old/w"):
        each_bucket.put(name, b"")
    folder = Location(each_bucket.uri) / "a"

    assert folder.is_folder() and folder.names() == ["1", "2", "3", "z é+.csv"]
    assert [file.relative_to(folder) for file in folder.files()] == ["1/x", "2/deep/y", "z é+.csv"]
    assert (folder / "absent").names() == (folder / "1/x").names() == []
    folder.remove()
    folder.remove()
    assert not folder.exists() and each_bucket.names() == ["a-old/w"]


def test_an_object_reads_and_seeks_as_a_file_does(each_bucket):
    with Location(each_bucket.put("a", CONTENT)).open_read() as stream:
        assert stream.read(3) == CONTENT[:3]
        assert stream.seek(-5, os.SEEK_END) == len(CONTENT) - 5 and stream.read(100) == CONTENT[-5:]
        assert stream.seek(len(CONTENT) + 9) and stream.read(1) == b""
        assert stream.seek(7) and stream.read() == CONTENT[7:]
    assert Location(each_bucket.put("empty", b"")).read_bytes() == b""
    each_bucket.put("folder/a", b"a")
    for name in ("absent.png", "folder"):
        assert isinstance(read_file(Location(each_bucket.uri) / name), Unreadable)


def test_a_bucket_that_is_not_there_is_named(gcs_bucket):
    assert not Location("gs://absent/a").exists()
    with pytest.raises(StorageError, match=r"(?s)Cannot write gs://absent/a.*the bucket's name"):
        Location("gs://absent/a").write_text("a")


def test_an_object_that_gcs_would_unpack_on_the_way_is_read_whole(gcs_bucket):
    file = Location(gcs_bucket.put("t.csv", gzip.compress(CONTENT), encoding="gzip"))
    assert b"".join(chunks(file)) == CONTENT


def test_each_kind_of_request_is_retried(each_bucket, proxy):
    file = Location(each_bucket.uri) / "folder/a"
    struck = [
        proxy.fail(UPLOAD, 503, times=1),
        proxy.fail(DOWNLOAD, "cut", times=1),
        proxy.fail(LISTING, 500, times=1),
        proxy.fail(r"^DELETE ", "lost", times=1),
    ]
    file.write_bytes(CONTENT)
    assert each_bucket.get("folder/a") == file.read_bytes() == CONTENT
    assert file.parent.files() == [file]
    file.remove()
    assert each_bucket.names() == [] and all(struck)


def test_requests_draw_nothing_from_the_generator_that_seeds_keras(each_bucket, proxy):
    file, before = Location(each_bucket.uri) / "a", random.getstate()
    struck = [proxy.fail(request, times=1) for request in (UPLOAD, DOWNLOAD)]
    file.write_text("a")
    assert file.read_text() == "a" and file.parent.names() == ["a"]
    assert all(struck) and random.getstate() == before


@pytest.mark.parametrize("how", [503, 403, "cut"])
def test_a_download_that_keeps_failing_is_no_damage(each_bucket, proxy, impatient, how):
    file = Location(each_bucket.put("t.csv", CONTENT))
    proxy.fail(DOWNLOAD, how)
    with pytest.raises(StorageError, match=f"(?s)Cannot read {file}.*run it again"):
        file.read_bytes()


def table_as(suffix):
    values, stream = np.random.default_rng(0).random(40_000), io.BytesIO()
    text = "x\n" + "\n".join(map(str, values))
    if suffix == "parquet":
        pq.write_table(pa.table({"x": values}), stream, row_group_size=20_000)
    elif suffix == "npz":
        np.savez(stream, x=values)
    elif suffix == "zip":
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", text)
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        for value in ["x", *values[:50]]:
            book.active.append([value])
        book.save(stream)
    else:
        stream.write(pa.compress(text.encode(), suffix.removeprefix("csv."), asbytes=True))
    return stream.getvalue()


@pytest.mark.parametrize("suffix", ["parquet", "npz", "zip", "xlsx", "csv.gzip", "csv.zstd"])
def test_no_parser_turns_a_failed_request_into_damage(each_bucket, proxy, impatient, suffix):
    uri = each_bucket.put(f"t.{suffix}", table_as(suffix))

    def rows():
        source = open_source(uri)
        return sum(len(batch.rows) for reader in source.open()[0] for batch in reader.read(None))

    proxy.fail(DOWNLOAD, times=0)
    assert rows() == (50 if suffix == "xlsx" else 40_000)
    requests = proxy.faults[0].seen
    for after in {0, requests // 3, requests // 2, max(requests - 2, 0), requests - 1}:
        proxy.recover()
        proxy.fail(DOWNLOAD, 403, after=after)
        with pytest.raises(StorageError, match="Cannot read"):
            rows()


def test_real_damage_is_still_damage(each_bucket):
    with pytest.raises(DataError, match="is damaged"):
        list(chunks(Location(each_bucket.put("t.csv.gz", gzip.compress(CONTENT)[:-9000]))))


def test_a_seal_or_a_picture_that_cannot_be_fetched_is_not_damaged_or_absent(each_bucket, proxy, impatient):
    picture = Location(each_bucket.put("a.png", b"a"))
    Checksums.of(picture.parent).write(picture.parent)
    proxy.fail(DOWNLOAD, 403)
    with pytest.raises(StorageError):
        find_damage(picture.parent)
    with pytest.raises(StorageError):
        read_file(picture)


def test_a_listing_that_fails_is_no_answer(each_bucket, proxy, impatient):
    proxy.fail(LISTING, 403)
    for ask in (Location.exists, Location.is_folder, Location.names, Location.files):
        with pytest.raises(StorageError):
            ask(Location(each_bucket.uri) / "absent")


def test_a_folder_that_cannot_be_emptied_is_an_error(each_bucket, proxy, impatient):
    each_bucket.put("folder/a", b"a")
    proxy.fail(r"^(DELETE .*/a|POST .*delete)", 403)
    with pytest.raises(StorageError, match="Cannot delete"):
        (Location(each_bucket.uri) / "folder").remove()


def test_an_upload_that_is_stopped_or_fails_leaves_what_was_there(each_bucket, proxy, impatient):
    file = Location(each_bucket.put("a", b"old"))
    with pytest.raises(KeyboardInterrupt), file.open_write() as stream:
        stream.write(CONTENT)
        raise KeyboardInterrupt
    # The first part arrives and the second does not, and the store would take a request to finish.
    struck = proxy.fail(r"^PUT ", 403, times=1, after=1)
    with pytest.raises(StorageError, match="Cannot write"):
        file.write_bytes(CONTENT * 40)
    assert struck and each_bucket.get("a") == b"old"


def test_a_small_upload_that_is_refused_is_an_error(each_bucket, proxy, impatient):
    struck = proxy.fail(UPLOAD, 403)
    with pytest.raises(StorageError, match="Cannot write"):
        (Location(each_bucket.uri) / "a").write_bytes(CONTENT)
    assert struck and each_bucket.names() == []


def test_ctrl_c_during_an_upload_leaves_the_old_object_or_the_whole_new_one(ctrl_c, each_bucket, proxy):
    file, new = Location(each_bucket.put("a", b"old")), CONTENT * 40
    proxy.fail(r"^(PUT|POST) ", lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT), times=1)
    with pytest.raises(KeyboardInterrupt):
        file.write_bytes(new)
    assert len(each_bucket.get("a")) in (len(b"old"), len(new))


def test_a_busy_store_is_given_time(each_bucket, proxy):
    file, times = Location(each_bucket.put("a", b"a")), []
    proxy.fail(DOWNLOAD, lambda: times.append(time.monotonic()) or 503, times=2)
    assert file.read_bytes() == b"a"
    # The pauses are random, and about a second long. With none, the requests take a few milliseconds.
    assert time.monotonic() - times[0] > 0.02


def test_a_disk_that_fails_is_not_damage_or_an_absent_file(tmp_path, monkeypatch):
    def fail(path, *_):
        raise OSError(errno.EIO, "", str(path))

    (tmp_path / "t.csv").write_text("x\n")
    file = Location(tmp_path / "t.csv")
    for owner, name, use in (
        (Location, "open_read", lambda: list(chunks(file))),
        (os, "scandir", file.parent.files),
        (os, "stat", lambda: read_file(file)),
    ):
        with pytest.raises(StorageError, match="Input/output error"), monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            use()


class TestRegions:
    """With no endpoint the client would go to AWS, so both it and the resolver are replaced."""

    @pytest.fixture
    def region_for(self, monkeypatch):
        def resolve(bucket):
            self.asked.append(bucket)
            if bucket == "hidden":
                raise OSError("out of reach")
            return f"region-of-{bucket}"

        self.asked = []
        monkeypatch.setattr("pyarrow.fs.resolve_s3_region", resolve)
        monkeypatch.setattr(object_store, "_s3_client", lambda endpoint, region, attempts: region)
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        yield lambda bucket: object_store._S3Path(bucket, "key")._store
        object_store._region_of.cache_clear()

    def test_each_bucket_is_asked_for_once(self, region_for):
        regions = [region_for(bucket) for bucket in ("a", "b", "a", "hidden")]
        assert regions == ["region-of-a", "region-of-b", "region-of-a", "eu-west-1"]
        assert self.asked == ["a", "b", "hidden"]

    @pytest.mark.parametrize(
        ("name", "value", "region"),
        [("AWS_ENDPOINT_URL", "http://127.0.0.1", "eu-west-1"), ("AWS_REGION", "cn-north-1", "cn-north-1")],
    )
    def test_aws_is_not_asked_about_the_buckets_of_others(self, region_for, monkeypatch, name, value, region):
        monkeypatch.setenv(name, value)
        assert region_for("a") == region and not self.asked
