"""From week to week, a query or a Delta table is judged as a file of its rows would be, wherever they have moved."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from shapeline.components.lib.core.errors import DataError
from shapeline.pipelines import run
from shapeline.pipelines.spec.model import Spec
from tests.fixtures.delta import write_delta
from tests.fixtures.scoring import read_rows

OLD, NEW = 3000, 100


def loans(age):
    rng, numbers = np.random.default_rng(0), np.arange(OLD + NEW)
    ages = {"loan_id": numbers * 7, "day": np.datetime_as_string(np.datetime64("2020-01-01") + numbers // 10)}
    state = np.where(rng.random(len(numbers)) < 0.1, "closed", "open")
    return pd.DataFrame({age: ages[age], "rate": rng.normal(5, 1, len(numbers)).round(2), "state": state})


def as_query(rows, folder):
    with closing(sqlite3.connect(folder / "loans.db")) as connection:
        rows.to_sql("loans", connection, index=False, if_exists="replace")
    (folder / "loans.sql").write_text("SELECT * FROM loans")
    return {"train": str(folder / "loans.sql"), "database": f"sqlite:///{folder}/loans.db"}


def as_delta(rows, folder):
    write_delta(folder / "loans", rows.to_dict("list"), mode="overwrite")
    return {"train": str(folder / "loans")}


@pytest.mark.parametrize(("store", "age"), [(as_query, "loan_id"), (as_query, "day"), (as_delta, "loan_id")])
def test_updated_rows_are_not_taken_for_the_new_ones(store, age, tmp_path):
    def validate(rows, out, **keys):
        spec = Spec.model_validate({"name": "loans", "data": store(rows, tmp_path), **keys})
        return run(spec, tmp_path / out, until="validate_data")

    rows, against_first = loans(age), {"validation": {"baseline": str(tmp_path / "first")}}
    validate(rows[:OLD], "first")
    # PostgreSQL and Delta write an updated row after the others.
    updated = rows.sort_values("state", ascending=False, kind="stable")
    assert validate(updated, "second", **against_first).steps[-1].status == "ran"
    updated.loc[updated.index >= OLD, "rate"] = 5.0
    with pytest.raises(DataError, match=f"'rate' is stuck at 5 in {NEW} of {NEW} rows"):
        validate(updated, "third", **against_first)


@pytest.mark.parametrize("source", ["file", "query", "table"])
def test_a_job_scores_a_week_of_no_rows(source, shapeline, pushed_versions, new_rows, in_sqlite, tmp_path):
    frame = pd.read_csv(new_rows.file, dtype=str).fillna("")
    frame[:0].to_csv(tmp_path / "file", index=False)
    write_delta(tmp_path / "table", frame.to_dict("list")).delete()
    in_sqlite.load("penguins", new_rows.file)
    (tmp_path / "query.sql").write_text("SELECT * FROM penguins WHERE 1 = 0")
    predict = f"predict: {{model: models, data: {source}{'.sql' * (source == 'query')}, out: scores.csv, keep: [id]}}"
    (tmp_path / "job.yaml").write_text(f"name: weekly\ndata: {{database: '{in_sqlite.url}'}}\n{predict}\n")
    ended = shapeline("run", tmp_path / "job.yaml", "--out", tmp_path / "job")
    assert ended.status == 0, ended.stderr
    assert read_rows(tmp_path / "scores.csv") == []
    assert (tmp_path / "scores.csv").read_text().startswith("id,prediction,")
