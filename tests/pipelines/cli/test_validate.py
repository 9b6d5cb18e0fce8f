import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.types import NewFindings
from shapeline.components.lib.checks.new_data import NewDataCheck
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.validate_data.settings import NewDataSettings
from shapeline.components.validate_data.step import validate_new_data

CURATED = """
feature { name: "rate" type: FLOAT float_domain { min: 0 max: 30 } }
feature { name: "income" type: INT presence { min_fraction: 0.99 min_count: 1 } }
feature { name: "debt" type: FLOAT }
feature { name: "term" type: INT }
feature { name: "state" type: BYTES }
feature { name: "y" type: INT presence { min_fraction: 1 } }
"""


def loans(rows, seed=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "rate": rng.uniform(5, 25, rows).round(2),
            "income": rng.integers(20_000, 90_000, rows),
            "debt": rng.uniform(0, 1, rows).round(3),
            "term": rng.choice([36, 60], rows),
            "state": rng.choice(["CA", "NY", "TX"], rows),
        }
    )


@pytest.fixture
def model(model_of):
    return model_of(loans(1000, seed=0).to_dict("list")).folder


@pytest.fixture
def curated_model(model_of):
    return model_of(loans(1000, seed=0).to_dict("list"), CURATED).folder


@pytest.fixture
def as_file(tmp_path):
    def write(frame, name="new.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def test_a_clean_file_passes_with_or_without_its_label(shapeline, model, as_file):
    for frame in (loans(200), loans(200).assign(y=1), loans(200).assign(y=None, note="x"), loans(1)):
        ended = shapeline("validate", model.parent, as_file(frame))
        assert ended.status == 0, ended.stderr
        assert ended.stderr == ("All 200 rows passed.\n" if len(frame) > 1 else "The row passed.\n")


def test_one_pass_names_every_broken_column(shapeline, model, as_file, tmp_path):
    new = loans(200).rename(columns={"term": "term_months"}).assign(rate="=high", debt=None, state="<b>")
    new["income"] *= 100

    ended = shapeline("validate", model, as_file(new), "--out", tmp_path / "out")

    assert ended.status == 3
    assert "4 anomalies and 200 bad rows of 200, in 'term', 'income', 'debt', 'state' and 'rate'." in ended.stderr
    assert "if 'term_months' is that column" in ended.stderr
    assert all(f"set features.{name}.on_anomaly: warn" in ended.stderr for name in ("income", "debt", "state"))
    assert FindingsIndex.read(Location(tmp_path / "out")).verdict == "failed"
    page = (tmp_path / "out/report.html").read_text()
    assert "The new data failed validation" in page and "&#39;&lt;b&gt;&#39;" in page
    rejected = list(csv.DictReader((tmp_path / "out/rejected.csv").read_text().splitlines()))
    assert (len(rejected), rejected[0]["row"], rejected[0]["rate"]) == (200, "2", "'=high")

    assert shapeline("validate", model, as_file(loans(200)), "--out", tmp_path / "out").status == 0
    assert not (tmp_path / "out/rejected.csv").exists()


def test_empty_strings_are_blanks_and_not_a_new_category(shapeline, model, tmp_path):
    loans(200).assign(state="").to_parquet(tmp_path / "new.parquet")
    ended = shapeline("validate", model, tmp_path / "new.parquet")
    assert ended.status == 3 and "'state' is blank in 200 of 200 rows" in ended.stderr


def test_results_replace_nothing_else(shapeline, model, as_file, tmp_path):
    report = model.parent / "report.html"
    report.write_text("the run's")
    assert shapeline("validate", model, as_file(loans(5)), "--out", model.parent).status == 2
    assert report.read_text() == "the run's"

    assert shapeline("validate", model, as_file(loans(5).assign(rate="x")), "--out", tmp_path / "out").status == 3
    assert shapeline("validate", model, tmp_path / "out/rejected.csv", "--out", tmp_path / "out").status == 2
    assert (tmp_path / "out/rejected.csv").exists()


def test_a_file_with_no_rows_is_rejected(shapeline, model, as_file, tmp_path):
    ended = shapeline("validate", model, as_file(loans(0)), "--out", tmp_path / "out")

    assert ended.status == 3 and "The data has no rows." in ended.stderr


def test_a_curated_schema_binds_rows_and_the_whole_file(with_tfdv, shapeline, curated_model, as_file, tmp_path):
    new = loans(200)
    assert shapeline("validate", curated_model, as_file(new)).status == 0
    new.loc[7, "rate"] = 31
    new.loc[:5, "income"] = None

    ended = shapeline("validate", curated_model, as_file(new), "--out", tmp_path / "out")

    assert ended.status == 3
    assert "Feature 'rate' is out of range in 1 of 200 rows." in ended.stderr
    assert "Feature 'income' violates the schema" in ended.stderr
    [row] = csv.DictReader((tmp_path / "out/rejected.csv").read_text().splitlines())
    assert (row["row"], row["rate"]) == ("9", "31")


def test_a_released_run_keeps_its_schema_and_statistics_beside_the_model(with_tfdv, shapeline, curated_model, as_file):
    run = curated_model.parent
    shutil.move(curated_model / "statistics", run)
    (run / "statistics/history.json").unlink()
    shutil.move(curated_model / "schema/schema.pbtxt", run)
    shutil.rmtree(curated_model / "schema")
    (run / "run.json").write_text(json.dumps({"spec": {"schema": "mine.pbtxt"}}))
    new = loans(200).assign(debt=50)
    new.loc[7, "rate"] = 31

    assert "in 'debt' and 'rate'." in shapeline("validate", run, as_file(new)).stderr


def test_without_tfdv_only_the_schemas_constraints_on_a_whole_file_are_left_out(
    without_tfdv, shapeline, curated_model, as_file, tmp_path
):
    new = loans(200).assign(debt=0.5).drop(columns="term")

    ended = shapeline("validate", curated_model, as_file(new), "--out", tmp_path / "out")

    assert ended.status == 3 and "in 'term' and 'debt'." in ended.stderr
    assert "constraints on 'income' as a whole were not checked" in ended.stderr


def test_the_command_the_step_and_predict_find_the_same(shapeline, model, as_file, tmp_path, capsys):
    new = loans(300).assign(debt=None)
    new["income"] *= 100
    as_file(new[:100], "parts/a.csv"), as_file(new[100:], "parts/b.csv")
    shapeline("validate", model, as_file(new), "--out", tmp_path / "out")
    expected = FindingsIndex.read(Location(tmp_path / "out")).anomalies
    assert [each.feature for each in expected] == ["income", "debt"]

    findings = NewFindings(tmp_path / "findings")
    with pytest.raises(DataError, match="on_anomaly: warn"):
        validate_new_data(str(model), str(tmp_path / "parts"), findings, NewDataSettings())
    assert FindingsIndex.read(findings).anomalies == expected

    opened = open_for_model(ModelCard.read(Location(model)), str(tmp_path / "new.csv"))
    capsys.readouterr()
    check = NewDataCheck(Location(model), for_report=False)
    for batch in opened.batches():
        check.observe(batch)
    check.warn_of_changes()
    assert check.total.found.rows == 300
    warnings = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    assert warnings == [f"warning: {each.summary}" for each in expected]


def test_one_column_can_be_relaxed_or_tightened(shapeline, model, as_file):
    broken = as_file(loans(200).assign(debt=None, income=50_000))
    relax = "--set=features.debt.on_anomaly=warn"
    assert "1 anomaly, in 'income'." in shapeline("validate", model, broken, relax).stderr
    ended = shapeline("validate", model, broken, relax, "--set=features.income.on_anomaly=ignore")
    assert ended.status == 0 and "'debt'" in ended.stderr and "'income'" not in ended.stderr
    strict = ["--set=validation.on_anomaly=warn", "--set=features.debt.on_anomaly=fail"]
    assert "1 anomaly, in 'debt'." in shapeline("validate", model, broken, *strict).stderr
    assert "did you mean 'debt'?" in shapeline("validate", model, broken, "--set=features.dept.on_anomaly=warn").stderr

    dearer = as_file(loans(200).assign(rate=loans(200)["rate"] + 6))
    assert "Drifted, but not broken: 'rate'." in shapeline("validate", model, dearer).stderr
    ended = shapeline("validate", model, dearer, "--set=features.rate.max_drift=0.1")
    assert ended.status == 3 and "raise features.rate.max_drift" in ended.stderr


def test_the_step_lets_through_what_the_spec_allows(model, as_file, tmp_path):
    new = loans(200).astype({"rate": object})
    new.loc[3, "rate"] = "high"
    findings = NewFindings(tmp_path / "findings")

    validate_new_data(str(model), str(as_file(new)), findings, NewDataSettings(max_bad_rows=0.01))

    found = FindingsIndex.read(findings)
    assert (found.verdict, found.rows_rejected) == ("warned", {"new": 1})


def test_the_step_advises_only_what_would_let_the_job_go_on(model, as_file, tmp_path):
    def message(frame):
        with pytest.raises(DataError) as raised:
            validate_new_data(str(model), str(as_file(frame)), NewFindings(tmp_path / "findings"), NewDataSettings())
        return str(raised.value)

    assert message(loans(20).assign(rate="high")).endswith("To go on without them, set predict.allow_bad_rows: true.")
    assert "To go on" not in message(loans(20).drop(columns="rate"))


@pytest.mark.slow
def test_a_check_with_no_report_imports_no_framework(model, as_file):
    command = [sys.executable, "-X", "importtime", "-m", "shapeline.pipelines", "validate", model, as_file(loans(5))]

    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()

    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "pyarrow" in imported
    assert not imported & {"tensorflow", "apache_beam", "tensorflow_data_validation"}
