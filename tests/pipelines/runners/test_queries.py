"""Runs and commands whose data is a SQL query."""

import hashlib
import json

import pandas as pd
import pytest
from PIL import Image

from shapeline.components import load_model
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.runners.docker_mounts import container_options
from shapeline.pipelines.spec.origin import origin_of
from tests.fixtures.databases import PASSWORD, files_with_password


def use_database(project, database):
    """Put the project's two files in tables, and give the overrides that read them from there."""
    for split in ("train", "test"):
        database.load(split, project.folder / f"{split}.csv")
        (project.folder / f"{split}.sql").write_text(f"SELECT * FROM {split};\n")
    return ["data.train=train.sql", "data.test=test.sql", f"data.database={database.url}"]


def rows_by_split(project):
    [folder] = map(Location, project.out.glob(".shapeline/steps/ingest/*/table"))
    index = TableIndex.read(folder)
    columns = ["species", "bill_length_mm", "body_mass_g"]
    return {part.split: sorted(map(str, index.read_part(folder, part, columns).to_pylist())) for part in index.parts}


def test_later_steps_are_reused_while_the_rows_are_the_same(project, in_sqlite):
    spec, ran = load_spec(project.spec, use_database(project, in_sqlite)), []
    for change in ("SELECT 1", "CREATE TABLE other (x)", "UPDATE train SET body_mass_g = 3801 WHERE rowid = 1"):
        in_sqlite.execute(change)
        run(spec, project.out, until="ingest")
        ran.append(project.ran())
    assert ran == [["query", "query_2", "ingest"], ["query", "query_2"], ["query", "query_2", "ingest"]]


@pytest.mark.slow
def test_a_run_in_a_bucket_is_reused_too(project, in_sqlite, bucket):
    spec = load_spec(project.spec, use_database(project, in_sqlite))
    records = [run(spec, f"{bucket.uri}/out", until="ingest") for _ in range(2)]
    assert [record.steps[-1].status for record in records] == ["ran", "reused"]


def test_rows_that_come_in_another_order_keep_their_splits(project, in_sqlite):
    spec = load_spec(project.spec, use_database(project, in_sqlite))
    run(spec, project.out, until="ingest")
    before = rows_by_split(project)
    (project.folder / "train.sql").write_text("SELECT * FROM train ORDER BY rowid * 7919 % 257")
    run(spec, project.out, until="ingest")
    assert "ingest" in project.ran() and rows_by_split(project) == before and before["eval"]


def test_a_query_that_fails_leaves_the_earlier_results(project, in_sqlite):
    spec = load_spec(project.spec, use_database(project, in_sqlite))
    run(spec, project.out, until="ingest")
    before = project.results()
    in_sqlite.execute("ALTER TABLE train RENAME TO moved")
    with pytest.raises(SpecError, match=r"(?s)^train\.sql failed on .*no such table: train"):
        run(spec, project.out, until="ingest")
    assert project.results() == before
    in_sqlite.execute("ALTER TABLE moved RENAME TO train")
    assert run(spec, project.out, until="ingest").steps[-1].status == "reused"


def test_images_that_a_query_names_are_found_beside_it_and_read_again(project, in_sqlite):
    (project.folder / "a.sql").write_text("SELECT 'a.png' AS photo, 1 AS species")
    keys = ["data={train: a.sql}", f"data.database={in_sqlite.url}", "features.photo.kind=image"]
    for width in (2, 3):
        Image.new("RGB", (width, 4)).save(project.folder / "a.png")
        run(load_spec(project.spec, keys), project.out, until="ingest")
        index = max(project.out.rglob("table.json"), key=lambda file: file.stat().st_mtime_ns)
        assert TableIndex.read(Location(index.parent)).features[0].shape == (4, width, 3)


def test_a_query_needs_a_database(project, shapeline):
    with pytest.raises(SpecError, match=r"data\.train is a query, so add data\.database"):
        load_spec(project.spec, ["data.train=train.sql"])
    assert "add --set 'data.database=" in shapeline("inspect", "train.sql").stderr


def test_a_step_does_not_take_a_query_for_rows(run_ingest, save):
    with pytest.raises(SpecError, match="run the step `query` on it"):
        run_ingest(save("SELECT a, b\nFROM c, d\n", "loans.sql"))


def test_the_database_is_no_part_of_a_models_recipe(project):
    specs = [load_spec(project.spec, ["data.train=a.sql", f"data.database=sqlite:///{name}"]) for name in "ab"]
    assert {origin_of(spec).training_hash for spec in specs} == {origin_of(load_spec(project.spec)).training_hash}


def test_init_writes_a_spec_that_finds_its_sqlite_file_from_anywhere(project, in_sqlite, shapeline, monkeypatch):
    use_database(project, in_sqlite)
    monkeypatch.chdir(project.folder.parent)
    database = "--set=data.database=sqlite:///databases/test.db"
    assert shapeline("init", "project/train.sql", database, "--out", "specs/new.yaml").status == 0
    monkeypatch.chdir("/")
    record = run(project.folder.parent / "specs" / "new.yaml", project.out, until="ingest")
    assert record.steps[0].metadata["rows"]["rows"] == 258


def test_only_the_querys_container_gets_the_password_and_a_network(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    spec, url = load_spec(project.spec), "postgresql://ml:$DB_PASSWORD@127.0.0.1/loans"
    options = [container_options(spec, Location(project.out), False, database) for database in (url, "")]
    found = [(each["environment"].get("DB_PASSWORD"), each["network_mode"]) for each in options]
    assert found == [(PASSWORD, "host"), (None, "none")]


@pytest.mark.slow
def test_a_run_trains_pushes_and_scores_from_postgres(project, in_postgres, shapeline, first_run):
    scoring = "predict={model: models, data: test.sql, out: scores.csv, keep: [species]}"
    keys = [*use_database(project, in_postgres), "push.to=models", scoring]
    ended = shapeline("run", project.spec, "--out", project.out, "-v", *(f"--set={each}" for each in keys))
    assert ended.status == 0, ended.stderr
    scores = pd.read_csv(project.folder / "scores.csv")
    assert list(scores["species"]) == [species for (species,) in in_postgres.execute("SELECT species FROM test")]
    from_csv = load_model(first_run.out).predict(pd.read_csv(project.folder / "test.csv"))
    assert list(scores["prediction"]) == list(from_csv["prediction"])
    assert list(scores["probability_Adelie"]) == pytest.approx(list(from_csv["probability_Adelie"]), abs=1e-3)

    data = json.loads((project.folder / "models/1/version.json").read_text())["lineage"]["data"]
    assert data["files"] == ["train.sql", "test.sql"]
    assert data["sources"]["train"]["query_sha256"] == hashlib.sha256(b"SELECT * FROM train;\n").hexdigest()
    assert data["sources"]["train"]["sha256"] == project.record()["steps"][0]["metadata"]["rows"]["sha256"]
    assert json.loads((project.out / "scoring.json").read_text())["data"] == str(project.folder / "test.sql")
    assert ModelCard.read(Location(project.out / "model")).contract.reading.options == {}
    assert files_with_password(project.folder) == [] and "s3cr" not in ended.stdout + ended.stderr


def test_the_commands_give_for_a_query_what_they_give_for_its_csv(finished, in_sqlite, shapeline):
    database = "--set=" + use_database(finished, in_sqlite)[-1]
    results = []
    for data, *flags in (["test.csv"], ["test.sql", database]):
        assert shapeline("validate", "out", data, *flags).status == 0
        assert shapeline("predict", "out", data, "--out", "scores.csv", *flags).status == 0
        assert shapeline("evaluate", "out", data, "--out", "judged", *flags).status == 0
        scores = Metrics.read(Location("judged")).scores
        rows = json.loads(shapeline("inspect", data, "--json", *flags).stdout)["rows"]
        results.append((rows, scores, (finished.folder / "scores.csv").read_text()))
    assert results[0] == results[1]
