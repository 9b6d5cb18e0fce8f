import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from shapeline.components import load_model


@pytest.fixture
def evaluate(shapeline, first_run, tmp_path):
    def evaluate(rows, *flags, out=tmp_path / "judged"):
        rows.to_csv(tmp_path / "new.csv", index=False)
        return shapeline("evaluate", first_run.out, tmp_path / "new.csv", "--out", out, *flags)

    return evaluate


@pytest.fixture
def rows(first_run):
    return pd.read_csv(first_run.folder / "test.csv")


def test_the_runs_own_test_rows_give_the_runs_metrics(evaluate, rows, first_run, tmp_path):
    ended = evaluate(rows[rows.columns[::-1]], "--set=evaluate.slices=[island]")
    assert ended.status == 0 and "They are left out" not in ended.stderr, ended.stderr
    new, old = (json.loads((folder / "metrics.json").read_text()) for folder in (tmp_path / "judged", first_run.out))
    assert new["test"] == pytest.approx(old["test"], abs=1e-5)
    assert "test accuracy" in ended.stdout and "Torgersen" in (tmp_path / "judged/report.html").read_text()


def test_blank_labels_and_rows_that_the_model_trained_on_are_left_out(evaluate, rows, first_run, tmp_path):
    rows.loc[:5, "species"] = None
    ended = evaluate(pd.concat([rows, pd.read_csv(first_run.folder / "train.csv")[:40]]))
    for text in (ended.stderr, (tmp_path / "judged/report.html").read_text()):
        assert "6 rows have no label, and the metrics are those of 80 other rows" in text
        assert "The model trained on 40 of the 120 test rows. They are left out" in text
    metrics, labelled = json.loads((tmp_path / "judged/metrics.json").read_text()), rows[6:]
    probabilities = load_model(first_run.out).predict(labelled).iloc[:, 1:]
    assert metrics["test"]["log_loss"] == pytest.approx(log_loss(labelled["species"], probabilities), rel=1e-4)


def test_rows_that_the_model_all_learnt_from_are_refused(evaluate, first_run):
    ended = evaluate(pd.read_csv(first_run.folder / "train.csv"))
    assert ended.status == 3 and "trained on all of the 258 test rows" in ended.stderr


def test_a_changed_column_is_warned_of(with_tfdv, evaluate, rows):
    ended = evaluate(rows.assign(body_mass_g=rows["body_mass_g"] / 1000))
    assert ended.status == 0 and "warning: Feature 'body_mass_g' is about 1100 times smaller" in ended.stderr


def test_a_missed_threshold_ends_with_status_2_after_the_report(evaluate, rows, tmp_path):
    assert evaluate(rows, "--set=evaluate.thresholds.log_loss=1e-9").status == 2
    assert "missed a threshold" in (tmp_path / "judged/report.html").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.drop(columns="species"), "'species'"),
        (lambda rows: rows.assign(species=None), "shapeline predict"),
        (lambda rows: rows.replace("Gentoo", "Emperor"), "'Emperor'"),
    ],
)
def test_rows_that_cannot_be_judged_are_rejected(evaluate, rows, change, words):
    ended = evaluate(change(rows))
    assert ended.status == 3 and words in ended.stderr


def test_a_runs_own_metrics_are_never_overwritten(evaluate, rows, first_run):
    ended = evaluate(rows, out=first_run.out)
    assert ended.status == 2 and "would be overwritten" in ended.stderr


@pytest.mark.parametrize("name", ["report.html", "metrics.json"])
def test_only_an_earlier_evaluation_is_replaced(evaluate, rows, tmp_path, name):
    assert [evaluate(rows).status for _ in range(2)] == [0, 0]
    (tmp_path / "judged" / name).write_text("{}")
    ended = evaluate(rows)
    assert ended.status == 2 and f"already holds {name}" in ended.stderr
    assert (tmp_path / "judged" / name).read_text() == "{}"


def test_the_results_never_lie_inside_the_data(shapeline, first_run, rows, tmp_path):
    rows.to_csv(tmp_path / "new.csv", index=False)
    ended = shapeline("evaluate", first_run.out, tmp_path, "--out", tmp_path / "judged")
    assert ended.status == 2 and "inside the data" in ended.stderr


@pytest.mark.slow
def test_a_label_too_large_to_score_is_named(shapeline, make_records, trained, tmp_path):
    x = np.linspace(0, 1, 50)
    model = trained(make_records({"x": x, "y": 2 * x}, "regression")[0], epochs=1)
    for value in ("inf", "1e+200"):
        (tmp_path / "new.csv").write_text(f"x,y\n0.25,0.5\n0.75,{value}\n")
        ended = shapeline("evaluate", model, tmp_path / "new.csv", "--out", tmp_path / "judged")
        assert ended.status == 3 and "A value of 'y' cannot be scored" in ended.stderr and value in ended.stderr
        assert not (tmp_path / "judged").exists()
