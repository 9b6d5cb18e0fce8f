"""The stored background is like the data, and holds nothing of any one person."""

import io
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components.api.write_records import write_splits
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.background import make_background, parse_background


def category(name):
    return Feature(name=name, dtype="string", kind="category")


@pytest.fixture
def background_of(tmp_path_factory):
    def background_of(columns):
        """`columns` has the values of each feature. The last fifth of the rows is the test split."""
        rows = pa.table({each.name: pa.array(values, arrow_type(each)) for each, values in columns.items()})
        rows, cut = rows.append_column("y", pa.array(np.zeros(len(rows)))), len(rows) - len(rows) // 5
        features = (*columns, Feature(name="y", dtype="float64"))
        contract, records = Contract(features=features, labels=("y",), task="regression"), tmp_path_factory.mktemp("r")
        write_splits(Location(records), contract, {"train": rows[:cut], "test": rows[cut:]})
        to_read = ModelCard.model_construct(contract=contract).features_to_read
        made = make_background(Location(records), to_read, contract)
        assert made.schema.types == [arrow_type(each) for each in to_read]
        return made.to_pandas()

    return background_of


def test_it_is_like_the_data_without_its_rare_values_ids_prose_or_pictures(background_of):
    random = np.random.default_rng(0)
    income = np.append(10**9, random.lognormal(10, 0.5, 999).astype(int))
    town = np.where(income > np.median(income), "Upton", "Lowton").astype(object)
    town[:4] = "Hermitage"
    days = np.datetime64("1950-01-01") + random.integers(20_000, size=1000)
    columns = {
        Feature(name="income", dtype="int64"): income,
        Feature(name="children", dtype="int64", has_missing=True): [None, 0, 1, 2] * 250,
        Feature(name="has_rare_disease", dtype="int64"): (np.arange(1000) // 4 == 7).astype(int),
        category("town"): town,
        Feature(name="born", dtype="string", kind="datetime"): days.astype(str),
        Feature(name="seen", dtype="datetime64[ns]", kind="datetime"): (days + np.timedelta64(7, "h")).astype("M8[ns]"),
        category("customer_id"): [f"C{index % 20}" for index in range(1000)],
        Feature(name="notes", dtype="string", kind="text"): ["owes us a lot of money"] * 1000,
        Feature(name="face", dtype="uint8", shape=(2, 2, 1), kind="image"): [[[[7]] * 2] * 2] * 1000,
    }

    made = background_of(columns)

    assert len(made) == 256
    assert made[["customer_id", "notes", "face"]].isna().all(axis=None)
    assert not set(made["income"]) & set(income) and made["income"].max() < np.sort(income)[-5]
    assert made["income"].quantile([0.1, 0.5, 0.9]).tolist() == pytest.approx(np.quantile(income, [0.1, 0.5, 0.9]), 0.1)
    assert set(made["town"].dropna()) == {"Upton", "Lowton"} and set(made["has_rare_disease"]) == {0}
    assert ((made["town"] == "Upton") == (made["income"] > np.median(income))).mean() > 0.9
    assert made["children"].fillna(-1).value_counts(normalize=True).tolist() == pytest.approx([0.25] * 4, abs=0.06)
    assert made["born"].str.fullmatch(r"(19[5-9]|200)\d-\d\d-\d\d").all()
    assert made["born"].isin(days.astype(str)).mean() < 0.15
    assert (made["seen"] == made["seen"].dt.floor("60min")).all() and made["seen"].dt.year.between(1950, 2004).all()


@pytest.mark.parametrize("more_columns", [0, 40])
def test_no_combination_of_common_categories_singles_a_person_out(background_of, more_columns):
    random = np.random.default_rng(0)
    sizes = {"zip": 12, "birth_year": 15, "sex": 2, "diagnosis": 5} | {f"x{n}": 1 for n in range(more_columns)}
    people = pd.DataFrame({name: random.integers(size, size=866).astype(str) for name, size in sizes.items()})
    notes = {Feature(name="notes", dtype="string", kind="text"): ["some words"] * 866}

    made = background_of({category(name): people[name] for name in people} | notes)

    counts = people.value_counts()
    assert len(made) > 64
    assert not set(made[list(sizes)].itertuples(index=False, name=None)) & set(counts[counts < 5].index)


def test_one_patients_many_rows_do_not_make_a_value_common(background_of):
    patients = np.tile(np.arange(100), 20)
    height = np.random.default_rng(0).normal(170, 10, 100)[patients]
    columns = {
        Feature(name="patient_id", dtype="int64", kind="ignore"): patients,
        Feature(name="height", dtype="float64"): height,
        category("street"): patients.astype(str),
    }

    made = background_of(columns)

    assert made["street"].isna().all() and not made["height"].isin(height).any()
    assert made["height"].mean() == pytest.approx(height.mean(), abs=2)


def test_an_ignored_number_that_feeds_a_transform_is_redrawn_though_each_person_has_many_rows(background_of):
    salaries = np.tile(np.random.default_rng(0).lognormal(10, 0.5, 100), 12)

    made = background_of(
        {Feature(name="salary", dtype="float64", kind="ignore", transform_reads_as="number"): salaries}
    )

    assert len(made) == 256 and not made["salary"].isin(salaries).any()
    assert made["salary"].median() == pytest.approx(np.median(salaries), rel=0.1)


@pytest.mark.parametrize("rows", [1, 4, 12, 16, 100])
def test_one_column_or_few_rows_give_no_value_away(background_of, rows):
    values = np.arange(rows, dtype=float)

    numbers = background_of({Feature(name="x", dtype="float64"): values})["x"]
    names = background_of({category("x"): values.astype(str)})["x"]

    assert len(numbers) and not numbers.isin(values).any() and numbers.notna().all() == (rows >= 16)
    assert len(names) and names.isna().all()


def test_vectors_and_series_are_means_of_groups(background_of):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(400, 3)) + np.resize([-10, 10], 400)[:, None]
    series = [[5.0] * length for length in [900, *random.integers(3, 9, size=399)]]
    columns = {
        Feature(name="vector", dtype="float64", shape=(3,)): vectors.tolist(),
        Feature(name="series", dtype="float32", shape=(None,)): series,
    }

    made = background_of(columns)

    means = np.stack(made["vector"])
    assert not np.isin(means, vectors).any()
    assert np.abs(means).mean() == pytest.approx(10, abs=1) and means.mean() == pytest.approx(0, abs=1)
    assert made["series"].map(len).between(3, 8).all() and set(np.concatenate(made["series"])) == {5}


def test_every_type_of_column_has_a_background(background_of):
    values = np.random.default_rng(0).integers(100, size=(60, 2)) * (np.arange(60) % 2)[:, None]
    dtypes = ("bool", "uint8", "uint64", "float16", "float32", "string", "bytes", "datetime64[s]", "datetime64[ns]")
    columns = {}
    for dtype, shape, kind in itertools.product(dtypes, [(), (2,), (None,)], ["number", "category", "datetime"]):
        feature = Feature(name=f"x{len(columns)}", dtype=dtype, shape=shape, kind=kind, has_missing=True)
        if kind == "category" or ((kind == "datetime") == feature.is_timestamp and not feature.is_textual):
            typed = values.astype({"string": "str", "float16": "float32"}.get(dtype, dtype))
            cells = (typed.view(np.int64) if feature.is_timestamp else typed).tolist()
            columns[feature] = [None, *(cell if shape else cell[0] for cell in cells)]

    made = background_of(columns)

    filled = {each.name for each in columns if not each.shape or each.kind == "number"}
    assert set(made.dropna(axis=1, how="all")) == filled


def test_the_same_records_give_the_same_background(background_of):
    columns = {Feature(name="x", dtype="float64"): np.random.default_rng(0).normal(size=50)}
    pd.testing.assert_frame_equal(background_of(columns), background_of(columns))


def test_a_newer_format_is_refused():
    stream = io.BytesIO()
    pq.write_table(pa.table({"x": [1]}, metadata={"shapeline.format_version": "2"}), stream)
    with pytest.raises(SpecError, match="written by a newer Shapeline"):
        parse_background(stream.getvalue())
