"""Lineage, rollback and damage, through whole runs."""

import hashlib
import json
import resource
import shutil
import subprocess
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

from shapeline.components import ModelError, load_model
from shapeline.components.push import publish
from shapeline.pipelines import load_spec, run

pytestmark = pytest.mark.slow

SPEC = """\
name: weekly
data: {train: d.csv, split: {time: day}}
features: {shop: {kind: category}}
label: y
train: {epochs: 15}
search: {iterations: 0}
evaluate: {champion: models, slices: []}
push: {to: models}
kubeflow: {env: {API_KEY: hunter2-hunter2}}
"""


def write_week(folder, rows):
    random = np.random.default_rng(0)
    draws = random.random((400, 3))[:rows]
    shop = np.where(draws[:, 0] < 0.5, "north", "south")
    y = np.where((shop == "north") ^ (draws[:, 1] < 0.15), "yes", "no")
    days = pd.date_range("2024-01-01", periods=rows).strftime("%Y-%m-%d")
    pd.DataFrame({"day": days, "shop": shop, "x": draws[:, 2].round(3), "y": y}).to_csv(folder / "d.csv", index=False)


def train(folder, *overrides, out="out"):
    return run(load_spec(folder / "spec.yaml", overrides), folder / out).steps[-1].metadata["pushed"]


def push_step(folder, evaluation):
    model = folder / "out/model"
    inputs = ("--model", model, "--schema", model / "schema", "--statistics", model / "statistics")
    return "step", "push", *inputs, "--evaluation", evaluation, "--pushed", folder / "pushed"


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def two_weeks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weeks")
    (folder / "spec.yaml").write_text(SPEC)
    for command in (["init"], ["add", "spec.yaml"], ["commit", "-m", "Add the spec"]):
        git(folder, *command)
    for rows in (300, 330):
        write_week(folder, rows)
        train(folder)
        (folder / "spec.yaml").write_text(f"{SPEC}# edited\n")
    return folder


@pytest.fixture
def weeks(two_weeks, tmp_path):
    return shutil.copytree(two_weeks, tmp_path / "weeks")


def test_a_version_records_what_it_was_made_from_and_no_secret(two_weeks, shapeline):
    first, second = json.loads(shapeline("versions", two_weeks / "models", "--json").stdout)
    sha256, commit = hashlib.sha256((two_weeks / "d.csv").read_bytes()).hexdigest(), git(two_weeks, "rev-parse", "HEAD")
    lineage = second["lineage"]
    assert second["data"]["sources"] == {"train": {"files": 1, "sha256": sha256}}
    assert sum(second["data"]["rows"].values()) == 330
    assert second["data"]["dates"] == {"day": {"first": "2024-01-01", "last": "2024-11-25"}}
    assert (first["lineage"]["git"]["dirty"], lineage["git"]) == (False, {"commit": commit.strip(), "dirty": True})
    assert (first["lineage"]["champion"], lineage["champion"]) == (None, str(two_weeks / "models/1"))
    assert (lineage["shapeline"], lineage["spec"]["train"]["epochs"]) == (version("shapeline"), 15)
    assert second["metrics"] == json.loads((two_weeks / "out/metrics.json").read_text())["test"]
    assert "Against the champion" in (two_weeks / "models/2/report.html").read_text()
    written = [file for top in ("models", "out") for file in (two_weeks / top).rglob("*") if file.is_file()]
    assert not [file for file in written if b"hunter2" in file.read_bytes()]
    assert not (two_weeks / "models/2/private").exists()
    line = shapeline("versions", two_weeks / "models").stdout.splitlines()[-1]
    assert all(words in line for words in ("in service", "330", "2024-01-01 to 2024-11-25", sha256[:8], "accuracy"))


def test_a_rollback_holds_until_the_data_changes(weeks, shapeline, monkeypatch, capsys):
    assert shapeline("rollback", weeks / "models", 1).status == 0
    rows = pd.read_csv(weeks / "d.csv")
    assert load_model(weeks / "models").predict(rows).equals(load_model(weeks / "models/1").predict(rows))

    # As on a GPU, where no model is trained twice. The rows are also exported again, in another order.
    monkeypatch.setattr("shapeline.components.push.publish.is_same_model", lambda *_: False)
    rows[::-1].to_csv(weeks / "d.csv", index=False)
    assert train(weeks) == {"location": str(weeks / "models/3"), "version": 3, "is_new": False, "withdrawn_as": 2}
    assert "repeats version 2, which was withdrawn by a rollback" in capsys.readouterr().err

    write_week(weeks, 360)
    assert train(weeks)["version"] == 4
    assert json.loads((weeks / "out/metrics.json").read_text())["champion"]["location"] == str(weeks / "models/3")


def test_a_deleted_version_is_not_pushed_again_until_its_record_is_deleted_too(weeks):
    shutil.rmtree(weeks / "models/2")
    assert train(weeks) == {"location": str(weeks / "models/1"), "version": 1, "is_new": False, "withdrawn_as": 2}
    shutil.rmtree(weeks / "models/.history/2")
    assert train(weeks, "push.keep=1")["version"] == 3
    assert [path.name for path in (weeks / "models").glob("[0-9]*")] == ["3"]


def test_a_damaged_version_is_named_by_every_command_and_pushed_again(weeks, shapeline, with_tfdv):
    (weeks / "models/2/variables/variables.data-00000-of-00001").write_bytes(b"cut")
    models, data = weeks / "models", weeks / "d.csv"
    for command in (
        ("predict", models, data, "--out", weeks / "p.csv"),
        ("evaluate", models / "2", data, "--out", weeks / "judged"),
        ("validate", models, data),
        ("rollback", models, 2),
    ):
        ended = shapeline(*command)
        assert ended.status == 2 and f"{models / '2'} is damaged" in ended.stderr, command
    with pytest.raises(ModelError, match="is damaged"):
        load_model(models)
    assert train(weeks, "validation.baseline=models")["version"] == 3


def test_a_model_is_refused_if_another_was_pushed_since_its_evaluation(weeks, monkeypatch):
    models, open_for_push = weeks / "models", publish.open_for_push
    for folder in ("2", ".history/2"):
        shutil.rmtree(models / folder)

    def after_another_push(folder):
        shutil.copytree(models / "1", models / "3")
        return open_for_push(folder)

    with monkeypatch.context() as patch, pytest.raises(ModelError, match="against version 1, and version 3 is in"):
        patch.setattr(publish, "open_for_push", after_another_push)
        train(weeks)
    assert train(weeks)["version"] == 4


def test_so_is_one_that_was_evaluated_before_any_was_pushed(weeks, shapeline):
    shutil.copytree(weeks / "models/1", weeks / "other/1")
    flags = ("--to", weeks / "other", "--champion", weeks / "other")
    ended = shapeline(*push_step(weeks, evaluation=weeks / "models/1"), *flags)
    assert ended.status == 2 and "before there was a version to compare it with" in ended.stderr


def test_a_model_that_differs_only_in_its_vocabulary_is_pushed(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC.replace("champion: models, ", ""))
    write_week(tmp_path, 300)
    rows = pd.read_csv(tmp_path / "d.csv")
    cards = []
    for number, names in enumerate([{}, {"north": "nord", "south": "sud"}], 1):
        rows.replace(names).to_csv(tmp_path / "d.csv", index=False)
        assert train(tmp_path) == {"location": str(tmp_path / f"models/{number}"), "version": number, "is_new": True}
        cards.append(json.loads((tmp_path / "out/model/model.json").read_text()))
    assert len({tuple(card["members"][0]["history"]["train_loss"]) for card in cards}) == 1


def test_a_full_destination_is_named(weeks, shapeline):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        ended = shapeline(*push_step(weeks, evaluation=weeks / "out"), "--to", weeks / "other")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert ended.status == 2 and f"no room to write in {weeks / 'other'}." in ended.stderr
    assert [file.name for file in (weeks / "other").rglob("*") if file.is_file()] in ([], [".lock"])
