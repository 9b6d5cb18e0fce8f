"""Users' models learn as they would under keras.fit, or the shape check says why not."""

import functools
from contextlib import ExitStack

import numpy as np
import pytest

from shapeline.components import ModelError, load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.network import Link
from shapeline.components.lib.families.networks.user_model import user_model_at
from shapeline.components.search.settings import SearchSettings
from shapeline.components.search.step import search

POINTS = np.random.default_rng(0).normal(size=(600, 3))
BRIGHT = np.arange(400) % 2 == 0
PIXELS = (np.random.default_rng(0).integers(0, 180, (400, 8, 8, 3)) + 70 * BRIGHT[:, None, None, None]).astype(np.uint8)

MODEL = """
from keras import layers as L, ops

class Calls(keras.Model):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.parts = function, list(layers)
    def call(self, inputs):
        return self.function(next(iter(inputs.values())), *self.parts)

class OwnVariable(L.Layer):
    def __init__(self):
        super().__init__(name="own")
        self.scale = tf.Variable(1.0)
    def call(self, x):
        return x * self.scale

class Reconstructs(L.Layer):
    def build(self, shape):
        self.decoder = self.add_weight(shape=(shape[-1], shape[-1]))
    def call(self, x):
        self.add_loss(ops.mean(ops.square(x @ self.decoder - x)))
        return x

class Cosines(L.Dense):
    def call(self, x):
        return 16 * ops.normalize(x) @ ops.normalize(self.kernel, axis=0) + 0 * self.bias

class OwnStep(keras.Sequential):
    def train_step(self, data): ...

def stack(*layers):
    return keras.Sequential(list(layers))

def having(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, value)
    return model

def compiled(model):
    model.compile("sgd", "hinge")
    return model

def build(inputs, n):
    x = next(iter(inputs.values()))
    return {}
"""


@pytest.fixture(scope="module")
def records(make_records):
    a, b, _ = POINTS.T
    return {
        "binary": make_records({"v": POINTS, "y": a > 0}, "binary", [False, True]),
        "multiclass": make_records({"v": POINTS, "y": POINTS.argmax(axis=1)}, "multiclass", range(3)),
        "multilabel": make_records({"v": POINTS, "u": a > 0, "t": b > 0}, "multilabel", "ut", labels=("u", "t")),
        "regression": make_records({"v": POINTS, "u": 50 + 5 * a, "t": b}, "regression", labels=("u", "t")),
        "image": make_records({"image": PIXELS, "y": BRIGHT}, "binary", [False, True], kinds={"image": "image"}),
    }


@pytest.fixture(scope="module")
def prepared(records, open_data):
    with ExitStack() as stack:
        yield functools.cache(lambda task: stack.enter_context(open_data(records[task][0])))


@pytest.fixture
def check(prepared, user_code):
    return lambda task, body: NetworkLearner(user_model_at(user_code(MODEL.format(body)))).checked_network(
        prepared(task)
    )


@pytest.fixture
def outputs_of(records, trained, user_code):
    def train(task, body, **settings):
        model = trained(records[task][0], model=user_code(MODEL.format(body)), learning_rate=0.02, **settings)
        return load_model(model).outputs(records[task][1])

    return train


@pytest.mark.parametrize(
    ("task", "body", "link"),
    [
        ("binary", "Calls(lambda x, dense: dense(x), L.Dense(n, 'sigmoid'))", Link.SIGMOID),
        ("binary", "stack(L.Dense(8, 'tanh'), stack(L.Dense(n, use_bias=False), L.Lambda(ops.sigmoid)))", Link.SIGMOID),
        ("binary", "(L.Dense(n, 'sigmoid')(x) + L.Dense(n, 'sigmoid')(x)) / 2", Link.SIGMOID),
        ("binary", "stack(L.Dense(8, 'sigmoid'), L.Dense(n, use_bias=False))", Link.NONE),
        ("binary", "stack(L.Dense(8, 'tanh'), L.Dense(n, trainable=False))", Link.NONE),
        ("binary", "stack(L.Dense(8, 'relu'), L.Dense(n, kernel_initializer='zeros'))", Link.NONE),
        ("multilabel", "stack(L.Dense(n, 'sigmoid'), L.Dropout(0.0))", Link.SIGMOID),
        ("multiclass", "stack(L.Dense(n), L.Lambda(lambda z: tf.nn.softmax(z)))", Link.SOFTMAX),
        ("multiclass", "stack(L.Dense(n), L.Lambda(lambda z: tf.nn.log_softmax(z)))", Link.NONE),
        ("multiclass", "Cosines(n)(L.Dense(256)(x))", Link.NONE),
        ("multiclass", "30 * ops.tanh(L.Dense(n)(x))", Link.NONE),
        ("regression", "L.Dense(n)(x) + L.Dense(n, 'relu')(x)", Link.NONE),
        (
            "regression",
            "stack(L.Normalization(), L.Dense(n, kernel_regularizer='l2'), L.BatchNormalization())",
            Link.NONE,
        ),
        (
            "regression",
            "stack(Reconstructs(), L.GaussianNoise(0.1), L.Reshape((3, 1)), L.GRU(4), L.Dense(n))",
            Link.NONE,
        ),
        ("image", "stack(L.RandomFlip(), L.Resizing(4, 4), L.GlobalAveragePooling2D(), L.Dense(n))", Link.NONE),
        ("image", "having(stack(L.Rescaling(1 / 255), L.Flatten(), L.Dense(n)), raw_pixels=False)", Link.NONE),
    ],
)
def test_a_sound_model_gets_its_link_and_no_warning(check, task, body, link):
    network = check(task, body)
    assert (network.link, network.warnings) == (link, [])


@pytest.mark.parametrize(
    ("task", "body", "message"),
    [
        ("regression", "L.Dense(n, 'relu')(x)", r"(?s)ends in a relu.*standardised.*never below 0"),
        ("regression", "Calls(lambda x, dense: ops.softplus(dense(x)), L.Dense(n))", "softplus"),
        ("regression", "stack(stack(L.Dense(n, 'tanh')))", r"(?s)a tanh.*between -1 and 1"),
        ("regression", "1 + 4 * L.Dense(n, 'sigmoid')(x)", "between 1 and 5"),
        ("regression", "{'u': L.Dense(1, 'relu')(x), 't': L.Dense(1)(x)}", "1 of 2 outputs"),
        ("binary", "L.Dense(n, 'softmax')(x)", "a softmax over one value"),
        ("binary", "L.Dense(n, 'log_sigmoid')(x)", "a log-sigmoid"),
        ("multilabel", "L.Dense(n, 'softmax')(x)", "ends in a softmax"),
        ("multilabel", "L.Dense(n, 'log_softmax')(x)", "ends in a log-softmax"),
        ("multiclass", "L.Dense(n, 'relu')(x)", "ends in a relu"),
        ("binary", "L.Dense(n)(OwnVariable()(x))", r"(?s)layer 'own' uses state.*add_weight"),
        ("binary", "L.Dense(n)(L.IntegerLookup(vocabulary=[1], name='ids')(ops.cast(x, 'int64')))", "layer 'ids' uses"),
        ("binary", "L.Dense(n)(ops.log(x))", "gives NaN"),
        ("binary", "globals().setdefault('kept', L.Dense(n, name='kept'))(x)", "shares 'kept/kernel' and 'kept/bias'"),
        ("binary", "having(stack(L.Dense(n)), raw_pixels=True)", "no feature is an image"),
        ("regression", "{'a': L.Dense(1)(x), 'b': L.Dense(1)(x)}", "not named after the labels"),
        ("regression", "[L.Dense(1, name='t')(x), L.Dense(1)(x)]", "not named after the labels"),
        ("regression", "[L.Dense(1)(x), L.Dense(2)(x)]", "one output for each of 'u' and 't'"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_model_that_cannot_learn_or_be_exported_is_refused(check, task, body, message):
    with pytest.raises(ModelError, match=message):
        check(task, body)


@pytest.mark.parametrize(
    ("task", "body", "message"),
    [
        ("image", "stack(L.Rescaling(1 / 255), L.Flatten(), L.Dense(n))", "raw_pixels = True"),
        ("image", "Calls(lambda x, dense: dense(ops.mean(x / 127.5 - 1, (1, 2))), L.Dense(n))", "raw_pixels"),
        ("image", "L.Dense(n)(L.Flatten()(keras.applications.resnet.preprocess_input(x)))", "raw_pixels"),
        ("image", "stack(L.RandomBrightness(0.2), L.Flatten(), L.Dense(n))", "raw_pixels"),
        ("binary", "stack(L.Normalization(mean=40, variance=100, axis=None), L.Dense(n))", "rescale 'v' as raw"),
        ("binary", "L.Dense(n)(ops.stop_gradient(L.Dense(4, name='cut')(x)))", "'cut/kernel' and 'cut/bias'"),
        ("binary", "L.Dense(n)(x - ops.mean(x, axis=0))", "with the rows beside it"),
        ("binary", "compiled(stack(L.Dense(n)))", "the loss and the optimizer that it was compiled with"),
        ("binary", "OwnStep([L.Dense(n)])", "its own train_step"),
        ("regression", "[L.Dense(1)(x), L.Dense(1)(x)]", "'u' and 't', in that order"),
    ],
)
def test_a_model_that_may_not_learn_as_meant_is_warned_of(check, capsys, task, body, message):
    check(task, body)
    [warning] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning: models.py:build")]
    assert message in warning


def test_a_frozen_layer_may_be_made_outside_the_function(check):
    network = check("binary", "L.Dense(n)(globals().setdefault('kept', L.Dense(4, trainable=False))(x))")
    assert (len(network.model.trainable_weights), network.warnings) == (2, [])


def test_raw_pixels_are_those_of_the_data(check, prepared):
    network = check("image", "having(stack(L.Flatten(), L.Dense(n)), raw_pixels=True)")
    np.testing.assert_allclose(network.feed(prepared("image").prepared.held_out), PIXELS[-80:], atol=0.2)


@pytest.mark.slow
def test_a_subclassed_sigmoid_is_applied_once(outputs_of):
    positive = outputs_of("binary", "Calls(lambda x, dense: dense(x), L.Dense(n, 'sigmoid'))", epochs=20)[:, 1]
    assert np.abs(positive - (POINTS[-120:, 0] > 0)).mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "keras.Model(inputs, [L.Dense(1, name='t')(x), L.Dense(1, name='u')(x)])",
        "Calls(lambda x, u, t: {'u': u(x), 't': t(x)[:, 0]}, L.Dense(1), L.Dense(1))",
    ],
)
def test_one_output_per_label_learns_each_label(outputs_of, body):
    expected = np.column_stack([50 + 5 * POINTS[-120:, 0], POINTS[-120:, 1]])
    errors = np.abs(outputs_of("regression", body, epochs=30) - expected).mean(axis=0)
    assert (errors < 0.15 * expected.std(axis=0)).all()


def test_outputs_are_matched_to_labels_by_name(check, prepared):
    body = "{name: L.Dense(1, None, True, 'zeros', keras.initializers.Constant(ord(name)))(x) for name in 'tu'}"
    logits = check("regression", body).logits(prepared("regression").prepared.held_out)
    assert logits.numpy()[0].tolist() == [ord("u"), ord("t")]


@pytest.mark.slow
def test_batch_normalisation_with_a_long_memory_learns_in_a_short_run(outputs_of):
    layers = "L.Rescaling(1 / 255), L.Conv2D(4, 3), L.BatchNormalization(momentum=0.9999), L.GlobalAveragePooling2D()"
    positive = outputs_of("image", f"having(stack({layers}, L.Dense(n)), raw_pixels=True)", epochs=6)[:, 1]
    assert np.abs(positive - BRIGHT[-80:]).mean() < 0.1


@pytest.mark.slow
def test_the_kept_weights_meet_their_constraint(records, trained, user_code):
    body = "L.Dense(n, kernel_constraint='unit_norm')(x)"
    model = trained(records["binary"][0], model=user_code(MODEL.format(body)), epochs=1, learning_rate=0.5)
    [weights] = [file for file in model.files() if file.name == "weights.npz"]
    assert np.linalg.norm(np.load(str(weights))["arr_0"]) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_search_probes_the_models_of_its_pool_and_of_its_generator(records, trained, user_code, tmp_path, capsys):
    source = MODEL.format("compiled(Calls(lambda x, dense: dense(x), L.Dense(n, 'sigmoid')))") + (
        "from shapeline.components import Candidate\n"
        "def generate(state): return [Candidate('own', lambda inputs, n: stack(L.Dense(n, 'tanh')))]"
    )
    rows, held_out = records["binary"]
    options, model = {"epochs": 1, "learning_rate": 1e-5}, Model(tmp_path / "model")
    first, shared = trained(rows, **options), {"train": options, "iterations": 1, "folds": 1, "learning_rate": 0.05}

    search(
        rows,
        first,
        model,
        SearchSettings(pool=[user_code(source)], generator=user_code(source, "generate"), epochs=10, **shared),
    )

    assert capsys.readouterr().err.count("compiled with") == 1
    positive = load_model(model, member="1-build").outputs(held_out)[:, 1]
    assert np.abs(positive - (POINTS[-120:, 0] > 0)).mean() < 0.2
    [failed] = [entry for entry in Leaderboard.read(model).entries if entry.outcome == "failed"]
    assert "ends in a tanh" in failed.reason
