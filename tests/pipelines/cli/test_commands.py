import csv
import json
import textwrap

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import accuracy_score, log_loss

from shapeline.pipelines import load_spec
from shapeline.pipelines.run_folder.record import installed_versions


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_run_ends_with_the_result_on_stdout_and_the_steps_on_stderr(shapeline, finished, monkeypatch):
    monkeypatch.chdir(finished.folder)
    ended = shapeline("run", "spec.yaml", "--out", "out")
    accuracy = json.loads((finished.out / "metrics.json").read_text())["test"]["accuracy"]
    assert ended.status == 0
    assert f"test accuracy {accuracy:.4f}" in " ".join(ended.stdout.split())
    assert "shapeline predict out " in ended.stdout
    assert "[8/8] evaluate: unchanged, reused\n" in ended.stderr


@pytest.mark.slow
def test_a_run_on_a_wide_table_fits_one_screen_and_hides_no_warning(shapeline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 60))).add_prefix("x")
    rows.assign(row_id=range(300), churn=rows.x0 + rows.x1 + rows.x2 > 0).to_csv("wide.csv", index=False)
    search = "{iterations: 1, epochs: 1, generator: simple, folds: 1}"
    spec = f"{{name: wide, data: {{train: wide.csv}}, label: churn, train: {{epochs: 2}}, search: {search}}}"
    (tmp_path / "spec.yaml").write_text(spec)
    ended = shapeline("run", "spec.yaml")
    assert ended.status == 0, ended.stderr
    lines = (ended.stderr + ended.stdout).splitlines()
    # A terminal indents the steps' messages by two columns.
    assert sum(len(textwrap.wrap(line, 98)) or 1 for line in lines) <= 24, "\n".join(lines)
    assert "warning: Columns left out of the model because they look like ids: 'row_id'" in ended.stderr
    assert "test auc" in ended.stdout and lines[-1].split() == ["report", "runs/wide/report.html"]


def test_predict_reproduces_the_metrics_of_the_run(shapeline, first_run, tmp_path):
    data = first_run.folder / "test.csv"
    assert shapeline("predict", first_run.out, data, "--out", tmp_path / "p.csv").status == 0
    actual, predicted = [row["species"] for row in read_csv(data)], read_csv(tmp_path / "p.csv")
    probabilities = [[float(row[f"probability_{name}"]) for name in sorted(set(actual))] for row in predicted]
    metrics = json.loads((first_run.out / "metrics.json").read_text())["test"]
    assert accuracy_score(actual, [row["prediction"] for row in predicted]) == pytest.approx(metrics["accuracy"])
    assert log_loss(actual, probabilities) == pytest.approx(metrics["log_loss"], abs=1e-4)


def test_inspect_gives_rows_dtypes_shapes_and_gaps(shapeline, tmp_path):
    data = tmp_path / "rows.jsonl"
    data.write_text('{"n": 1, "v": [[1, 2, 3]], "t": "a"}\n{"v": [[4, 5, 6], [7, 8, 9]], "t": "b"}\n')
    assert json.loads(shapeline("inspect", data, "--json").stdout) == {
        "rows": 2,
        "features": {
            "n": {"dtype": "int64", "shape": [], "missing": 1},
            "v": {"dtype": "int64", "shape": [None, 3], "missing": 0},
            "t": {"dtype": "string", "shape": [], "missing": 0},
        },
    }
    assert "v int64 [null, 3] 0" in " ".join(shapeline("inspect", data).stdout.split())


def test_inspect_reads_a_runs_records(shapeline, first_run):
    described = json.loads(shapeline("inspect", first_run.out, "--json").stdout)
    assert (described["rows"], described["features"]["sex"]["missing"]) == (344, 11)


def test_init_writes_a_spec_that_runs_as_it_is_despite_a_bad_row(shapeline, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.append_row("Adelie,Dream,4o.1,18.2,190,3800,male,2008")
    project.append_row(",Dream,40.1,18.2,190,3800,male,2008")
    ended = shapeline("init", "train.csv", "--label", "species", "--out", "specs/first.yaml")
    assert (ended.status, "4o.1" in ended.stderr) == (0, True)
    assert shapeline("run", "specs/first.yaml", "--until", "write_tfrecords").status == 0
    assert len(read_csv("runs/project/rejected.csv")) == 2


def test_every_comment_of_init_is_a_valid_setting(shapeline, tmp_path):
    names = ["no", "1", "a: b #c", "年齢", "{x}"]
    rows = [",".join(names), *(f"{row % 2},{row}.5,x{row % 3},{row * 7 % 5},u" for row in range(40))]
    (tmp_path / "rows.csv").write_text("\n".join(rows))
    text = shapeline("init", tmp_path / "rows.csv", "--label", "no", "--set", "data.decimal=.").stdout
    assert yaml.safe_load(text)["label"] == "no"
    for commented in ("\n  # ", "\n# task", "\n# weight"):
        text = text.replace(commented, commented.replace("# ", ""))
    (tmp_path / "spec.yaml").write_text(text)
    spec = load_spec(tmp_path / "spec.yaml")
    assert (list(spec.features), spec.data.decimal, spec.search.time_limit) == (names[1:], ".", 120)


def test_init_judges_kinds_by_all_of_the_files(shapeline, tmp_path):
    for day in range(1, 4):
        rows = "".join(f"2021-03-0{day},shop{day},EUR,{row}.5{',x' * (day == 3)}\n" for row in range(30))
        (tmp_path / f"{day}.csv").write_text(f"day,shop,currency,price{',note' * (day == 3)}\n{rows}")
    text = shapeline("init", tmp_path, "--label", "price").stdout
    for line in ("day: {kind: datetime}", "shop: {kind: category}", "currency: {kind: ignore}", "{r2: 0.8}"):
        assert line in text
    assert "day string (date)" in " ".join(shapeline("inspect", tmp_path).stdout.split())


def test_init_refuses_an_unknown_label_and_an_existing_file(shapeline, project):
    data = project.folder / "train.csv"
    assert "did you mean 'species'?" in shapeline("init", data, "--label", "Specie").stderr
    assert shapeline("init", data, "--label", "species", "--out", project.spec).status == 2


def test_doctor_names_the_versions_in_use(shapeline):
    import tensorflow as tf

    ended = shapeline("doctor")
    assert ended.status == 0
    assert f"tensorflow {tf.__version__}" in " ".join(ended.stdout.split())
    assert "GPU" in ended.stdout


def test_doctor_says_that_data_is_validated_without_tfdv_too(shapeline, monkeypatch):
    monkeypatch.setitem(installed_versions(), "tensorflow-data-validation", None)
    ended = shapeline("doctor")
    assert (ended.status, "The data is still validated" in ended.stdout) == (0, True)


def test_a_path_that_cannot_be_written_gets_no_traceback(shapeline, project):
    ended = shapeline("run", project.spec, "--out", project.spec / "below-a-file")
    assert (ended.status, "Traceback" in ended.stderr, "spec.yaml" in ended.stderr) == (2, False, True)
