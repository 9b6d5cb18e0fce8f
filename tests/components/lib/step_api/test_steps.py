import json
from importlib.resources import files

import pytest
from google.protobuf import json_format
from kfp import components as kfp_components
from kfp.pipeline_spec import pipeline_spec_pb2

from shapeline import components
from shapeline.components.api.catalog import MAIN_STEPS, load_step
from shapeline.components.lib.artifacts.types import Evaluation
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput


def executor_input(output_file, parameters=None, inputs=None, outputs=None):
    """Build the message with KFP's own proto, as its launcher does."""
    message = pipeline_spec_pb2.ExecutorInput()
    message.outputs.output_file = str(output_file)
    for name, value in (parameters or {}).items():
        message.inputs.parameter_values[name].string_value = value
    for section, uris in ((message.inputs, inputs), (message.outputs, outputs)):
        for name, uri in (uris or {}).items():
            section.artifacts[name].artifacts.add(name=f"id-of-{name}", uri=str(uri))
    return json_format.MessageToJson(message)


def test_steps_chain_through_plain_flags(shapeline, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "label.json").write_text('{"label": ["species"]}')
    for command in (
        """ingest --train-data train.csv --test-data test.csv --table t --settings {"label":["species"]}""",
        "compute-statistics --table t --statistics st",
        "infer_schema --table t --statistics st --schema sc --settings label.json",
        "validate_data --table t --statistics st --schema sc --findings f",
        "write_tfrecords --table t --schema sc --findings f --records deep/er/records",
    ):
        ended = shapeline("step", *command.split())
        assert ended.status == 0, ended.stderr
    assert json.loads(ended.stdout)["records"]["metadata"]["test_rows"] == 86
    assert len(components.load_dataset("deep/er/records", split="test")) == 86


def test_a_step_answers_kfps_executor_input(shapeline, project, tmp_path):
    answer, table = tmp_path / "new" / "answer.json", tmp_path / "root" / "task" / "table"
    given = executor_input(answer, {"train_data": str(project.folder / "test.csv")}, outputs={"table": table})
    with_later_keys = json.dumps(json.loads(given) | {"addedInALaterRelease": 1})
    for _retry in range(2):
        assert shapeline("step", "ingest", "--executor-input", with_later_keys).status == 0
    (artifact,) = json_format.Parse(answer.read_text(), pipeline_spec_pb2.ExecutorOutput()).artifacts["table"].artifacts
    assert (artifact.name, artifact.uri) == ("id-of-table", str(table))
    assert sum(json.loads((table / "table.json").read_text())["rows_read"].values()) == 86


def test_object_storage_uris_become_the_launchers_paths_and_lists_keep_their_order():
    known = {f"known_{index}": f"minio://b/known/{index}" for index in reversed(range(12))}
    given = executor_input("out", inputs={"records": "gs://b/r", "trained": "s3://b/t", **known})
    step = load_step("search")
    locations = ExecutorInput.parse(given).locations(step, step.settings_type())
    assert (locations["records"], locations["trained"]) == (["/gcs/b/r"], ["/s3/b/t"])
    assert locations["known"] == [f"/minio/b/known/{index}" for index in range(12)]


def test_a_metric_that_is_not_a_number_is_left_out_as_the_launcher_fails_on_a_null(tmp_path):
    evaluation = Evaluation(tmp_path / "evaluation")
    evaluation.metadata.update(accuracy=0.5, auc=float("nan"))
    given = ExecutorInput.parse(executor_input(tmp_path / "answer", outputs={"evaluation": evaluation}))
    given.write_output({"evaluation": evaluation})
    answer = json_format.Parse((tmp_path / "answer").read_text(), pipeline_spec_pb2.ExecutorOutput())
    assert dict(answer.artifacts["evaluation"].artifacts[0].metadata) == {"accuracy": 0.5}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("injest", "did you mean 'ingest'?"),
        ("ingest --train-data train.csv", "give --table"),
        ("ingest --train-data train.csv --table t --tabel x", "--tabel"),
        ("ingest --train-data train.csv --train-data test.csv --table t", "--train-data once"),
        ("""ingest --train-data train.csv --table t --settings {"lable":["y"]}""", "did you mean 'label'?"),
        ("ingest --train-data train.csv --table t --settings {label}", "not JSON"),
        ("ingest --train-data train.csv --table t --settings absent.json", "no settings file"),
        ("ingest --train-data train.csv --table spec.yaml", "not empty"),
        ("ingest --train-data train.csv --table . --overwrite", "would overwrite --train-data"),
        ("ingest --train-data . --table t", "would be read back as data"),
        ("compute_statistics --table absent --statistics s", "which is not there"),
        ("ingest --executor-input nonsense", "not KFP's executor input"),
    ],
)
def test_a_bad_call_is_refused_and_touches_nothing(shapeline, project, monkeypatch, command, words):
    monkeypatch.chdir(project.folder)
    ended = shapeline("step", *command.split())
    assert (ended.status, ended.stdout) == (2, "")
    assert words in ended.stderr
    assert sorted(path.name for path in project.folder.iterdir()) == ["spec.yaml", "test.csv", "train.csv"]


@pytest.mark.parametrize("name", MAIN_STEPS)
def test_component_yaml_loads_as_the_imported_component(name):
    text = (files(f"shapeline.components.{name}") / "component.yaml").read_text()
    loaded = kfp_components.load_component_from_text(text).component_spec
    imported = getattr(components, f"{name}_op").component_spec
    assert (loaded.inputs.keys(), loaded.outputs.keys()) == (imported.inputs.keys(), imported.outputs.keys())
    assert loaded.implementation.container.command == ["shapeline", "step", name]
