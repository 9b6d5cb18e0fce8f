from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import log_loss

from shapeline.components import ModelError, SpecError, load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.types import Candidates, Model
from shapeline.components.lib.core import progress
from shapeline.components.lib.training.estimator import TIME_IS_UP
from shapeline.components.search import adanet, placement
from shapeline.components.search.settings import CandidateTaskSettings, SearchSettings
from shapeline.components.search.step import search, select_candidate, train_candidates

START = {"epochs": 1}
QUICK = {"train": START, "epochs": 8, "folds": 1, "iterations": 2, "learning_rate": 0.02}
NETWORKS = {"families": ["networks"]}

MODELS = """
from keras.layers import BatchNormalization, Dense
from shapeline.components import Candidate

def build(inputs, outputs):
    return keras.Sequential([Dense(16, "relu"), BatchNormalization(momentum=0.8), Dense(outputs)])

def too_few(inputs, outputs):
    return keras.Sequential([Dense(outputs - 1)])

def generate(state):
    assert state.members[0].name == "train" and state.train_rows == 800
    plain = lambda inputs, outputs: keras.Sequential([Dense(8, "relu"), Dense(outputs)])
    yield Candidate("sound", build, complexity=3)
    yield Candidate("wild", plain, learning_rate=1e9)
    yield Candidate("odd", too_few)
"""


@dataclass
class Searcher:
    records: object
    held_out: object
    start: Model
    folders: object

    def run(self, workspace="", replay="", known=(), **settings):
        """Run the whole step, and load what it exports."""
        model = Model(self.folders.mktemp("search") / "model")
        search(self.records, self.start, model, SearchSettings(**QUICK | settings), known, replay, str(workspace))
        return load_model(model), Leaderboard.read(model), model

    def grow(self, workspace="", **settings):
        with adanet.open_search(
            self.records, self.start, SearchSettings(**QUICK | settings), (), str(workspace)
        ) as opened:
            opened.grow()
            return opened.leaderboard


@pytest.fixture(scope="module")
def searcher(rings, trained, tmp_path_factory):
    return Searcher(*rings, trained(rings[0], **START), tmp_path_factory)


@pytest.fixture(scope="module")
def found(searcher, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    return *searcher.run(workspace, bias=True, **NETWORKS), workspace


@pytest.fixture(scope="module")
def by_depth(tmp_path_factory):
    """A workspace that the tests of the simple generator share, so that each candidate trains once."""
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture
def trainings(monkeypatch):
    names, train = [], placement.train_job
    monkeypatch.setattr(
        placement, "train_job", lambda data, job, *more: names.append(job.name) or train(data, job, *more)
    )
    return names


def assert_export_matches_the_leaderboard(model, leaderboard, held_out):
    exported = log_loss(held_out["y"].to_numpy(), model.outputs(held_out))
    assert exported == pytest.approx(leaderboard.rounds[-1].loss, rel=1e-3)
    np.testing.assert_allclose(model.outputs_by_member(held_out).ensemble, model.outputs(held_out), atol=1e-6)


def test_the_ensemble_beats_where_it_started_and_is_what_was_exported(found, searcher):
    model, leaderboard, *_ = found
    objectives = [each.loss + each.penalty for each in leaderboard.rounds]
    assert objectives == sorted(objectives, reverse=True)
    assert objectives[-1] < objectives[0] / 2
    assert [entry.iteration for entry in leaderboard.entries] == [0, 1, 1, 2, 2]
    assert_export_matches_the_leaderboard(model, leaderboard, searcher.held_out)


def test_weights_times_the_members_logits_plus_the_bias_are_the_ensembles(found, searcher):
    model, _, folder, _ = found
    parts = [
        each.weight * load_model(folder, member=each.name).logits(searcher.held_out) for each in model.card.members
    ]
    assert len(parts) > 1
    np.testing.assert_allclose(sum(parts) + model.card.bias, model.logits(searcher.held_out), atol=1e-4)
    with pytest.raises(SpecError, match="no member"):
        load_model(folder, member="nobody")


def test_a_finished_search_is_extended_by_exactly_one_iteration(found, searcher, trainings):
    leaderboard = searcher.grow(found[3], iterations=3, bias=True, **NETWORKS)
    assert [name[0] for name in trainings] == ["3", "3"]
    assert [each.weights for each in leaderboard.rounds[:3]] == [each.weights for each in found[1].rounds]


def test_a_killed_search_resumes_to_the_ensemble_of_an_unbroken_one(
    searcher, tmp_path, user_code, monkeypatch, trainings
):
    settings = {"generator": "none", "pool": [user_code(MODELS)], "epochs": 3}
    unbroken = searcher.grow(**settings)

    def killed_in_iteration_2(data, job, *more):
        if job.iteration == 2:
            raise KeyboardInterrupt
        return train_job(data, job, *more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        train_job = placement.train_job
        patch.setattr(placement, "train_job", killed_in_iteration_2)
        searcher.grow(tmp_path / "work", **settings)
    trainings.clear()
    assert searcher.grow(tmp_path / "work", **settings).rounds[-1].weights == unbroken.rounds[-1].weights
    assert trainings == ["2-build"]


def test_failed_candidates_are_dropped_and_the_search_goes_on(searcher, user_code):
    model, leaderboard, _ = searcher.run(generator=user_code(MODELS, "generate"), iterations=1, mixture="matrix")
    entries = {entry.name: entry for entry in leaderboard.entries}
    assert (entries["1-sound"].outcome, entries["1-sound"].complexity) == ("won", 3)
    assert entries["1-wild"].outcome == entries["1-odd"].outcome == "failed"
    assert "diverged" in entries["1-wild"].reason
    assert "shape [2]" in entries["1-odd"].reason
    assert_export_matches_the_leaderboard(model, leaderboard, searcher.held_out)


def test_a_pool_that_does_not_fit_is_refused_before_any_training(searcher, user_code, trainings):
    with pytest.raises(ModelError, match="too_few does not fit"):
        searcher.grow(pool=[user_code(MODELS, "too_few")])
    assert trainings == []


def test_a_candidates_early_stop_does_not_end_the_search(searcher):
    leaderboard = searcher.grow(generator="simple", patience=2, epochs=500, iterations=3, learning_rate=0.2)
    assert [each.iteration for each in leaderboard.rounds] == [0, 1, 2, 3]
    assert {entry.history.stop_reason for entry in leaderboard.entries[1:]} == {"stopped early: no gain in 2 epochs"}


def test_the_simple_generator_offers_the_newest_depth_and_one_more(searcher, by_depth):
    leaderboard = searcher.grow(by_depth, generator="simple", strategies=["grow"])
    assert [entry.name for entry in leaderboard.entries[1:]] == [
        "1-linear",
        "1-1_layer_dnn",
        "2-1_layer_dnn",
        "2-2_layer_dnn",
    ]
    assert [len(each.weights) for each in leaderboard.rounds] == [1, 2, 3]


def test_a_larger_lambda_gives_a_simpler_ensemble(searcher, by_depth):
    def complexity(strength):
        leaderboard = searcher.grow(by_depth, generator="simple", **{"lambda": strength})
        return sum(
            entry.complexity * leaderboard.rounds[-1].weights.get(entry.name, 0) for entry in leaderboard.entries
        )

    assert complexity(0) > complexity(0.2) > complexity(50) == 0


@pytest.mark.parametrize(("strategy", "members"), [("solo", 1), ("all", 3)])
def test_strategies_decide_the_ensembles_size(searcher, by_depth, strategy, members):
    leaderboard = searcher.grow(by_depth, generator="simple", strategies=[strategy], iterations=1, select_by="accuracy")
    assert len(leaderboard.rounds[-1].weights) == members


def test_the_search_stops_when_nothing_gains_unless_growth_is_forced(searcher, by_depth):
    hopeless = {"generator": "simple", "beta": 50, "strategies": ["grow"]}
    stopped = searcher.grow(by_depth, stop_after=1, **hopeless)
    assert (len(stopped.rounds), list(stopped.rounds[-1].weights)) == (2, ["train"])
    assert "no gain" in stopped.stop_reason
    assert len(searcher.grow(by_depth, force_growth=True, **hopeless).rounds[-1].weights) == 3


def test_members_of_zero_weight_are_not_exported(searcher):
    model, leaderboard, _ = searcher.run(
        generator="simple", strategies=["all"], iterations=1, beta=0.1, mixture="vector"
    )
    weights = leaderboard.rounds[-1].weights
    assert model.members == [name for name, weight in weights.items() if weight] != list(weights)
    assert_export_matches_the_leaderboard(model, leaderboard, searcher.held_out)


def test_stacked_candidates_read_earlier_members_hidden_layers(searcher):
    model, leaderboard, _ = searcher.run(generator="stacked", strategies=["all"], mixture="mean", force_growth=True)
    sizes = {entry.name: entry.parameters for entry in leaderboard.entries}
    # The second layer reads its own 128 units and the first layers of both earlier members.
    assert sizes["2-2_layer_stacked"] - sizes["1-2_layer_stacked"] == 2 * 128 * 128
    assert_export_matches_the_leaderboard(model, leaderboard, searcher.held_out)


class WithoutDetails(progress.Listener):
    def detail(self, text):
        pass


def test_a_time_limit_on_the_first_model_is_reported_without_verbose(rings, trained, capsys):
    with progress.listening(WithoutDetails()):
        trained(rings[0], epochs=10**6, time_limit=0.001)
    assert TIME_IS_UP in capsys.readouterr().err


def test_a_time_limit_is_reported_and_still_exports_the_best_so_far(searcher, capsys):
    with progress.listening(WithoutDetails()):
        model, leaderboard, _ = searcher.run(epochs=10**6, patience=10**6, iterations=50, time_limit=7)
    assert f"Search ended: {TIME_IS_UP}" in capsys.readouterr().err
    assert leaderboard.stop_reason == TIME_IS_UP
    assert_export_matches_the_leaderboard(model, leaderboard, searcher.held_out)


def test_folds_add_logits_of_train_rows_that_the_network_never_saw(make_records, trained, tmp_path_factory):
    random = np.random.default_rng(0)
    noise, coins = random.normal(size=(80, 200)), random.integers(2, size=80)
    # The eval split repeats the train split, so that only out-of-fold logits can show that nothing was learnt.
    records, held_out = make_records(
        {"x": np.tile(noise, (2, 1)), "y": np.tile(coins, 2)}, "binary", [0, 1], eval_rows=80
    )
    start = {"epochs": 20}
    searcher = Searcher(records, held_out, trained(records, **start), tmp_path_factory)
    assert searcher.grow(train=start, iterations=0).entries[0].loss < 0.25
    leaderboard = searcher.grow(train=start, iterations=1, epochs=1, folds=3, generator="simple")
    assert leaderboard.held_out_rows == 160
    assert leaderboard.entries[0].loss > 0.4


def test_replay_trains_the_found_members_and_no_others_on_new_data(found, make_records, trained, tmp_path_factory):
    points = np.random.default_rng(1).normal(size=(400, 3))
    records, held_out = make_records({"point": points, "y": points[:, 0] * points[:, 1]}, "regression")
    searcher = Searcher(records, held_out, trained(records, **START), tmp_path_factory)
    _, leaderboard, _ = searcher.run(replay=str(found[2]), iterations=9)
    assert list(leaderboard.rounds[-1].weights) == found[0].members
    assert {entry.name for entry in leaderboard.entries} == {"train", *found[0].members}


def test_parallel_tasks_pick_the_ensemble_of_the_single_task(found, searcher, tmp_path, trainings):
    known = []
    for iteration in (1, 2):
        slots = [Candidates(tmp_path / f"{iteration}-{slot}") for slot in (0, 1)]
        for slot, output in enumerate(slots):
            settings = CandidateTaskSettings(**QUICK, **NETWORKS, bias=True, parallel=2, iteration=iteration, slot=slot)
            train_candidates(searcher.records, searcher.start, output, settings, known)
            assert len(trainings) == 2 * iteration + slot - 1
        select_candidate(
            searcher.records, searcher.start, selected := Candidates(tmp_path / str(iteration)), settings, known + slots
        )
        known = [selected]
    assert Leaderboard.read(selected).rounds[-1].weights == found[1].rounds[-1].weights
    assert len(trainings) == 4


def test_a_task_requires_no_more_gpus_than_it_is_given():
    one, three = (CandidateTaskSettings(gpu={"count": count, "required": True}) for count in (1, 3))
    assert [each.gpu.required for each in (one.given_gpus(1), one.given_gpus(0), three.given_gpus(1))] == [
        True,
        False,
        False,
    ]
