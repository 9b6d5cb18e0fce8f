"""The default search: folds over train and eval, pruning, and the refit on all rows."""

import catboost
import joblib
import numpy as np
import pyarrow as pa
import pytest

from shapeline.components import ModelError, load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.types import Candidates, Model
from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.families.linear.estimator import LinearEstimator
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.trees import learner as trees
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.training.estimator import TIME_IS_UP, Outcome
from shapeline.components.lib.training.folds import Fold
from shapeline.components.lib.training.row_store import TARGET, size_of
from shapeline.components.search import adanet, placement
from shapeline.components.search.cross_validation import FoldPlan, plan_folds
from shapeline.components.search.settings import CandidateTaskSettings, SearchSettings
from shapeline.components.search.step import search, select_candidate, train_candidates

START = {"epochs": 6}
QUICK = {"train": START, "epochs": 6, "iterations": 1, "folds": 3}


@pytest.fixture(autouse=True, scope="module")
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        short = [each.model_copy(update={"duration": 0.1}) for each in trees.SYMMETRIC_DESIGNS]
        patch.setattr(trees, "SYMMETRIC_DESIGNS", short)
        yield


@pytest.fixture(scope="module")
def make(make_records):
    """Make records as ingest would have split them. The eval split stands in for a test split too."""

    def make(x, y, eval_split="random"):
        records, _ = make_records({"a": x[:, 0], "b": x[:, 1], "y": y}, "regression")
        manifest = Manifest.read(records)
        manifest.eval_split, manifest.splits["test"] = eval_split, manifest.splits["eval"]
        manifest.write(records)
        return records

    return make


@pytest.fixture(scope="module")
def checkers(make, trained):
    """A label with steps, which suits trees and no line, plus a slope, which suits networks."""
    x = np.random.default_rng(0).normal(size=(600, 2))
    records = make(x, np.sign(x[:, 0] * x[:, 1]) + x[:, 0] ** 2)
    return records, trained(records, **START)


@pytest.fixture(scope="module")
def found(checkers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    search(*checkers, Model(folder / "model"), SearchSettings(**QUICK), workspace=str(folder / "work"))
    return Model(folder / "model"), str(folder / "work")


@pytest.fixture
def fits(monkeypatch):
    jobs, train = [], placement.train_job
    monkeypatch.setattr(placement, "train_job", lambda data, job, *more: jobs.append(job) or train(data, job, *more))
    return jobs


def grown(checkers, workspace="", **settings):
    with adanet.open_search(*checkers, SearchSettings(**QUICK | settings), (), workspace) as opened:
        opened.grow()
        return opened.leaderboard


def test_folds_hold_out_every_row_once_and_keep_equal_rows_together(make, open_data):
    ids = np.r_[np.arange(300.0), np.arange(100.0), 1000 + np.arange(100.0)]
    with open_data(make(np.c_[ids, ids], ids)) as data:
        folds = [data.select(Fold(number, 4, True), data.prepared) for number in range(1, 5)]
        labels = [(set(each.train.whole()[TARGET][:, 0]), set(each.held_out[TARGET][:, 0])) for each in folds]
        assert all(len(inside | outside) == 400 and not inside & outside for inside, outside in labels)
        assert sum(size_of(each.held_out) for each in folds) == 400
        assert np.ptp([np.mean(list(outside)) for _, outside in labels]) < 0.05
        assert data.select("all", data.prepared).train.count == 500
        beside_eval = data.select(Fold(1, 4, False), data.prepared)
        assert set(beside_eval.train.whole()[TARGET][:, 0]) == labels[0][0] - set(data.prepared.held_out[TARGET][:, 0])


def with_roles(records, **roles):
    manifest = Manifest.read(records)
    manifest.contract = manifest.contract.model_copy(update=roles)
    manifest.write(records)
    return records


def test_under_a_split_by_time_a_fold_is_one_period(make, open_data):
    days = np.random.default_rng(0).permutation(np.arange(500) % 30.0)
    with open_data(with_roles(make(np.c_[days, np.arange(500)], days), split_time="a")) as data:
        for number in (1, 2, 3):
            held_out = data.fold_groups.held_out_rows(Fold(number, 3, False))
            assert held_out.tolist() == np.flatnonzero(days[:400] // 10 == number - 1).tolist()


def test_with_a_key_and_a_small_eval_file_the_held_out_errors_are_those_of_new_keys(make, trained, tmp_path):
    random, keys = np.random.default_rng(0), np.arange(500) // 10
    records = make(np.c_[keys, random.normal(size=500)], random.normal(size=50)[keys], eval_split=None)
    start = trained(with_roles(records, split_key="a"), **START)
    search(records, start, model := Model(tmp_path / "model"), SearchSettings(**QUICK, families=["trees"]))
    held_out = HeldOut.read(model)
    assert len(held_out) == 500
    # Nothing tells a new key's label, which is standard normal. Random folds give 0.3.
    assert np.std(held_out.outputs[:400] - held_out.labels[:400]) > 0.8


@pytest.mark.parametrize(
    ("cause", "message"),
    [("(Error 28: No space left on device) util/system/file.cpp", "machine failed"), ("std::bad_alloc", "Memory ran")],
)
def test_a_fault_of_the_machine_stops_the_search_and_is_not_stored(checkers, tmp_path, monkeypatch, cause, message):
    def fail(*_arguments, **_options):
        raise catboost.CatBoostError(cause)

    options = {"families": ["trees"], "folds": 1}
    with monkeypatch.context() as patch, pytest.raises(ShapelineError, match=message) as raised:
        patch.setattr(catboost.CatBoost, "save_model", fail)
        grown(checkers, str(tmp_path), **options)
    assert raised.value.exit_status == 2
    assert "failed" not in {entry.outcome for entry in grown(checkers, str(tmp_path), **options).entries}


@pytest.mark.parametrize(
    ("eval_split", "settings", "expected"),
    [
        ("random", {}, FoldPlan(train_folds=5, eval_is_a_fold=True, refits=True)),
        ("random", {"time_limit": 5}, FoldPlan(refits=True)),
        ("random", {"folds": 1}, FoldPlan(refits=True)),
        ("random", {"train_on_eval": False}, FoldPlan(train_folds=3)),
        ("random", {"generator": "simple"}, FoldPlan(train_folds=3)),
        ("random", {"max_steps": 10}, FoldPlan()),
        ("time", {}, FoldPlan(refits=True)),
        ("key", {}, FoldPlan(train_folds=5, eval_is_a_fold=True, refits=True)),
        (None, {}, FoldPlan(train_folds=3, refits=True)),
    ],
)
def test_the_folds_suit_how_the_eval_split_was_made(checkers_data, monkeypatch, eval_split, settings, expected):
    monkeypatch.setattr(checkers_data.manifest, "eval_split", eval_split)
    assert plan_folds(checkers_data, SearchSettings(**settings), Outcome(seconds=1)) == expected


@pytest.fixture(scope="module")
def checkers_data(checkers, open_data):
    with open_data(checkers[0]) as data:
        yield data


def test_costly_networks_get_folds_only_when_there_is_time(checkers_data):
    costly = Outcome(parameters=10**6, history={"steps": 1000, "batch_size": 256}, seconds=40)
    assert plan_folds(checkers_data, SearchSettings(), costly) == FoldPlan(refits=True)
    assert plan_folds(checkers_data, SearchSettings(time_limit="10m"), costly).train_folds == 5


def test_the_eval_split_stays_unseen_when_the_metrics_will_be_its_own(checkers_data, monkeypatch):
    monkeypatch.delitem(checkers_data.manifest.splits, "test")
    assert not plan_folds(checkers_data, SearchSettings(), Outcome(seconds=1)).refits


def test_every_row_judges_and_the_held_out_loss_is_what_new_rows_get(found):
    leaderboard, held_out = Leaderboard.read(found[0]), HeldOut.read(found[0])
    assert leaderboard.held_out_rows == len(held_out) == 600
    x = np.random.default_rng(1).normal(size=(3000, 2))
    errors = load_model(found[0]).predict({"a": x[:, 0], "b": x[:, 1]})["prediction"] - np.sign(x[:, 0] * x[:, 1])
    claimed = np.abs(held_out.outputs - held_out.labels).mean()
    assert np.abs(errors - x[:, 0] ** 2).mean() == pytest.approx(claimed, rel=0.25)
    assert claimed < 0.4


def test_a_harmful_candidate_gets_one_fold_and_won_means_exported(found, checkers, fits, monkeypatch):
    monkeypatch.setattr(LinearEstimator, "logits", lambda estimator, rows: -rows[TARGET])
    entries = {entry.name: entry for entry in grown(checkers, epochs=1).entries}
    assert "first fold" in entries["1-linear"].reason
    assert [job.rows for job in fits if job.name == "1-linear"] == [None]
    assert {job.rows for job in fits if job.name == "1-trees-depth6"} == {None, Fold(1, 2, True), Fold(2, 2, True)}
    assert {job.rows for job in fits if job.name == "train"} == {Fold(1, 2, True), Fold(2, 2, True)}, (
        "train's own fit is a fold"
    )
    entries = {entry.name: entry for entry in Leaderboard.read(found[0]).entries}
    assert {name for name, entry in entries.items() if entry.outcome == "won"} == set(load_model(found[0]).members)
    assert all(entry.weight for entry in entries.values() if entry.outcome == "won")


def test_no_result_depends_on_the_number_of_cores(found, checkers, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    assert grown(checkers).rounds[-1].weights == Leaderboard.read(found[0]).rounds[-1].weights


def test_on_small_data_a_networks_folds_share_its_compiled_estimator(checkers, monkeypatch):
    seeds, estimator = [], NetworkLearner.estimator
    monkeypatch.setattr(NetworkLearner, "estimator", lambda *given: seeds.append(given[2]) or estimator(*given))
    leaderboard = grown(checkers, families=["networks"], epochs=1, force_growth=True)
    assert len(seeds) == len(set(seeds)) == len(leaderboard.entries)


def test_a_rerun_and_a_replay_fit_nothing_again(found, checkers, fits, tmp_path):
    replayed = Model(tmp_path / "model")
    assert grown(checkers, found[1]).rounds[-1].weights == Leaderboard.read(found[0]).rounds[-1].weights
    search(*checkers, replayed, SearchSettings(**QUICK), [Candidates(found[1])], replay=str(found[0]))
    assert fits == []
    rows = pa.table({"a": [0.5, -1], "b": [1.0, 1]})
    np.testing.assert_allclose(load_model(replayed).logits(rows), load_model(found[0]).logits(rows), atol=1e-3)


def test_parallel_tasks_pick_the_ensemble_of_the_single_task(found, checkers, tmp_path, fits):
    slots = [Candidates(tmp_path / str(slot)) for slot in (0, 1)]
    for slot, output in enumerate(slots):
        train_candidates(*checkers, output, CandidateTaskSettings(**QUICK, parallel=2, slot=slot))
    fits.clear()
    select_candidate(*checkers, selected := Candidates(tmp_path / "selected"), CandidateTaskSettings(**QUICK), slots)
    assert Leaderboard.read(selected).rounds[-1].weights == Leaderboard.read(found[0]).rounds[-1].weights
    assert fits == []


def test_after_a_split_by_time_the_export_knows_the_latest_rows(make, trained, tmp_path):
    x = np.c_[np.arange(300.0), np.random.default_rng(0).normal(size=300)]
    records = make(x, x[:, 1] + 5 * (x[:, 0] >= 100) + 3 * (x[:, 0] >= 250), "time")
    settings = SearchSettings(**QUICK | {"folds": None}, families=["trees"], mixture="mean")

    def latest(name, settings):
        search(records, start, Model(tmp_path / name), settings)
        model = load_model(tmp_path / name)
        assert all("trees" in member for member in model.members)
        return model.predict({"a": [299.0], "b": [0.0]})["prediction"][0]

    start = trained(records, **START)
    assert latest("refitted", settings) == pytest.approx(8, abs=0.6)
    assert latest("not", settings.model_copy(update={"train_on_eval": False, "folds": 1})) < 6


def test_families_that_do_not_suit_the_data_are_refused(checkers, tmp_path):
    with pytest.raises(ModelError, match="families leaves it out"):
        search(*checkers, Model(tmp_path / "model"), SearchSettings(**QUICK, families=["kernels"]))


def test_a_time_limit_is_used_and_not_ended_by_idle_iterations(checkers, monkeypatch):
    left = iter([60] * 12)
    monkeypatch.setattr(adanet.Trainer, "time_to_train", lambda trainer: next(left, 0))
    leaderboard = grown(checkers, iterations=None, folds=1, epochs=1, time_limit=600, beta=50, families=["networks"])
    assert leaderboard.stop_reason == TIME_IS_UP and len(leaderboard.rounds) > 3
