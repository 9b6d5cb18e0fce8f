import numpy as np
import pytest
from tensorflow_metadata.proto.v0.statistics_pb2 import Histogram

from shapeline.components.compute_statistics.settings import StatisticsSettings
from shapeline.components.compute_statistics.step import compute_statistics
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core import beam
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.schema.statistics import by_name, finite_buckets, read_statistics

pytestmark = pytest.mark.usefixtures("with_tfdv")


def test_statistics_merged_over_parts_are_numpys(new_job, rng):
    x = rng.lognormal(size=5000)
    column = [None if row % 10 == 0 else value for row, value in enumerate(x)]
    profile = new_job({"x": column}, test={"x": [1.0, 3.0]}, part_rows=1500).profile()

    found, present = profile.splits["train"].features["x"], np.delete(x, np.s_[::10])
    assert (found.count, found.missing, found.min, found.max) == (4500, 500, present.min(), present.max())
    assert (found.mean, found.std) == pytest.approx((present.mean(), present.std()))
    assert found.median == pytest.approx(np.median(present), rel=0.02)
    assert (profile.splits["test"].rows, profile.splits["test"].features["x"].mean) == (2, 2)


def test_histogram_of_sampled_vectors_is_close_to_the_exact_one(new_job, rng):
    vectors = (rng.normal(size=(400, 768)) + np.arange(768) % 2 * 3).astype("float32")
    found = new_job({"v": vectors}).profile().splits["train"].features["v"]

    exact, _ = np.histogram(vectors, [bucket.low for bucket in found.histogram] + [found.histogram[-1].high])
    assert (found.min_values, found.max_values, found.min, found.max) == (768, 768, vectors.min(), vectors.max())
    assert [bucket.count for bucket in found.histogram] == pytest.approx(exact, abs=0.005 * vectors.size)


def test_quantiles_are_forty_buckets_of_equal_count(new_job, rng):
    x = rng.normal(size=4000)
    job = new_job({"x": x}, part_rows=1500)
    job.profile()
    quantiles = finite_buckets(by_name(read_statistics(job.statistics, "train"))["x"], Histogram.QUANTILES)

    counts, _ = np.histogram(x, [bucket.low for bucket in quantiles] + [quantiles[-1].high])
    assert counts == pytest.approx([100] * 40, abs=15)
    assert [bucket.count for bucket in quantiles] == pytest.approx(counts, abs=15)


def test_top_values_are_counted_over_parts(new_job):
    job = new_job({"c": ["a", "b", "a", None, "年", "a", "b"]}, part_rows=2)
    found = job.profile().splits["train"].features["c"]
    assert [(top.value, top.count) for top in found.top_values] == [("a", 3), ("b", 2), ("年", 1)]
    assert (found.unique, found.missing) == (3, 1)


def test_every_dtype_and_shape_has_statistics(new_job):
    columns = {
        "flag": [True, False, None],
        "huge": [np.uint64(2**64 - 1), np.uint64(0), None],
        "when": [np.datetime64(1000, "ms"), np.datetime64(3000, "ms"), None],
        "ragged": [[[1, 2], [3, 4]], [], None],
        "png": [b"\x89PNG", b"\xff", None],
        "raw": [b"\xff", b"a", None],
        "a.b/c": [float("inf"), float("-inf"), None],
        "nan": [float("nan"), float("nan"), None],
    }
    features = {"ragged": {"shape": (None, 2)}, "png": {"encoded_image": True, "dtype": "uint8", "shape": (1, 1, 3)}}
    job = new_job(columns, features, test={name: [None] for name in columns})
    found = job.profile().splits["train"].features

    assert {name: (f.count, f.missing) for name, f in found.items()} == dict.fromkeys(columns, (2, 1))
    assert [found[name].mean for name in ("flag", "huge", "when", "ragged", "nan")] == [0.5, 2.0**63, 2000, 2.5, None]
    assert (found["ragged"].min_values, found["ragged"].max_values) == (0, 4)
    assert job.validate().rows_rejected == {"train": 0, "test": 0}


def test_tfdv_reads_our_file_and_agrees_on_the_same_csv(new_job, rng, tmp_path):
    import pandas as pd

    columns = {"n": rng.integers(-50, 50, 300), "c": rng.choice(["x", "y", "z"], 300)}
    job = new_job(columns, part_rows=128)
    job.profile()
    library = import_quietly("tensorflow_data_validation")
    ours = library.load_stats_binary((job.statistics / "train.pb").uri).datasets[0]
    theirs = library.generate_statistics_from_dataframe(pd.DataFrame(columns)).datasets[0]

    def figures(statistics):
        n, c = (library.get_feature_stats(statistics, library.FeaturePath([name])) for name in "nc")
        numbers = n.num_stats
        return [numbers.min, numbers.max, numbers.num_zeros, numbers.mean, numbers.std_dev, c.string_stats.unique]

    assert figures(ours) == pytest.approx(figures(theirs))


def test_a_huge_cell_is_not_copied_into_the_statistics(new_job):
    job = new_job({"c": ["x" * 2_000_000, "y", "y"]})
    assert "__LARGE_BYTES__" in [top.value for top in job.profile().splits["train"].features["c"].top_values]
    assert (job.statistics / "train.pb").size() < 10_000


def test_a_runner_that_drops_work_fails(new_job, monkeypatch):
    do_piece = beam._do_piece
    monkeypatch.setattr(beam, "_do_piece", lambda *args: do_piece(*args) if args[-1][0] else None)
    job = new_job({"x": [1, 2, 3, 4]}, part_rows=2)
    with pytest.raises(SpecError, match="did not finish computing statistics"):
        compute_statistics(job.table, job.statistics, StatisticsSettings(beam={"options": ["--runner=DirectRunner"]}))
    assert not (job.statistics / "profile.json").exists()


def test_a_part_that_lost_rows_fails(new_job):
    job = new_job({"x": [1, 2, 3, 4]})
    index = TableIndex.read(job.table)
    index.parts[0].rows += 1
    index.write(job.table)
    with pytest.raises(DataError, match="do not cover its rows"):
        job.profile()


def test_several_workers_give_the_same_bytes(new_job, rng):
    columns = {"x": rng.normal(size=6000), "c": rng.choice(list("abcdef"), 6000)}
    alone, shared = (new_job(columns, part_rows=1500) for _ in range(2))
    alone.profile()
    options = ["--direct_running_mode=multi_threading", "--direct_num_workers=2"]
    compute_statistics(shared.table, shared.statistics, StatisticsSettings(beam={"options": options}))
    assert [file.read_bytes() for file in alone.statistics.files()] == [
        f.read_bytes() for f in shared.statistics.files()
    ]
