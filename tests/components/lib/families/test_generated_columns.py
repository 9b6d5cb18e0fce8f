"""Crosses of categories and codes, and arithmetic of pairs: what is found, what is stored, and what is exported."""

from types import SimpleNamespace

import numpy as np
import pytest

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families.linear.learner import LinearLearner
from shapeline.components.lib.families.networks.design import Design
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.trees import crosses
from shapeline.components.lib.families.trees.arithmetic import combine, select_pairs
from shapeline.components.lib.families.trees.crosses import Cross, CrossTable, select_crosses
from shapeline.components.lib.families.trees.design import TreeDesign
from shapeline.components.lib.families.trees.learner import TreesLearner, TreesModule
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.learner import SearchSoFar
from shapeline.components.lib.training.options import FitOptions
from shapeline.components.lib.training.screening import z_score

ROWS = 4000
RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(12, size=(ROWS, 6))
NOISE = RANDOM.normal(size=(1, ROWS)).astype(np.float32)
TREES = TreeDesign(leaves=16, duration=0.3)


def held_out_loss(learner, data):
    estimator = learner.estimator(data, 0, None)
    estimator.fit(data.prepared, Budget())
    return data.head.mean_loss(estimator.logits(data.prepared.held_out), data.prepared.held_out), estimator


def assert_exported_alike(design, data, estimator):
    rows, specs = data.prepared.held_out, data.preprocessor.specs
    module = tf.function(TreesModule(design, data.preprocessor, estimator.state()).__call__, autograph=False)
    for part in (slice(None), slice(3, 4), slice(0)):
        ours = module.get_concrete_function(specs)({key: tf.constant(rows[key][part]) for key in specs})
        np.testing.assert_allclose(ours, estimator.logits(rows)[part], atol=1e-5)


@pytest.fixture(scope="module")
def codes(make_records, open_data):
    """Two columns of integers that only mean something together. Most values of the first have under 8 rows."""
    random = np.random.default_rng(1)
    clerk, branch = random.integers(600, size=ROWS), random.integers(3, size=ROWS)
    label = random.integers(2, size=600)[clerk] ^ (branch == 1) ^ (random.random(ROWS) < 0.02)
    table = {"a": random.permutation(10**6)[clerk], "b": 100 * branch, "x": random.normal(size=ROWS), "y": label}
    with open_data(make_records(table, "binary", [0, 1])[0]) as data:
        yield data


def test_by_chance_a_groupings_z_is_about_standard_normal():
    random = np.random.default_rng(2)
    scores = [z_score(random.integers(300, size=ROWS), NOISE) for _ in range(200)]
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.2)


def test_a_cross_of_three_columns_is_found():
    random = np.random.default_rng(3)
    effect = random.normal(size=(12, 12, 12))[tuple(IDS[:, [0, 2, 5]].T)].astype(np.float32)
    assert select_crosses(IDS, NOISE, NOISE + effect - effect.mean())[0] == Cross((0, 2, 5), is_count=False)


def test_a_count_is_found_where_the_values_themselves_say_nothing():
    ids = np.append(np.arange(ROWS // 2), ROWS + np.arange(ROWS // 2) // 4)[:, None]
    assert select_crosses(ids, NOISE, NOISE + np.float32(np.where(ids.T < ROWS, 0.2, -0.2)))[0] == Cross((0,), True)


def test_a_table_gives_means_and_counts_and_holds_no_combination_of_one_row():
    ids, labels = np.array([[1, 2], [1, 2], [1, 2], [2, 1]]), np.array([[1.0], [1.0], [4.0], [-6.0]])
    table, own = CrossTable.fit([Cross((0, 1), False), Cross((0, 1), True)], ids, labels, np.ones(4), seed=0)
    found = table.look_up(tf.constant([[1, 2], [2, 1], [60_000, 0]]))
    np.testing.assert_allclose(found, [[6 / (3 + 3), 3], [0, 0], [0, 0]])
    np.testing.assert_allclose(own, [[5 / 5, 2], [5 / 5, 2], [2 / 5, 2], [0, 0]])
    assert table.values.ravel().tolist().count(0) == 1 and len(table.keys) == 3


def test_a_table_past_its_size_keeps_the_commonest_combinations_in_training_too(monkeypatch):
    monkeypatch.setattr(crosses, "_MAX_STORED_VALUES", 3 * 10)
    ids = np.repeat(np.arange(40), np.arange(40))[:, None]
    table, own = CrossTable.fit([Cross((0,), True)], ids, np.zeros((len(ids), 1)), np.ones(len(ids)), seed=0)
    assert sorted(table.values.ravel()) == [0, *range(30, 40)]
    assert sorted(set(own.ravel())) == [0, *range(30, 39)]


def test_integers_are_read_as_codes_and_crossed_whatever_their_names(codes):
    design = TREES.model_copy(update={"crosses": True})
    plain, _ = held_out_loss(TreesLearner(TREES), codes)
    crossed, estimator = held_out_loss(TreesLearner(design), codes)
    assert plain > 0.6 and crossed < 0.45
    assert_exported_alike(design, codes, estimator)


def test_a_linear_model_learns_pairs_of_values(codes):
    assert held_out_loss(LinearLearner(), codes)[0] > 0.68
    assert held_out_loss(LinearLearner(pairs=True), codes)[0] < 0.5


def test_codes_interact_in_a_network(codes):
    design = Design(depth=0, interactions=8, learning_rate=0.02)
    learner = NetworkLearner(design).configured(FitOptions(epochs=10), codes.summary, 0, 0)
    assert held_out_loss(learner, codes)[0] < 0.45


def test_a_ratio_is_found_and_exported(make_records, open_data):
    random = np.random.default_rng(4)
    debt, income, other = np.exp(2 * random.normal(size=(3, 1500)))
    table = {"debt": debt, "income": income * (other > 0.01), "other": other, "y": np.sin(3 * np.log(debt / income))}
    with open_data(make_records(table, "regression", ())[0]) as data:
        design = TREES.model_copy(update={"arithmetic": True})
        plain, _ = held_out_loss(TreesLearner(TREES), data)
        with_pairs, estimator = held_out_loss(TreesLearner(design), data)
        assert with_pairs < 0.5 * plain
        assert_exported_alike(design, data, estimator)


def test_arithmetic_is_finite_for_any_numbers():
    first, second = (tf.constant(np.tile(each, (4, 1)).T) for each in ([6, 1, 1e300], [3, 0, 1e300]))
    found = combine([0, 1, 2, 3], first, second)
    np.testing.assert_allclose(found, [[9, 3, 18, 2], [1, 1, 0, 0], [1e30, 0, 1e30, 1]])


def test_flags_and_constants_are_not_combined():
    assert not len(select_pairs(np.c_[IDS[:, :3] % 2, np.ones(ROWS)], NOISE, NOISE))


def names_proposed(family, summary, weights=None):
    """Give a family's first candidates or, with the weights that the first trees earned, its next ones."""
    search = SearchSoFar(1, summary, [], [], [], {}, 1.0)
    if weights is not None:
        first = [*TreesLearner.propose(search), *LinearLearner.propose(search)]
        ensemble = [SimpleNamespace(name=name, learner=learner) for name, learner in first if name in weights]
        search = SearchSoFar(2, summary, [learner for _, learner in first], [], ensemble, weights, 1.0)
    return [name for name, _ in family.propose(search)]


def table_summary(outputs=1, number_columns=5, id_columns=5):
    return DataSummary(5000, (Modality.NUMBERS,), outputs, 20, number_columns, id_columns)


@pytest.mark.parametrize(
    ("summary", "names"),
    [
        (table_summary(), ["trees-leaves31-arithmetic", "trees-leaves31-crosses"]),
        (table_summary(id_columns=0), ["trees-depth6", "trees-leaves31-arithmetic"]),
        (table_summary(number_columns=1), ["trees-depth6", "trees-leaves31-crosses"]),
        (table_summary(number_columns=1, id_columns=0), ["trees-depth6", "trees-leaves31"]),
        (table_summary(outputs=4), ["trees-depth6"]),
    ],
)
def test_the_first_trees_try_the_columns_that_the_data_can_give(summary, names):
    assert names_proposed(TreesLearner, summary) == names


@pytest.mark.parametrize(
    ("arithmetic", "crosses", "trees", "linear"),
    [
        (0.4, 0.4, "trees-depth6-arithmetic-crosses", []),
        (0.7, 0.1, "trees-depth6-arithmetic", []),
        (0.0, 0.8, "trees-depth6-crosses", ["linear-pairs"]),
        (0.0, 0.0, "trees-depth6", []),
    ],
)
def test_later_candidates_keep_the_columns_that_earned_weight(arithmetic, crosses, trees, linear):
    weights = {"trees-leaves31-arithmetic": arithmetic, "trees-leaves31-crosses": crosses, "linear": 0.2}
    assert names_proposed(TreesLearner, table_summary(), weights) == [trees]
    assert names_proposed(LinearLearner, table_summary(), weights) == linear
