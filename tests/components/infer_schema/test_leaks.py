import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from shapeline.components.infer_schema.leaks import find_leaks
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.dataset.describe import to_table


def leaks_in(columns, task, **roles):
    table, features = to_table(pd.DataFrame(columns))
    contract = Contract(features=tuple(features), labels=("y",), task=task, **roles)
    return [leak.column for leak in find_leaks(table, contract, contract.inputs)]


@pytest.mark.parametrize(
    ("rows", "shares"), [(1000, [0.5, 0.5]), (20_000, [0.98, 0.02]), (3000, [0.9, 0.1]), (2000, [0.6, 0.3, 0.1])]
)
def test_copies_of_a_class_are_found_and_strong_measurements_are_not(rows, shares):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), rows, p=shares)
    noisy = np.where(random.random(rows) < 0.03, (y + 1) % len(shares), y)
    amount, is_last = random.lognormal(size=rows), y == y.max()
    leaks = {
        "exact": np.array(["won", "lost", "drawn"])[y],
        "nearly": np.array(["won", "lost", "drawn"])[noisy],
        "code": noisy,
        "jittered": noisy + random.normal(0, 0.01, rows),
        "refund": np.where(is_last, amount, 0),
        "reason": np.where(is_last, random.choice(["price", "moved"], rows), None),
        "sometimes": np.where(is_last & (random.random(rows) < 0.5), amount, np.nan),
        "blanked": np.where(is_last, np.nan, amount),
    }
    honest = {
        "strong": y + random.normal(0, 0.28, rows),
        "agrees": np.where(random.random(rows) < 0.12, (y + 1) % len(shares), y),
        "often_blank": np.where(random.random(rows) < 0.3 + 0.4 * is_last, np.nan, amount),
    }
    assert leaks_in({"y": y} | leaks | honest, "multiclass") == list(leaks)


@pytest.mark.parametrize("rows", [300, 8000])
@pytest.mark.parametrize("zeros", [0, 0.8])
def test_copies_of_a_number_are_found(rows, zeros):
    random = np.random.default_rng(0)
    y = random.lognormal(size=rows) * (random.random(rows) >= zeros)
    leaks = {"tax": 0.2 * y, "nearly": np.where(random.random(rows) < 0.03, random.permutation(y), y)}
    if zeros:
        leaks["claimed"] = np.where(y > 0, random.normal(size=rows), np.nan)
    honest = {"strong": y + random.normal(0, 0.15 * y.std(), rows), "noise": random.integers(5, size=rows)}
    assert leaks_in({"y": y} | leaks | honest, "regression") == list(leaks)


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_well_known_easy_tables_have_no_leak(load):
    table = load(as_frame=True)
    assert leaks_in(table.data.assign(y=table.target), "multiclass") == []


def test_what_describes_a_patient_with_one_label_is_no_leak():
    random, patient = np.random.default_rng(0), np.repeat(np.arange(40), 100)
    columns = {"y": random.integers(2, size=40)[patient], "patient_id": patient.astype(str)}
    assert leaks_in(columns, "binary") == []
    assert leaks_in(columns | {"height": random.normal(size=40)[patient]}, "binary", split_key="patient_id") == []


def test_declaring_a_kind_settles_a_leak(new_job):
    job = new_job({"y": [0, 1] * 50, "copy": ["a", "b"] * 50, "x": np.random.default_rng(0).normal(size=100)})

    def found(**features):
        job.infer(label=["y"], features=features)
        notes = SchemaNotes.read(job.schema)
        return [[leak.column for leak in leaks] for leaks in (notes.leaks, notes.ignored_leaks)]

    assert found() == [["copy"], []]
    assert found(copy={"kind": "category"}) == [[], []]
    assert found(copy={"kind": "ignore"}) == [[], ["copy"]]
