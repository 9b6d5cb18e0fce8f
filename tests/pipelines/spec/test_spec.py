import json
import pickle

import jsonschema
import pytest
import yaml

from shapeline.components import SpecError
from shapeline.components.api.catalog import load_step
from shapeline.pipelines import load_spec
from shapeline.pipelines.codegen.__main__ import json_schema

SMALLEST = "name: n\ndata:\n  train: rows.csv\n"

EVERY_KIND_OF_KEY = """\
name: census
data: {train: data/train-*.csv, eval: data/eval.csv, test: "s3://bucket/test.csv"}
label: income
task: binary
weight: w
features:
  zip: {kind: category}
  pixels: {shape: [null, 28, 1]}
schema: schema.pbtxt
validation: {max_bad_rows: 0, on_anomaly: fail, baseline: ../last-month}
train: {model: "models.py:build", epochs: 20}
search: {iterations: 4, epochs: 5, time_limit: 2m, lambda: 0.01, pool: ["more/pool.py:wide"], generator: simple}
gpu: {count: 1, memory: 4GiB}
seed: 7
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "spec.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(tmp_path / "spec.yaml", overrides)

    return load


@pytest.fixture
def refusal(load):
    def refusal(text, *overrides):
        with pytest.raises(SpecError) as caught:
            load(text, *overrides)
        return str(caught.value)

    return refusal


def test_paths_are_relative_to_the_spec(load, tmp_path):
    spec = load(EVERY_KIND_OF_KEY)
    assert {name: path for name, path in spec.sources().items() if path} == {
        "train_data": f"{tmp_path}/data/train-*.csv",
        "eval_data": f"{tmp_path}/data/eval.csv",
        "test_data": "s3://bucket/test.csv",
        "curated_schema": f"{tmp_path}/schema.pbtxt",
        "baseline": f"{tmp_path.parent}/last-month",
    }
    assert spec.user_code() == [f"{tmp_path}/models.py:build", f"{tmp_path}/more/pool.py:wide"]


def test_a_spec_can_be_sent_to_another_process(load):
    spec = load(EVERY_KIND_OF_KEY)
    assert pickle.loads(pickle.dumps(spec)) == spec


def test_each_step_gets_its_section_and_the_shared_keys(load):
    spec = load(EVERY_KIND_OF_KEY)
    settings = {name: spec.settings_for(load_step(name)) for name in ("ingest", "infer_schema", "train", "search")}
    assert (settings["train"].epochs, settings["search"].epochs, settings["search"].train.epochs) == (20, 5, 20)
    assert (settings["search"].time_limit, settings["search"].lambda_) == (120, 0.01)
    assert (settings["train"].gpu.memory, settings["train"].seed) == ("4GiB", 7)
    assert (settings["infer_schema"].label, settings["infer_schema"].weight) == (("income",), "w")
    assert settings["ingest"].features["pixels"].shape == (None, 28, 1)


@pytest.mark.parametrize("name", ["no", "On", "true", "1", "010", "1.50", "1e3", "1:30", "2024-01-01", "年齢"])
def test_a_column_name_stays_as_written(load, name):
    spec = load(SMALLEST + f"label: {name}\nfeatures:\n  {name}: {{kind: category}}\nevaluate:\n  slices:\n  - {name}")
    assert spec.label == spec.evaluate.slices == tuple(spec.features) == (name,)


def test_numbers_are_read_as_people_mean_them(load):
    spec = load(
        SMALLEST + "train: {learning_rate: 1e-3, epochs: 010, max_steps: 1_000}\ngpu: {required: no, memory: .5}"
    )
    assert (spec.train.learning_rate, spec.train.epochs, spec.train.max_steps) == (0.001, 10, 1000)
    assert (spec.gpu.required, spec.gpu.memory) == (False, 0.5)


def test_empty_sections_anchors_and_a_byte_order_mark_are_read(load):
    text = SMALLEST + "validation:\nfeatures:\ntrain: &fit {epochs: 3, patience: 2}\nsearch: {<<: *fit, epochs: 4}\n"
    for encoding in ("utf-8-sig", "utf-16"):
        spec = load(text.encode(encoding))
        assert (spec.search.epochs, spec.search.patience, spec.features) == (4, 2, {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SMALLEST + "lable: y", ["Unknown key 'lable'", "line 4", "did you mean 'label'?"]),
        (SMALLEST + "train: {epoch: 3}", ["'train.epoch'", "did you mean 'epochs'?"]),
        (SMALLEST + "epochs: 3", ["'train.epochs' or 'search.epochs'"]),
        (SMALLEST + "  label: y", ["'data.label'", "'label'? Check the indentation"]),
        (SMALLEST + "features: {zip: {knid: text}}", ["'features.zip.knid'", "did you mean 'kind'?"]),
        (SMALLEST + "label: a\nlabel: b", ["'label' is given twice", "line 4", "line 5"]),
        (SMALLEST + "train: {epochs: true}", ["'train.epochs'", "a whole number", "true"]),
        (SMALLEST + "train: {epochs: 0}\ntask: binery", ["greater than 0", "'binary'", "binery"]),
        (SMALLEST + "train: {model: models.py}", ["'train.model'", "file.py:function"]),
        (SMALLEST + "search: {generator: adaptiv}", ["'adaptive'", "file.py:function"]),
        (SMALLEST + "search: fast", ["'search'", "keys and values"]),
        (SMALLEST + "label: y\nweight: y", ["both the label and the weight"]),
        (SMALLEST + "label: [y, y]", ["once"]),
        (SMALLEST + "\tlabel: y", ["not valid YAML", "line 4"]),
        (SMALLEST + "  test: *.csv", ["not valid YAML", "quote"]),
        (SMALLEST + "features: &loop {a: *loop}", ["too deep"]),
        (SMALLEST + "seed: !!python/object/apply:os.getpid []", ["'seed'", "a whole number"]),
        ("name: n\nlabel: y", ["'data.train' is missing"]),
        ("name: n\ndata: rows.csv", ["'data'", "keys and values"]),
        ("", ["not a spec", "shapeline init"]),
        ("a,b\n1,2\n", ["not a spec"]),
        (b"PAR1\xff\xfe\x00", ["not valid YAML"]),
    ],
)
def test_a_bad_spec_is_refused_with_the_cause(refusal, text, words):
    message = refusal(text)
    assert [word for word in words if word not in message] == [], message


def test_set_overrides_and_adds_keys(load, tmp_path):
    spec = load(
        SMALLEST + "train: {epochs: 3, patience: 2}\nweight: w",
        "train.epochs=5",
        "label=no",
        "weight=null",
        "data.test=*.csv",
        'features."a.b".shape=[null, 3]',
        "features.Culmen Length (mm).kind=ignore",
        "beam.options=[--runner=FlinkRunner]",
    )
    assert (spec.train.epochs, spec.train.patience, spec.label, spec.weight) == (5, 2, ("no",), None)
    assert spec.data.test == f"{tmp_path}/*.csv"
    assert (spec.features["a.b"].shape, spec.features["Culmen Length (mm)"].kind) == ((None, 3), "ignore")
    assert spec.beam.options == ("--runner=FlinkRunner",)


def test_a_path_in_set_may_be_in_the_working_folder(load, tmp_path, monkeypatch):
    (tmp_path / "shell").mkdir()
    for name in ("shell/new.csv", "shell/rows.csv"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "shell")
    spec = load(SMALLEST, "data.test=new.csv")
    assert (spec.data.train, spec.data.test) == (f"{tmp_path}/rows.csv", f"{tmp_path}/shell/new.csv")


def test_a_fault_in_set_is_blamed_on_set(refusal):
    assert "'train.epochs' in --set" in refusal(SMALLEST + "train: {epochs: 3}", "train.epochs=many")
    assert "'serach' in --set" in refusal(SMALLEST, "serach.epochs=3")
    assert "KEY=VALUE" in refusal(SMALLEST, "train.epochs")


def test_the_json_schema_agrees_with_the_loader():
    schema = json.loads(json.dumps(json_schema()))
    jsonschema.validate(yaml.safe_load(EVERY_KIND_OF_KEY), schema)
    jsonschema.validate(yaml.safe_load(SMALLEST + "label: [a, b]\ntrain:\nfeatures:"), schema)
    for fault in ("lable: y", "train: {epochs: 0}", "task: binery"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(SMALLEST + fault), schema)
