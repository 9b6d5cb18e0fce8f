"""A stored model must open in every later release. Never write these files again: add a version.

Version 1 was trained by the demo; its four rows are Palmer penguins (CC0; Gorman, Horst and Hill). Version 2 was
trained on 80 random rows with decimal commas, day-first dates and the marker -999. Version 3 is a pushed
version of 300 random orders, split by time and refitted, with class weights; its second archive has a model and
its pickle, with a transform, a Poisson loss, scaled intervals and a background. All are from TensorFlow 2.16.
"""

import json
import pickle
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from shapeline.components import load_dataset, load_model
from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.core.storage import Location
from shapeline.components.search.replay import Architecture

RUN = Path(__file__).with_name("version_1")
VERSION_2 = Path(__file__).with_name("version_2")


def test_a_version_1_model_predicts_what_it_did():
    predicted = load_model(RUN).predict(pd.read_csv(RUN / "penguins.csv"))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(RUN / "predictions.csv"), atol=1e-5, check_dtype=False)


def test_its_search_and_metrics_open():
    members = ["2-periodic0.5-2x64", "2-plain-linear"]
    assert [dict(each.design)["numbers"] for each in Architecture.at(str(RUN)).members] == ["periodic", "plain"]
    assert [entry.name for entry in Leaderboard.read(Location(RUN / "model")).entries[-2:]] == members
    assert list(Metrics.read(Location(RUN)).members) == members


def test_a_version_2_model_predicts_what_it_did_by_the_conventions_that_it_holds():
    model, expected = load_model(VERSION_2), pd.read_csv(VERSION_2 / "predictions.csv")
    meant = {"price": [4500, None], "code": [7, 10], "day": ["2021-04-03", None]}
    for rows in (pd.read_csv(VERSION_2 / "new.csv", dtype=str), meant):
        pd.testing.assert_frame_equal(model.predict(rows), expected, atol=1e-5, check_dtype=False)


def test_a_version_2_model_still_reads_only_the_start_of_a_long_list(tmp_path):
    """It is a linear model of the n-grams in 300 random lists of words."""
    with tarfile.open(Path(__file__).with_name("version_2_lists.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    predicted = load_model(tmp_path).predict([{"words": ["the"] * 1100 + ["good", "fine"] * 200}])
    assert predicted["probability_1"][0] == pytest.approx(0.85658, abs=1e-5)


def test_version_2_records_open():
    codes = [row["code"].numpy() for row in load_dataset(VERSION_2 / "records", "test")]
    assert (len(codes), set(codes)) == (11, {b"007", b"010"})


def test_a_version_2_profile_opens():
    x = Profile.read(Location(Path(__file__).with_name("profile_2"))).splits["train"].features["x"]
    assert (x.count, x.missing, x.mean, sum(bucket.count for bucket in x.histogram)) == (3, 1, 3, 3)


@pytest.fixture
def version_3(tmp_path):
    with tarfile.open(Path(__file__).with_name("version_3.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_version_3_push_predicts_what_it_did_and_its_records_open(version_3):
    predicted = load_model(version_3 / "models").predict(pd.read_csv(version_3 / "orders.csv")[:6])
    pd.testing.assert_frame_equal(predicted, pd.read_csv(version_3 / "predictions.csv"), atol=1e-5, check_dtype=False)
    assert sum(len(list(load_dataset(version_3 / "records", split))) for split in ("train", "eval", "test")) == 300
    assert FindingsIndex.read(Location(version_3)).date_ranges["day"]["train"][0] == "2024-01-01"
    assert Architecture.at(str(version_3 / "models")).trained_on_eval


def test_its_lineage_history_and_row_hashes_are_read(version_3, shapeline):
    models, orders = version_3 / "models", pd.read_csv(version_3 / "orders.csv")
    [listed] = json.loads(shapeline("versions", models, "--json").stdout)
    assert (listed["state"], listed["data"]["dates"]["day"]["last"]) == ("in service", "2024-04-09")

    orders.assign(price=orders["price"] * 100).to_csv(version_3 / "cents.csv", index=False)
    assert "'price' is about 100 times larger" in shapeline("validate", models, version_3 / "cents.csv").stderr

    ended = shapeline("evaluate", models, version_3 / "orders.csv", "--out", version_3 / "out")
    assert ended.status == 3 and "all of the 300" in ended.stderr


def test_a_version_3_model_with_a_transform_predicts_and_explains_as_it_did_and_so_does_its_pickle(tmp_path, shapeline):
    with tarfile.open(Path(__file__).with_name("version_3_transform.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    orders = pd.read_csv(tmp_path / "orders.csv")
    predictions, explanations = (pd.read_csv(tmp_path / name) for name in ("predictions.csv", "explanations.csv"))
    for model in (load_model(tmp_path / "model"), pickle.loads((tmp_path / "model.pickle").read_bytes())):
        pd.testing.assert_frame_equal(model.predict(orders[:4]), predictions, rtol=1e-4)
        pd.testing.assert_frame_equal(model.explain(orders[:4]), explanations, atol=1e-2, check_names=False)

    orders.assign(items=[0, *orders["items"][1:]]).to_csv(tmp_path / "new.csv", index=False)
    assert "'price_per_item' is infinite" in shapeline("validate", tmp_path / "model", tmp_path / "new.csv").stderr
