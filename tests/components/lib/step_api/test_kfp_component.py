"""The components, as users' own pipelines call them."""

import json
import shutil
from importlib.resources import files

import pytest
from google.protobuf.json_format import MessageToDict
from kfp import components as kfp_components
from kfp import dsl
from kfp.local.placeholder_utils import replace_placeholders

from shapeline.components import SpecError, ingest_op, search_op, train_op, write_tfrecords_op
from shapeline.components.api.catalog import load_step
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput
from shapeline.pipelines import build_pipeline, load_spec


@dsl.container_component
def extract(rows: dsl.Output[dsl.Dataset]):
    return dsl.ContainerSpec(image="extractor", command=["extract", rows.path])


def declared_inputs(pipeline, task):
    ir = MessageToDict(pipeline.pipeline_spec)
    return ir["components"][ir["root"]["dag"]["tasks"][task]["componentRef"]["name"]]["inputDefinitions"]


def test_ingest_takes_a_location_or_a_dataset_in_one_pipeline():
    text = (files("shapeline.components.ingest") / "from_dataset.component.yaml").read_text()

    @dsl.pipeline
    def mine(location: str):
        ingest_op(train_data=location)
        ingest_op(train_data=extract().outputs["rows"], test_data=location)
        kfp_components.load_component_from_text(text)(train_data=extract().outputs["rows"])

    assert "artifacts" not in declared_inputs(mine, "ingest")
    for task in ("ingest-2", "ingest-3"):
        assert declared_inputs(mine, task)["artifacts"]["train_data"]["artifactType"]["schemaTitle"] == "system.Dataset"
        assert "test_data" in declared_inputs(mine, task)["parameters"]


def test_a_dataset_is_read_though_its_path_has_no_suffix(shapeline, project, tmp_path):
    rows = shutil.copy(project.folder / "test.csv", tmp_path / "rows")
    given = ExecutorInput(
        parameters={},
        inputs={"train_data": [{"uri": str(rows)}]},
        outputs={"table": [{"uri": str(tmp_path / "table")}]},
        output_file=str(tmp_path / "answer.json"),
    )
    assert shapeline("step", "ingest", "--executor-input", given.to_json(), "--declares", "train_data").status == 0
    assert sum(json.loads((tmp_path / "table/table.json").read_text())["rows_read"].values()) == 86


def test_optional_artifacts_are_declared_only_when_given():
    @dsl.pipeline
    def mine(table: dsl.Dataset, schema: dsl.Artifact, findings: dsl.Artifact):
        records = write_tfrecords_op(table=table, schema=schema, findings=findings).outputs["records"]
        trained = train_op(records=records).outputs["model"]
        search_op(records=records, trained=trained)
        search_op(records=records, trained=trained, schema=schema)

    assert set(declared_inputs(mine, "search")["artifacts"]) == {"records", "trained"}
    assert set(declared_inputs(mine, "search-2")["artifacts"]) == {"records", "trained", "schema"}


@pytest.mark.parametrize("settings", ['{"lable": ["y"]}', {"lable": ["y"]}])
def test_a_misspelt_setting_fails_as_the_pipeline_is_defined(settings):
    with pytest.raises(SpecError, match="did you mean 'label'"):

        @dsl.pipeline
        def mine():
            ingest_op(train_data="s3://bucket/rows.csv", settings=settings)


def test_settings_that_are_known_only_at_run_time_pass():
    @dsl.pipeline
    def mine(share: float, settings: str):
        for each in (settings, f'{{"split": {{"test": {share}}}}}', "/mounted/settings.json", {"label": ["y"]}):
            ingest_op(train_data="s3://bucket/rows.csv", settings=each)

    parameters = mine.pipeline_spec.root.dag.tasks["ingest-4"].inputs.parameters
    assert parameters["settings"].runtime_value.constant.string_value == '{"label": ["y"]}'


@pytest.mark.parametrize("step", ["ingest", "compute_statistics", "infer_schema"])
@pytest.mark.parametrize(("label", "columns"), [("late", ("late",)), (["a", "b"], ("a", "b")), (None, ())])
def test_a_label_is_written_as_in_a_spec(step, label, columns):
    assert load_step(step).parse_settings(json.dumps({"label": label})).label == columns


def test_parameters_inside_settings_reach_the_step_with_their_types():
    @dsl.pipeline
    def mine(label: str, share: float, header: int, quoted: bool):
        settings = {"label": label, "split": {"test": share}, "header": header, "quoted": quoted}
        ingest_op(train_data="s3://bucket/rows.csv", settings=settings)

    given = {"label": "late", "share": 0.25, "header": 3, "quoted": False}
    parameters = {
        name: given.get(each.component_input_parameter, each.runtime_value.constant.string_value)
        for name, each in mine.pipeline_spec.root.dag.tasks["ingest"].inputs.parameters.items()
    }
    executor_input = {"inputs": {"parameterValues": parameters}, "outputs": {"outputFile": "answer.json"}}
    [argument] = replace_placeholders(["{{$}}"], executor_input, "mine", "ingest", "root", "run")

    settings = load_step("ingest").parse_settings(ExecutorInput.parse(argument).parameters["settings"])
    assert (settings.label, settings.split.test, settings.header, settings.quoted) == (("late",), 0.25, 3, False)


def test_a_parameter_that_cannot_stand_inside_settings_is_named():
    with pytest.raises(SpecError, match=r"(?s)'labels', of the type List.*as one parameter"):

        @dsl.pipeline
        def mine(labels: list):
            ingest_op(train_data="s3://bucket/rows.csv", settings={"label": labels})


def test_a_whole_spec_is_a_task_whose_model_feeds_the_next(project):
    training = build_pipeline(load_spec(project.spec))

    @dsl.container_component
    def register(model: dsl.Input[dsl.Model], metrics: dsl.Input[dsl.Metrics]):
        return dsl.ContainerSpec(image="registry", command=["register", model.path, metrics.path])

    @dsl.pipeline
    def mine():
        trained = training()
        register(model=trained.outputs["model"], metrics=trained.outputs["metrics"])

    assert list(mine.pipeline_spec.root.dag.tasks["register"].dependent_tasks) == ["penguins"]
