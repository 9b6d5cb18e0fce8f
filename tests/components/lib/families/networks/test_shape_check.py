import numpy as np
import pytest

from shapeline.components import ModelError, SpecError, load_model
from shapeline.components.lib.artifacts.model_card import ShapeTrace
from shapeline.components.lib.artifacts.types import Schema, ShapeReport
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.training.options import TrainSettings
from shapeline.components.train.step import check_model

EMBEDDING = Feature(name="embedding", dtype="float32", shape=(768,))


@pytest.fixture
def check(tmp_path, user_code):
    def run(source, features=(EMBEDDING,), function="build"):
        label = Feature(name="y", dtype="int64", shape=(1,), kind="category")
        schema, shapes = Schema(tmp_path / "schema"), ShapeReport(tmp_path / "shapes")
        classes = tuple(map(str, range(93)))
        Contract(features=(*features, label), labels=("y",), task="multiclass", classes=classes).write(schema)
        check_model(schema, shapes, TrainSettings(model=user_code(source, function)))
        return {row.stage: row for row in ShapeTrace.read(shapes).rows}

    return run


def test_a_scalar_input_and_92_logits_are_reported_together(check, monkeypatch):
    tables = []
    monkeypatch.setattr(progress, "table", lambda title, header, rows: tables.append(rows))
    with pytest.raises(ModelError) as raised:
        check("""
        def build(inputs, outputs):
            scalar = keras.Input((1,), name="embedding")
            return keras.Model(scalar, keras.layers.Dense(92)(scalar))
        """)
    for part in (
        "Feature 'embedding'",
        "shape [768]",
        "shape [1]",
        "multiclass head",
        "shape [93]",
        "shape [92]",
        "fix",
    ):
        assert part in str(raised.value)
    assert raised.value.exit_status == 2
    assert [row[0] for row in tables[0]] == ["records", "preprocessing", "head", "labels"]


@pytest.mark.parametrize(
    "body",
    [
        "keras.Model(inputs, keras.layers.Dense(outputs)(inputs['embedding']))",
        "keras.layers.Dense(outputs)(inputs['embedding'])",
        "keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(outputs, activation='softmax')])",
        "keras.Sequential([keras.Input((768,)), keras.layers.Dense(outputs)])",
        "Subclassed(outputs)",
    ],
)
def test_a_model_may_be_written_in_any_of_keras_styles(check, body):
    trace = check(f"""
    class Subclassed(keras.Model):
        def __init__(self, outputs):
            super().__init__()
            self.dense = keras.layers.Dense(outputs)
        def call(self, inputs):
            return self.dense(inputs["embedding"])
    def build(inputs, outputs):
        return {body}
    """)
    assert trace["model"].shape == (93,)


def test_a_width_that_only_the_train_split_knows_is_not_held_against_a_model(check):
    source = "build = lambda inputs, outputs: keras.Sequential([keras.Input((41,)), keras.layers.Dense(outputs)])"
    assert check(source, [Feature(name="city", dtype="string", kind="category")])["preprocessing"].shape == (None,)


OPAQUE = """
class Opaque(keras.layers.Layer):
    def call(self, x):
        return {}
def build(inputs, outputs):
    values = Opaque(name="opaque")(next(iter(inputs.values())))
    return keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Dense(32, activation="relu")(values)))
"""


def test_a_python_layer_is_probed_and_named_as_not_exportable(check):
    with pytest.raises(ModelError, match=r"(?s)cannot be exported: layer 'opaque'.*running it gave \[5\].*keras.ops"):
        check(OPAQUE.format("tf.numpy_function(lambda v: v[:, :5], [x], tf.float32)"))


def test_a_layer_whose_shape_follows_the_batch_is_named(check):
    with pytest.raises(ModelError, match=r"(?s)Layer 'opaque'.*\[3, 3\] for 3 rows and \[5, 5\] for 5"):
        check(OPAQUE.format("tf.numpy_function(lambda v: v @ v.T, [x], tf.float32)"))


def test_a_layer_with_no_shape_function_is_probed_trained_and_exported(make_records, trained, user_code):
    points = np.random.default_rng(0).normal(size=(600, 3))
    records, held_out = make_records({"v": points, "y": points[:, 1] > 0}, "binary", [False, True])
    unknown_rank = "tf.io.parse_tensor(tf.io.serialize_tensor(x[:, :2]), tf.float32)"
    model = load_model(trained(records, model=user_code(OPAQUE.format(unknown_rank)), epochs=15))
    assert "running it gave [2]" in next(row.note for row in model.card.trace if row.stage == "model")
    assert (model.outputs(held_out).argmax(axis=1) == (points[-120:, 1] > 0)).mean() > 0.9


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("inputs['embeding']", r"(?s)'embedding' \[768\].*KeyError at models.py, line 5"),
        ("None", "must return a Keras model"),
        ("keras.layers.Dense(outputs, activation='sigmoid')(inputs['embedding'])", "ends in a sigmoid"),
        ("inputs['embedding'][:, :outputs]", "no gradient"),
        (
            "keras.Sequential([keras.layers.Dense(93), keras.layers.Lambda(lambda x: tf.reshape(x, [8, 93]), (93,))])",
            "fails when it runs",
        ),
    ],
)
def test_a_faulty_model_gets_its_cause(check, body, message):
    with pytest.raises(ModelError, match=message):
        check(f"def build(inputs, outputs):\n    return {body}")


def test_a_misspelt_function_gets_a_suggestion(check):
    with pytest.raises(SpecError, match="did you mean 'build'"):
        check("def build(inputs, outputs): ...", function="biuld")
