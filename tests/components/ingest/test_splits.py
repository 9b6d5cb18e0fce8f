"""Rows keep their identity: copies share a split, and what a champion trained on stays out of test."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shapeline.components.ingest.step import ingest
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.artifacts.types import Table
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core.contract import SPLITS, Contract
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.seen_rows import SeenRows, judged_folder, write_seen_rows
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import write_shard
from shapeline.components.lib.sources.options import IngestSettings
from tests.fixtures.reading import Ingested, card_of


def loans(count, seed=0):
    """`truth` numbers the records. It is declared `ignore`, and as a float is never taken for an id."""
    random = np.random.default_rng(seed)
    columns = {
        "truth": np.arange(count) + 0.5,
        "amount": random.normal(size=count).round(3),
        "age": random.integers(18, 80, count),
        "zip": random.integers(10000, 10050, count),
        "visits": random.poisson(5, count),
        "y": random.choice(["yes", "no"], count),
    }
    return pd.DataFrame(columns)


class Weeks:
    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def split(self, frame, champion="", eval=None, **settings):
        table, paths = Table(self.folder / f"table{next(self.numbers)}"), []
        for each in (frame,) if eval is None else (frame, eval):
            paths.append(str(self.folder / f"{next(self.numbers)}.csv"))
            each.to_csv(paths[-1], index=False)
        settings = IngestSettings(label=["y"], features={"truth": {"kind": "ignore"}}, **settings)
        ingest(table, settings, *paths, champion=str(champion))
        return Ingested(table, TableIndex.read(table))

    def model(self, ingested, is_refitted=False):
        """Make all of a model that ingest reads: its card and its rows' hashes."""
        index, folder = ingested.index, Location(self.folder / f"run{next(self.numbers)}")
        ignored = {"truth", "loan_id", "id"}
        features = [f.model_copy(update={"kind": "ignore"}) if f.name in ignored else f for f in index.features]
        roles = index.model_dump(include={"id", "split_key", "split_time"})
        manifest = Manifest.plan(Contract(features=features, labels=["y"], **roles))
        for split in index.rows_read:
            examples = encode_examples(ingested.table(split).select([f.name for f in features]), manifest)
            manifest.splits[split] = [write_shard(folder / "records" / split, examples, "none")]
        manifest.write(folder / "records")
        fits = {folder / "fit": SPLITS, judged_folder(folder / "fit"): SPLITS[:2]}
        for model, splits in (fits if is_refitted else {folder / "fit": SPLITS[:2]}).items():
            card_of(features).write(model)
            write_seen_rows(folder / "records", model, splits)
        return folder / "fit"


@pytest.fixture
def weeks(tmp_path):
    return Weeks(tmp_path)


def records_in(ingested, *splits):
    return {value for split in splits for value in ingested.column("truth", split)}


STAMPS = {
    "id": lambda rows: {"record_id": [f"r{n}" for n in range(rows)]},
    "counter": lambda rows: {"seq": np.arange(rows)},
    "time": lambda rows: {"exported": pd.date_range("2024-01-01", periods=rows, freq="min")},
    "batch": lambda rows: {"source": np.repeat(["a", "b", "c"], rows // 3), "n": np.arange(rows) // 400},
}


@pytest.mark.parametrize("stamp", STAMPS)
def test_copies_share_a_split_whatever_an_export_adds_to_them(weeks, stamp):
    result = weeks.split(pd.concat([loans(400)] * 3).assign(**STAMPS[stamp](1200)))
    assert sum(len(records_in(result, split)) for split in SPLITS) == 400
    assert 40 < len(records_in(result, "test")) < 80


def test_equal_rows_of_few_values_are_different_cases_and_never_count_as_seen(weeks):
    def shops(seed):
        random = np.random.default_rng(seed)
        shop = random.integers(300, size=1500)
        return pd.DataFrame({"truth": np.arange(1500) + 0.5, "shop": shop, "y": random.random(1500) < shop / 300})

    result = weeks.split(shops(0))
    assert np.isin(result.column("shop", "test"), result.column("shop")).mean() > 0.9
    model = weeks.model(result)
    assert not SeenRows.of(model).contains(pa.table(shops(1))).any()
    assert weeks.split(shops(0), model).splits_by("truth") == result.splits_by("truth")


CHANGES = {
    "stamp": lambda frame: frame.assign(exported_at="2024-03-11T02:00:00"),
    "retyped": lambda frame: frame.assign(zip=[*map(str, frame.zip[:-1]), "00501"]),
    "feature": lambda frame: frame.assign(score=np.arange(len(frame)) % 17 / 3),
    "recomputed": lambda frame: frame.assign(visits=frame.visits + 1),
    "some recomputed": lambda frame: frame.assign(visits=frame.visits + (frame.index % 20 == 0)),
    "two recomputed": lambda frame: frame.assign(visits=frame.visits + 1, age=frame.age + frame.index % 2),
    "gone": lambda frame: frame.drop(columns="visits"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_champions_rows_stay_out_of_test_which_keeps_its_size(weeks, change):
    rows = loans(1200)
    before = weeks.split(rows[:1000])
    after = weeks.split(CHANGES[change](rows), weeks.model(before))
    assert not records_in(after, "test") & records_in(before, "train", "eval")
    assert 140 < len(records_in(after, "test")) < 220
    again = weeks.split(CHANGES[change](rows), weeks.model(after))
    assert again.index.model_dump(exclude={"sources"}) == after.index.model_dump(exclude={"sources"})
    assert again.splits_by("truth") == after.splits_by("truth")


@pytest.mark.parametrize(("change", "has_id"), [("stamp", False), ("retyped", False), ("two recomputed", True)])
def test_rows_stay_in_their_splits_with_no_champion(weeks, change, has_id):
    rows = loans(600).assign(**{"loan_id": np.arange(600) * 7} if has_id else {})
    assert (
        weeks.split(rows[:500]).splits_by("truth").items()
        < weeks.split(CHANGES[change](rows)).splits_by("truth").items()
    )


def test_ids_that_each_export_numbers_anew_are_not_believed(weeks):
    rows = loans(1300)
    before = weeks.split(rows[:1000].assign(id=range(1000)))
    model, window = weeks.model(before), rows[300:].assign(id=range(1000))
    assert not records_in(weeks.split(window, model), "test") & records_in(before, "train", "eval")
    seen = SeenRows.of(model).contains(pa.table(window))
    assert seen.tolist() == window.truth.isin(records_in(before, "train", "eval")).tolist()


def test_a_declared_id_names_a_row_whose_values_have_all_changed(weeks):
    before = weeks.split(loans(500).assign(loan_id=range(500)), id="loan_id")
    changed = loans(600, seed=1).assign(loan_id=[f"{n:05}" for n in range(600)])
    seen = SeenRows.of(weeks.model(before)).contains(pa.table(changed))
    assert set(changed.truth[seen]) == records_in(before, "train", "eval")
    with pytest.raises(SpecError, match=r"`data.id` names 'loan'"):
        weeks.split(changed, id="loan")


def test_one_seen_row_is_found_among_new_ones_and_no_new_one_is(weeks):
    before = weeks.split(loans(1000))
    rows = pd.concat([loans(1000, seed=1), before.table("train").to_pandas()[:1]])
    assert np.flatnonzero(SeenRows.of(weeks.model(before)).contains(pa.table(rows))).tolist() == [1000]


def test_a_version_with_the_first_format_of_hashes_still_keeps_its_rows_out_of_test(weeks, tmp_path):
    rows, model = loans(1000), Location(tmp_path / "1")
    card = card_of([each for each in weeks.split(rows).index.features if each.name in ("amount", "age", "zip")])
    card.write(model)
    learnt = pa.table(rows[:700][["amount", "age", "zip"]].astype(float))
    np.save(tmp_path / "1/seen_rows.v1.npy", np.sort(hash_rows(learnt, learnt.column_names)))
    test = records_in(weeks.split(CHANGES["retyped"](rows), model), "test")
    assert len(test) == 150 and min(test) > 700


def test_rows_of_the_eval_file_that_train_has_too_go_with_their_copies(weeks):
    rows = loans(500).assign(id=[*range(400), *range(100)])
    result = weeks.split(rows[:400], eval=rows[350:])
    assert records_in(result, "eval") == set(rows.truth[400:])
    assert sum(result.index.rows_read.values()) == 550
    assert not records_in(result, "train") & records_in(result, "test")
    same = weeks.split(rows, eval=rows)
    assert same.index.eval_split == "random" and not records_in(same, "train") & records_in(same, "eval")


def test_by_time_test_has_only_rows_newer_than_a_refitted_champion_or_else_those_that_judged_it(weeks):
    rows, split = loans(2000).assign(day=np.arange(2000) // 20), {"time": "day"}
    first = weeks.split(rows[:1900], split=split)
    rows = loans(2000, seed=1).assign(day=rows.day)
    second = weeks.split(rows, weeks.model(first, is_refitted=True), split=split)
    assert Counter(second.column("day", "test")) == dict.fromkeys(range(95, 100), 20)
    assert set(second.column("day", "eval")) == set(range(80, 95))
    again = weeks.split(rows, weeks.model(second, is_refitted=True), split=split)
    assert again.splits_by("truth") == second.splits_by("truth")
    two_more_weeks = loans(2200).assign(day=np.arange(2200) // 20)
    after_a_stop = weeks.split(two_more_weeks, weeks.model(second, is_refitted=True), split=split)
    assert set(after_a_stop.column("day", "test")) == set(range(105, 110))


@pytest.mark.parametrize("days_apart", [0, 1])
def test_by_time_and_key_the_keys_that_appeared_last_are_held_out_whole(weeks, days_apart):
    customers = np.arange(1000) % 100
    rows = loans(1000).assign(customer=customers, day=days_apart * customers + np.arange(1000) // 100)
    result = weeks.split(rows, split={"time": "day", "key": "customer"})
    keys = [set(result.column("customer", split)) for split in SPLITS]
    assert list(map(len, keys)) == [70, 15, 15]
    assert (keys[2] == set(range(85, 100))) == bool(days_apart)
