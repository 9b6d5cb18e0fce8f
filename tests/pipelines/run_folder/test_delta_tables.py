"""What a run does with a Delta table, beyond reading it: reuse, lineage, containers, uploads and scoring."""

import pytest

from shapeline.components.api.catalog import load_step
from shapeline.components.ingest import write_table
from shapeline.components.lib.artifacts.lineage import SourceHashes
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.target import file_target
from shapeline.pipelines import run
from shapeline.pipelines.kubeflow.upload import staged
from shapeline.pipelines.run_folder.fingerprints import Fingerprints
from shapeline.pipelines.runners.docker_mounts import container_options
from shapeline.pipelines.spec.model import Spec
from tests.fixtures.delta import write_delta


@pytest.fixture
def table(tmp_path):
    write_delta(tmp_path / "table", {"x": [0]})
    write_delta(tmp_path / "table", {"x": [1, 2]}, mode="overwrite")
    return tmp_path / "table"


def spec_of(source):
    return Spec.model_validate({"name": "t", "data": {"train": str(source)}})


def key_of(source):
    return Fingerprints(spec_of(source)).of_parameters(load_step("ingest"), {"settings": "{}", "train_data": ""})


def test_steps_are_reused_until_the_table_has_a_new_version(table):
    before = key_of(table)
    (table / "part-of-an-open-transaction.parquet").write_bytes(b"PAR1")
    assert key_of(table) == before
    write_delta(table, {"x": [3]})
    assert key_of(table) != before
    assert key_of(f"{table}@v1") == before


def test_the_lineage_has_the_version_that_was_read_while_a_writer_committed(table, run_ingest, monkeypatch):
    open_source, table_id = write_table.open_source, write_delta(table, {"x": [3]}).metadata().id

    def open_after_a_commit(*arguments):
        write_delta(table, {"x": [4]})
        return open_source(*arguments)

    monkeypatch.setattr(write_table, "open_source", open_after_a_commit)
    result = run_ingest(table)
    source = SourceHashes.read(result.folder).sources["train"]
    assert (result.column("x"), source.table_id, source.table_version) == ([1, 2, 3], table_id, 2)


def test_a_run_reads_the_version_that_it_started_with(table, tmp_path, monkeypatch):
    of_parameters = Fingerprints.of_parameters

    def hash_and_commit(*arguments):
        key = of_parameters(*arguments)
        write_delta(table, {"x": [3]})
        return key

    with monkeypatch.context() as patch:
        patch.setattr(Fingerprints, "of_parameters", hash_and_commit)
        [step] = run(spec_of(table), tmp_path / "out", until="ingest").steps
    assert step.warnings == []
    [index] = tmp_path.rglob("table.json")
    assert sum(TableIndex.read(Location(index.parent)).rows_read.values()) == 2
    assert run(spec_of(f"{table}@v1"), tmp_path / "out", until="ingest").steps[0].status == "reused"


@pytest.mark.parametrize(("version", "rows", "files"), [("", [1, 2], 3), ("@v0", [0], 2)])
def test_containers_and_clusters_get_the_log(version, rows, files, table, tmp_path, read):
    spec = spec_of(f"{table}{version}")
    mounts = container_options(spec, Location(tmp_path / "out"), False)["mounts"]
    assert [mount["Source"] for mount in mounts if mount["ReadOnly"]] == [str(table)]
    copy = staged(spec, Location(tmp_path / "area")).data.train
    assert (read(copy).values["x"], len(Location(copy).files())) == (rows, files)


@pytest.mark.parametrize("out", ["predictions.parquet", "day=1/predictions.csv"])
def test_predictions_are_not_written_into_a_table(out, table, save):
    with pytest.raises(SpecError, match="inside the data"):
        file_target(Location(table / out), str(table))
    with pytest.raises(SpecError, match="inside the Delta table"):
        file_target(Location(table / out), save("x\n1\n"))
