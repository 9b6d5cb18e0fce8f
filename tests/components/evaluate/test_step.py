"""The step and `predict` on a model that TensorFlow trained."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics

from shapeline.components.api.write_records import write_splits
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.evaluate.step import evaluate
from shapeline.components.lib.artifacts import types
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.job import write_predictions
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.training.options import TrainSettings
from shapeline.components.train.step import train

pytestmark = pytest.mark.slow

CONTRACT = Contract(
    features=(
        Feature(name="=1+1", dtype="float64", has_missing=True),
        Feature(name="<script>", dtype="string", kind="category"),
        Feature(name="w", dtype="float64"),
        Feature(name="income", dtype="string", kind="category"),
    ),
    labels=("income",),
    weight="w",
    task="binary",
    classes=("<=50K", ">50K"),
)


def draw(rows, seed):
    random = np.random.default_rng(seed)
    signal = random.normal(size=rows)
    return pa.table(
        {
            "=1+1": pa.array(signal, mask=random.random(rows) < 0.05),
            "<script>": random.choice(["a", "b", f"only in {seed}"], rows),
            "w": random.uniform(0.5, 2, rows),
            "income": np.where(signal + random.normal(0, 0.5, rows) > 0.5, ">50K", "<=50K"),
        }
    )


SPLITS = {"train": draw(800, 0), "eval": draw(200, 1), "test": draw(300, 2)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    records, model = types.Records(folder / "records"), types.Model(folder / "model")
    write_splits(records, CONTRACT, SPLITS)
    train(records, model, TrainSettings(epochs=8))
    return records, model


def run_step(records, model, folder, **settings):
    absent = [kind(folder) for kind in (types.Table, types.Statistics, types.Schema, types.Findings)]
    outputs = types.Evaluation(folder), types.Curves(folder), types.Report(folder / "report.html")
    evaluate(records, model, *absent, *outputs, EvaluationSettings(**settings))
    return json.loads((folder / "metrics.json").read_text())


def test_predict_on_the_test_rows_reproduces_metrics_json(trained, tmp_path):
    records, model = trained
    rows = SPLITS["test"].to_pandas()
    rows[["<script>", "=1+1"]].assign(extra=1).to_csv(tmp_path / "new.csv", index=False)

    metrics = run_step(records, model, tmp_path)
    count = write_predictions(model, str(tmp_path / "new.csv"), Location(tmp_path / "out.csv"), DataOptions())

    out, weights = pd.read_csv(tmp_path / "out.csv"), rows["w"]
    assert (count, list(out)) == (300, ["prediction", "probability_<=50K", "probability_>50K"])
    positive = {"pos_label": ">50K", "sample_weight": weights}
    assert metrics["test"] == pytest.approx(
        {
            "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(
                rows["income"], out["prediction"], sample_weight=weights
            ),
            "precision": sklearn.metrics.precision_score(rows["income"], out["prediction"], **positive),
            "recall": sklearn.metrics.recall_score(rows["income"], out["prediction"], **positive),
            "f1": sklearn.metrics.f1_score(rows["income"], out["prediction"], **positive),
            "pr_auc": sklearn.metrics.average_precision_score(rows["income"], out["probability_>50K"], **positive),
            "accuracy": sklearn.metrics.accuracy_score(rows["income"], out["prediction"], sample_weight=weights),
            "log_loss": sklearn.metrics.log_loss(rows["income"], out["probability_>50K"], sample_weight=weights),
            "auc": sklearn.metrics.roc_auc_score(rows["income"], out["probability_>50K"], sample_weight=weights),
        }
    )
    seen = SPLITS["train"].to_pandas()
    share = np.average(seen["income"] == ">50K", weights=seen["w"])
    assert metrics["baseline"]["log_loss"] == pytest.approx(
        sklearn.metrics.log_loss(rows["income"], [share] * 300, sample_weight=weights)
    )
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_a_missed_threshold_fails_the_step_after_everything_is_written(trained, tmp_path):
    with pytest.raises(ModelError, match=r"accuracy at least 0\.999"):
        run_step(*trained, tmp_path, thresholds={"accuracy": 0.999})

    assert json.loads((tmp_path / "metrics.json").read_text())["thresholds"][0]["met"] is False
    assert "The model missed a threshold" in (tmp_path / "report.html").read_text()


def test_test_rows_whose_labels_are_shuffled_get_a_warning_that_blames_them(trained, tmp_path, capsys):
    records, test = types.Records(tmp_path / "records"), SPLITS["test"]
    shuffled = test.set_column(3, "income", test["income"].take(np.random.default_rng(0).permutation(len(test))))
    write_splits(records, CONTRACT, SPLITS | {"test": shuffled})

    metrics = run_step(records, trained[1], tmp_path)

    assert "test rows may differ" in metrics["learnt_nothing"]["causes"][0]
    assert "warning: The model does no better than guessing. On 300 test rows" in capsys.readouterr().err


def test_a_run_with_no_test_rows_is_scored_on_eval_and_says_so(trained, tmp_path, capsys):
    records = types.Records(tmp_path / "records")
    write_splits(records, CONTRACT, {split: SPLITS[split] for split in ("train", "eval")})

    metrics = run_step(records, trained[1], tmp_path)

    assert (metrics["split"], metrics["rows"], "test" in metrics) == ("eval", 200, False)
    assert "no test rows" in capsys.readouterr().err
    assert "There are no test rows" in (tmp_path / "report.html").read_text()
