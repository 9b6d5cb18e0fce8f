import json

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss

from shapeline.components import ModelError, SpecError, load_model
from shapeline.components.evaluate.gates import check_champion
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.models.decide import matching_classes
from shapeline.pipelines import load_spec, run

MEASUREMENTS = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")


def challenge(project, champion, *overrides):
    run(load_spec(project.spec, [f"evaluate.champion={champion}", *overrides]), project.out)
    return json.loads((project.out / "metrics.json").read_text())


def test_a_model_ties_with_itself(finished, first_run):
    comparison = challenge(finished, first_run.out / "model")["champion"]
    assert (comparison["worse_in"], comparison["seen_rows"], comparison["rows"]) == ([], 0, 86)
    assert comparison["differences"]["log_loss"]["interval"] == pytest.approx([0, 0], abs=1e-6)
    assert "not clearly worse than the champion" in (finished.out / "report.html").read_text()


def test_a_worse_model_is_stopped_and_the_champion_scores_as_predict_does(finished, first_run):
    blinded = [f"features.{name}.kind=ignore" for name in MEASUREMENTS]
    with pytest.raises(ModelError, match="clearly worse than the champion"):
        challenge(finished, first_run.out, *blinded, "search.iterations=0", "push.to=models")
    assert not (finished.folder / "models").exists()

    metrics = json.loads((finished.out / "failed/metrics.json").read_text())
    differences, test = metrics["champion"]["differences"], pd.read_csv(finished.folder / "test.csv")
    predicted = load_model(first_run.out).predict(test)
    assert differences["log_loss"]["champion"] == pytest.approx(log_loss(test["species"], predicted.iloc[:, 1:]))
    assert differences["accuracy"]["champion"] == pytest.approx(
        accuracy_score(test["species"], predicted["prediction"])
    )
    assert differences["log_loss"]["challenger"] == pytest.approx(metrics["test"]["log_loss"])
    assert differences["log_loss"]["interval"][0] > 0
    assert "The model is worse than the champion" in (finished.out / "failed/report.html").read_text()


def test_a_champion_that_lacks_a_class_is_compared_on_its_classes_and_its_new_rows(finished, first_run, shapeline):
    train, test = (pd.read_csv(finished.folder / f"{split}.csv") for split in ("train", "test"))
    known = test[test["species"] != "Chinstrap"]
    learnt = pd.concat([train[train["species"] != "Chinstrap"], known[::3]])
    learnt.to_csv(finished.folder / "two.csv", index=False)
    two = finished.folder / "two"
    run(load_spec(finished.spec, ["data.train=two.csv", "data.test=null", "data.split.test=0"]), two, until="train")

    out, data = finished.folder / "judged", finished.folder / "test.csv"
    shapeline("evaluate", first_run.out, data, "--out", out, f"--set=evaluate.champion={two}")

    comparison, fair = json.loads((out / "metrics.json").read_text())["champion"], known.drop(known.index[::3])
    counts = [comparison[key] for key in ("rows", "seen_rows", "other_class_rows")]
    assert counts == [len(fair), len(known[::3]), len(test) - len(known)]
    for role, folder in (("champion", two), ("challenger", first_run.out)):
        shared = load_model(folder).predict(fair).iloc[:, [1, -1]].to_numpy()
        expected = log_loss(fair["species"], shared / shared.sum(axis=1, keepdims=True))
        assert comparison["differences"]["log_loss"][role] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("classes", "earlier", "expected"),
    [
        ("False True", "false true", "false true"),
        ("0 1", "False True", "False True"),
        ("no yes", "No YES maybe", "No YES"),
        ("a A b", "a b", "a b"),
        ("0 1 2", "n y z", ""),
    ],
)
def test_classes_are_matched_whatever_their_spelling(classes, earlier, expected):
    assert list(matching_classes(classes.split(), earlier.split()).values()) == expected.split()


def test_a_champion_that_predicts_something_else_is_refused():
    features = (Feature(name="x", dtype="int64"), Feature(name="y", dtype="int64"))
    champion = Contract(features=features, labels=("y",), task="binary")
    check_champion(champion, champion.model_copy(update={"task": "multiclass"}))
    with pytest.raises(SpecError, match="predicts something else"):
        check_champion(champion, champion.model_copy(update={"task": "regression"}))
