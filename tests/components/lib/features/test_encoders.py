"""Each kind of feature carries a signal that only its own preprocessing can reach, and each head learns it."""

import io
import json
import subprocess
import sys
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from shapeline.components import ModelError, load_model
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features import ENCODERS, encoder_class_for, raw
from shapeline.components.lib.features.categories import CategoryEncoder
from shapeline.components.lib.features.dates import date_parts
from shapeline.components.lib.features.encoder import Modality, TensorEncoder
from shapeline.components.lib.features.numbers import NumberEncoder
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.tasks import TASKS

ROWS = 1000


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def everything(make_records, trained):
    """A multi-label in which each label is told by one feature alone."""
    random = np.random.default_rng(0)
    names = ["Culmen Length (mm)", "a/b", "年齢", "class", "vector", "pixels", "photo", "series", "tags", "review"]
    flags = dict(zip(names, random.random((len(names), ROWS)) < 0.5, strict=True))

    def picture(flag, side):
        return (random.integers(0, 60, (side, side, 3)) + np.array([150 * flag, 0, 0])).astype(np.uint8)

    skewed = np.exp(random.normal(size=ROWS) / 4 + 3 * flags["Culmen Length (mm)"])
    skewed[::97] *= 1e9
    columns = {
        "Culmen Length (mm)": skewed,
        "a/b": pa.array([None if flag else int(random.integers(100)) for flag in flags["a/b"]]),
        "年齢": [f"c{2 * random.integers(10) + flag}" for flag in flags["年齢"]],
        "class": [str(np.datetime64("2021-01-04") + 7 * random.integers(200) + 5 * flag) for flag in flags["class"]],
        "vector": (random.normal(size=(ROWS, 40)) + flags["vector"][:, None]).astype(np.float32),
        "pixels": np.stack([picture(flag, 4) for flag in flags["pixels"]]),
        "photo": [png(picture(flag, random.integers(6, 12))) for flag in flags["photo"]],
        "series": pa.array(
            [(random.normal(size=(random.integers(1, 9), 2)) + 4 * flag).tolist() for flag in flags["series"]]
        ),
        "tags": pa.array(
            [["x"] * random.integers(3) + ["hot"] * int(flag) for flag in flags["tags"]], pa.list_(pa.string())
        ),
        "review": [f"The film, {random.integers(9)}: {'GREAT' if flag else 'awful'}!" for flag in flags["review"]],
        "y": np.stack(list(flags.values()), axis=1).astype(np.int64),
    }
    kinds = {"class": "datetime", "pixels": "image", "photo": "image", "review": "text", "tags": "category"}
    records, held_out = make_records(columns, "multilabel", range(len(names)), kinds=kinds)
    return names, records, held_out, trained(records, epochs=25, image_size=4, learning_rate=0.01)


def test_every_kind_of_feature_is_learnt(everything):
    names, _, held_out, folder = everything
    model = load_model(folder)
    hits = (model.outputs(held_out) > 0.5) == TASKS["multilabel"].label_values(held_out, model.card.contract)
    assert {name: round(share, 2) for name, share in zip(names, hits.mean(axis=0), strict=True) if share < 0.9} == {}


def test_a_prediction_does_not_depend_on_the_rows_beside_it(everything):
    _, _, held_out, folder = everything
    model = load_model(folder)
    alone = np.concatenate([model.outputs(held_out.slice(row, 1)) for row in range(8)])
    np.testing.assert_allclose(alone, model.outputs(held_out)[:8], atol=1e-4)


def test_a_row_of_nothing_but_blanks_gets_a_prediction(everything):
    _, _, held_out, folder = everything
    blanks = pa.table({field.name: pa.nulls(2, field.type) for field in held_out.schema})
    assert np.isfinite(load_model(folder).outputs(blanks)).all()


SERVE = """
import json, sys
import numpy as np, tensorflow as tf
model, given = tf.saved_model.load(sys.argv[1]), json.load(open(sys.argv[2]))
def tensor(value, spec):
    return tf.constant(np.vectorize(bytes.fromhex, [object])(value) if spec.dtype == tf.string else value, spec.dtype)
raw = model.signatures["serving_default"]
by_raw = raw(**{key: tensor(given["raw"][key], spec) for key, spec in raw.structured_input_signature[1].items()})
by_examples = model.signatures["serve_examples"](examples=tf.constant(list(map(bytes.fromhex, given["examples"]))))
assert not any(name.startswith("shapeline") for name in sys.modules)
print(json.dumps([each["probabilities"].numpy().tolist() for each in (by_raw, by_examples)]))
"""


def test_tensorflow_alone_serves_raw_tensors_and_examples_as_load_model_does(everything, tmp_path):
    _, records, held_out, folder = everything
    model, rows = load_model(folder), held_out.slice(0, 6)
    given = {"raw": {}, "examples": [each.hex() for each in next(encode_examples(rows, Manifest.read(records)))]}
    for each in model.card.inputs:
        values = raw.from_arrow(model.card.contract.feature(each.feature), rows[each.feature])
        given["raw"][each.key] = (
            np.vectorize(bytes.hex, [object])(values) if each.dtype == "string" else values
        ).tolist()
    (tmp_path / "given.json").write_text(json.dumps(given))
    command = [sys.executable, "-c", SERVE, str(folder / "saved_model"), tmp_path / "given.json"]
    served = subprocess.run(command, capture_output=True, text=True, check=False)
    assert served.returncode == 0, served.stderr
    for probabilities in json.loads(served.stdout):
        np.testing.assert_allclose(probabilities, model.outputs(rows), atol=1e-5)
    assert [each.key for each in model.card.inputs][:4] == ["Culmen_Length_mm", "a_b", "feature_2", "class_"]


def test_wide_vectors_with_93_classes_and_labels_of_shape_n_by_1(make_records, trained):
    random = np.random.default_rng(0)
    classes = np.arange(1200) % 93
    vectors = (random.normal(size=(93, 768))[classes] + random.normal(size=(1200, 768))).astype(np.float32)
    records, held_out = make_records({"embedding": vectors, "y": classes[:, None]}, "multiclass", range(93))
    model = load_model(trained(records, epochs=5))
    assert (model.outputs(held_out).argmax(axis=1) == classes[-240:]).mean() > 0.95
    assert [(row.stage, row.shape) for row in model.card.trace] == [
        ("records", (768,)), ("preprocessing", (768,)), ("model", (93,)), ("head", (93,)), ("labels", (1,)),
    ]  # fmt: skip


def test_several_targets_come_back_in_their_own_units_and_row_weights_reach_the_loss(make_records, trained):
    x = np.random.default_rng(0).uniform(-1, 1, ROWS)
    is_junk = np.arange(ROWS) % 2 == 0
    columns = {"x": x, "price": 1e9 + 100 * np.where(is_junk, -x, x), "rate": x / 1e3, "w": 1.0 - is_junk}
    records, _ = make_records(columns, "regression", labels=("price", "rate"), weight="w")
    predicted = load_model(trained(records, epochs=20)).predict({"x": np.array([-0.5, 0.5])})
    np.testing.assert_allclose(predicted["prediction_price"] - 1e9, [-50, 50], atol=10)
    np.testing.assert_allclose(predicted["prediction_rate"], [-5e-4, 5e-4], atol=1e-4)


@pytest.mark.parametrize(
    "text", ["2024-02-29T13:30:00", "1969-12-31T23:00:00", "1850-07-04T00:00:00", "2400-03-01T06:00:00"]
)
def test_date_parts_agree_with_the_standard_library(text):
    moment = datetime.fromisoformat(text)
    seconds = (moment - datetime(1970, 1, 1)).total_seconds()
    expected = [seconds / 86400, moment.month, moment.day, moment.weekday(), moment.hour + moment.minute / 60]
    of_text = date_parts(Feature(name="d", dtype="string"), tf.constant([text, "", "soon"])).numpy()
    of_count = date_parts(Feature(name="d", dtype="datetime64[ms]"), tf.constant([seconds * 1e3], tf.float64)).numpy()
    np.testing.assert_allclose([of_text[0], of_count[0]], [expected] * 2)
    assert np.isnan(of_text[1:]).all()


def test_categories_keep_their_columns_apart_and_unseen_ones_get_id_0():
    features = [Feature(name=name, dtype="string", kind="category") for name in "ab"]
    categories = CategoryEncoder(features, [{"a": tf.constant(["x", "x", "y"]), "b": tf.constant(["z", "y", "y"])}])
    ids = categories({"a": tf.constant(["x", " y", "z"]), "b": tf.constant(["x", "y", "z"])})["categories"]
    assert ids.numpy().tolist() == [[1, 0], [2, 1], [0, 2]]


def test_numbers_are_ranked_and_an_outlier_is_bounded():
    numbers = NumberEncoder(
        [Feature(name="n", dtype="float64")], [{"n": tf.constant([0, 10, 20, 40, 1000.0], tf.float64)}]
    )
    prepared = numbers({"n": tf.constant([-5, 15, 40, 1e300, np.inf], tf.float64)})
    np.testing.assert_allclose(prepared["ranks"][:, 0], [0, 0.375, 0.75, 1, 1])
    assert np.abs(prepared["numbers"]).max() <= 3.001


def test_ragged_rows_are_padded_with_nan():
    feature = Feature(name="m", dtype="int64", shape=(None, None))
    dense = raw.from_arrow(feature, pa.array([[[1], [2, 3]], None, [[], [4]]]))
    nan = np.nan
    np.testing.assert_array_equal(dense, [[[1, nan], [2, 3]], [[nan, nan], [nan, nan]], [[nan, nan], [4, nan]]])


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "modality"),
    [
        ("number", "int64", (32,), "numbers"),
        ("number", "float32", (33,), "vector"),
        ("number", "float32", (2, 2), "vector"),
        ("number", "float32", (1, 1), "numbers"),
        ("number", "float32", (None, 3), "sequence"),
        ("datetime", "string", (), "numbers"),
        ("datetime", "string", (2,), "tokens"),
        ("datetime", "datetime64[s]", (2,), "vector"),
        ("category", "int64", (1,), "category"),
        ("category", "int64", (None,), "tokens"),
        ("text", "string", (), "tokens"),
        ("text", "int64", (), "category"),
        ("image", "uint8", (8, 8), "image"),
    ],
)
def test_a_feature_gets_the_encoder_that_suits_it(kind, dtype, shape, modality):
    assert encoder_class_for(Feature(name="x", kind=kind, dtype=dtype, shape=shape)).modality == modality


@pytest.mark.parametrize(
    ("kind", "dtype", "shape"), [("image", "uint8", (64,)), ("number", "string", ()), ("number", "int64", (0,))]
)
def test_a_feature_that_no_encoder_accepts_is_refused(kind, dtype, shape):
    with pytest.raises(ModelError, match=f"cannot be read as kind {kind}"):
        encoder_class_for(Feature(name="x", kind=kind, dtype=dtype, shape=shape))


class Length(TensorEncoder):
    """A trial encoder, which reads only how long a text is."""

    modality, note = Modality.EMBEDDING, "its length"

    @staticmethod
    def accepts(feature):
        return feature.kind == "text"

    def fit(self, sample):
        self.mean = np.concatenate([tf.strings.length(raw) for raw in sample]).mean()

    def encode(self, raw):
        return tf.cast(tf.strings.length(raw), tf.float32)[:, None] - self.mean


def test_a_new_encoder_needs_only_its_class_and_its_place_in_the_list(make_records, trained):
    lengths = np.arange(1, 301) * 7 % 20 + 1
    columns = {"word": ["x" * length for length in lengths], "y": lengths > 10}
    records, held_out = make_records(columns, "binary", [False, True], kinds={"word": "text"})
    ENCODERS.insert(0, Length)
    try:
        model = load_model(trained(records))
    finally:
        ENCODERS.remove(Length)
    assert (model.card.trace[1].note, model.card.members[0].parameters) == ("its length", 512 * 2 + 513)
    assert model.outputs(held_out).argmax(axis=1).tolist() == (lengths[-60:] > 10).tolist()


def test_a_model_lists_no_code_that_is_too_rare_for_its_vocabulary(make_records, trained):
    codes = ["007", "008"] * 40 + ["0123456789"] + ["007"] * 19
    records, _ = make_records({"code": codes[::-1], "y": np.arange(100.0)}, "regression")
    assert set(load_model(trained(records, epochs=1)).card.spellings["code"]) == {"007", "008"}
