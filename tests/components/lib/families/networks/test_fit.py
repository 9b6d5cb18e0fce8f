import random
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras.src.backend.tensorflow.rnn import _assert_valid_mask

from shapeline.components import ModelError, load_model
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.families.networks.design import Design, FitConfig
from shapeline.components.lib.families.networks.estimator import _epochs, explain_op_error
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.user_model import user_model_at
from shapeline.components.lib.training import row_store as rows_module
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget
from shapeline.components.lib.training.jobs import MemberStore, train_job
from shapeline.components.lib.training.learner import Job
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, RowStore, slices

CONFIG = FitConfig(epochs=3, batch_size=4, learning_rate=0.01, patience=100)


def stream(rows, config, steps):
    return [np.concatenate([block["id"] for block in blocks]) for blocks in _epochs(rows, ["id"], config, steps, 2)]


@pytest.fixture(scope="module")
def data(rings, open_data):
    with open_data(rings[0]) as opened:
        yield opened


@pytest.fixture
def fitted(data, tmp_path):
    def run(source=None, budget=None, seed=0, **config):
        learner = NetworkLearner(
            source or Design(width=32, dropout=0.1), replace(CONFIG, **{"batch_size": 64} | config)
        )
        job = Job("net", learner, seed, "")
        return train_job(
            data, job, MemberStore(Location(tmp_path / str(len(list(tmp_path.iterdir()))))), budget or Budget()
        )

    return run


def test_ten_rows_in_batches_of_four_take_three_steps_and_all_reach_the_model(
    make_records, open_data, user_code, tmp_path
):
    counter = user_model_at(
        user_code("""
    class Count(keras.layers.Layer):
        def build(self, shape):
            self.seen = self.add_weight((), "zeros", dtype="int64", trainable=False)
        def call(self, x, training=False):
            if training:
                self.seen.assign_add(tf.shape(x, tf.int64)[0])
            return x
    build = lambda inputs, outputs: keras.layers.Dense(outputs)(Count()(inputs["x"]))
    """)
    )
    records, _ = make_records({"x": np.arange(12.0), "y": np.arange(12.0)}, "regression", eval_rows=2)
    with open_data(records) as data:
        member = train_job(
            data,
            Job("net", NetworkLearner(counter, replace(CONFIG, epochs=1)), 0, ""),
            MemberStore(Location(tmp_path)),
            Budget(),
        )
    assert (member.outcome.history.steps, member.state()[0]) == (3, 10)


@given(count=st.integers(1, 60), batch_size=st.integers(1, 9), limit=st.integers(1, 9))
def test_a_step_limit_carries_the_stream_on(count, batch_size, limit):
    rows, config = RowStore.of({"id": np.arange(count)}), replace(CONFIG, batch_size=batch_size)
    pieces = [part for turn in range(3) for part in stream(rows, replace(config, first_step=turn * limit), limit)]
    unbroken = np.concatenate(stream(rows, config, 3 * limit))
    assert np.concatenate(pieces).tolist() == unbroken.tolist()
    assert len(set(unbroken[:count])) == len(unbroken[:count])


@pytest.mark.parametrize("memory", [1 << 30, 40_000])
def test_sorted_rows_are_shuffled_and_seen_once_an_epoch_in_memory_and_on_disk(memory, monkeypatch, tmp_path):
    monkeypatch.setattr(rows_module, "MEMORY_BYTES", memory)
    rows = RowStore.collect(slices({"id": np.arange(10_000)}, 100), 10_000, tmp_path)
    assert (len(rows.buckets) > 1) == (memory < 80_000)
    first, second = stream(rows, replace(CONFIG, batch_size=128), 2 * 79)
    assert sorted(first) == sorted(second) == list(range(10_000))
    assert first.tolist() != second.tolist()
    assert np.abs(first.reshape(-1, 250).mean(axis=1) - 5000).max() < 800


def test_data_on_disk_trains(rings, trained, monkeypatch):
    monkeypatch.setattr(rows_module, "MEMORY_BYTES", 10_000)
    records, held_out = rings
    model = load_model(trained(records, epochs=30))
    assert model.card.members[0].history.steps == 30 * 25
    assert (model.outputs(held_out).argmax(axis=1) == held_out["y"].to_numpy()).mean() > 0.85


def test_early_stopping_keeps_the_best_epoch(fitted, data):
    member = fitted(epochs=500, patience=2, learning_rate=0.1)
    history = member.outcome.history
    assert len(history.eval_loss) == history.best_epoch + 2 < 500
    loss, _ = data.head.loss_and_gradient(
        member.held_out_logits(), data.prepared.held_out[TARGET], data.prepared.held_out[WEIGHT]
    )
    assert loss == pytest.approx(history.eval_loss[history.best_epoch - 1]) != history.eval_loss[-1]


def test_one_seed_gives_one_result(fitted):
    first, again, other = (fitted(seed=seed).held_out_logits().tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_training_leaves_the_callers_random_generators_where_they_were(rings, trained):
    def next_numbers(work):
        random.seed(5)
        np.random.seed(5)
        work()
        return random.random(), np.random.random()

    assert next_numbers(lambda: trained(rings[0], epochs=1)) == next_numbers(lambda: None)


def test_a_time_limit_ends_training_with_a_model(fitted):
    history = fitted(epochs=10**6, budget=Budget(seconds=1e-3)).outcome.history
    assert (history.stop_reason, history.best_epoch) == (TIME_IS_UP, 1)


def test_a_cancelled_network_stops(fitted):
    cancelled = threading.Event()
    cancelled.set()
    with pytest.raises(KeyboardInterrupt):
        fitted(epochs=10**6, budget=Budget(cancelled=cancelled))


def test_running_out_of_memory_halves_the_batch(fitted, user_code):
    greedy = user_code("""
    class Greedy(keras.layers.Layer):
        def call(self, x, training=False):
            size = tf.where(tf.shape(x)[0] > 16 if training else False, tf.constant(2**55, tf.int64), 1)
            return x + tf.reduce_sum(tf.random.uniform([size]))
    build = lambda inputs, outputs: keras.layers.Dense(outputs)(Greedy()(inputs["a"]))
    """)
    history = fitted(user_model_at(greedy), epochs=1).outcome.history
    assert (history.batch_size, history.steps) == (16, 50)


def test_a_failed_cublas_launch_is_explained():
    error = tf.errors.InternalError(None, None, "Graph execution error:\nBlas GEMM launch failed : a.shape=(256, 768)")
    explained = explain_op_error(error)
    assert type(explained) is ModelError
    assert "memory is full" in str(explained)


def test_a_mask_that_cudnn_refuses_is_not_called_full_memory():
    with pytest.raises(tf.errors.InvalidArgumentError, match="cuDNN") as raised:
        tf.function(_assert_valid_mask)(tf.zeros([1, 3], tf.bool))
    assert "memory" not in str(explain_op_error(raised.value))


def test_tensorboard_logs_hold_the_learning_curve(rings, trained):
    folder = trained(rings[0], epochs=2)
    [log] = (folder / "tensorboard").files()
    points = [value for event in tf.compat.v1.train.summary_iterator(str(log)) for value in event.summary.value]
    logged = [point.simple_value for point in points if point.tag == "loss/eval"]
    assert logged == pytest.approx(load_model(folder).card.members[0].history.eval_loss)
