"""A plug-in family takes part in all of a search."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from shapeline.components import ModelError, SpecError, load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.types import Model
from shapeline.components.lib.families import BUILT_IN, load_family
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.learner import SearchSoFar
from shapeline.components.search.generators import generator_for
from shapeline.components.search.refit import refit_model
from shapeline.components.search.replay import Architecture
from shapeline.components.search.settings import BUILT_IN_FAMILIES, SearchOptions, SearchSettings
from shapeline.components.search.step import search
from tests.fixtures.plugin_families import Ridge

RIDGE = "tests.fixtures.plugin_families:Ridge"
START = {"epochs": 1}
QUICK = {"train": START, "epochs": 1, "iterations": 1, "folds": 3, "strategies": ["solo"]}


@dataclass(frozen=True)
class Crashing(Ridge):
    family = "crashing"

    @classmethod
    def propose(cls, search):
        return [("crashing", cls())]

    def fit(self, train, seed):
        train.targets[:] = 0
        raise ValueError("singular")


@pytest.fixture(scope="module")
def line(make_records, trained):
    x = np.random.default_rng(0).normal(size=(200, 3))
    records, _ = make_records({"x": x, "y": x @ [3, -2, 1] + 10}, "regression")
    return records, trained(records, **START)


def test_a_plug_in_wins_a_search_and_is_cached_exported_and_replayed(line, register_family, tmp_path, monkeypatch):
    register_family(ridge=RIDGE, crashing=f"{__name__}:Crashing")
    fitted_rows, fit = [], Ridge.fit
    monkeypatch.setattr(
        Ridge, "fit", lambda self, train, seed: fitted_rows.append(len(train.targets)) or fit(self, train, seed)
    )

    def run(name, **arguments):
        settings = SearchSettings(**QUICK, families=["crashing", "ridge"])
        search(*line, model := Model(tmp_path / name), settings, workspace=str(tmp_path / "work"), **arguments)
        return model

    found = run("found")
    entries = {entry.name: entry for entry in Leaderboard.read(found).entries}
    assert (entries["1-ridge"].outcome, entries["1-ridge"].parameters) == ("won", 4)
    assert entries["1-ridge"].loss < 0.01, "the scaling of the inputs bends the line a little"
    assert entries["1-ridge"].reason.startswith("lowered the objective from ")
    assert entries["1-crashing"].outcome == "failed" and "ValueError: singular" in entries["1-crashing"].reason
    replayed = run("replayed", replay=str(found))
    assert sorted(fitted_rows) == [106, 107, 107, 160], "three folds and the train split, and then the cache has it"

    register_family()
    rows = {"x": np.array([[1.0, 0, 0], [0, 1, 1]])}
    for model in (load_model(replayed), load_model(found, member="1-ridge")):
        assert model.members == ["1-ridge"]
        np.testing.assert_allclose(model.predict(rows)["prediction"], [13, 9], atol=0.3)
    with pytest.raises(SpecError, match="'ridge', whose plug-in is not installed"):
        search(*line, Model(tmp_path / "again"), SearchSettings(**QUICK), replay=str(found))


def test_a_plug_in_is_refitted_on_all_rows_if_it_is_still_installed(make_records, trained, register_family, tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    records, _ = make_records({"x": x, "y": 3 * x}, "regression", test_rows=20)
    start, judged = trained(records, **START), Model(tmp_path / "judged")
    register_family(ridge=RIDGE)
    search(records, start, judged, SearchSettings(**QUICK | {"folds": 1}, families=["ridge"]))
    judged.copy_to(Model(tmp_path / "refit"))
    refit_model(records, start, judged, tmp_path / "refit", SearchSettings(**QUICK))
    assert load_model(tmp_path / "refit").card.refit.rows == 200
    register_family()
    with pytest.raises(SpecError, match="'ridge', whose plug-in is not installed"):
        refit_model(records, start, judged, tmp_path / "refit", SearchSettings(**QUICK))


def test_a_plug_in_is_not_proposed_or_replayed_on_a_task_that_it_lacks(register_family, rings, open_data):
    register_family(ridge=RIDGE)
    with open_data(rings[0]) as data:
        so_far = SearchSoFar(1, data.summary, [], [], [], {}, 1.0)
        for task, is_proposed in (("regression", True), ("multiclass", False)):
            head = replace(data.head, task=TASKS[task])
            assert ("ridge" in dict(generator_for(SearchOptions(), head, 0)(so_far))) == is_proposed
        with pytest.raises(ModelError, match="does not support a multiclass task"):
            Ridge().check(data)


def test_the_spec_names_any_family_without_importing_it(register_family):
    assert tuple(BUILT_IN) == BUILT_IN_FAMILIES
    register_family(ridge="no_such_module:Ridge")
    assert SearchOptions(families=["trees", "ridge"]).families == ("trees", "ridge")
    with pytest.raises(ValidationError, match=r"'rigde' is neither .* installed plug-in; did you mean 'ridge'"):
        SearchOptions(families=["rigde"])


@pytest.mark.parametrize("target", [RIDGE, "json:dumps"])
def test_an_entry_point_must_be_the_family_of_its_name(register_family, target):
    register_family(lasso=target)
    with pytest.raises(SpecError, match="subclass of Learner with family = 'lasso'"):
        load_family("lasso")


def test_a_version_2_architecture_opens_without_its_plug_in_and_replays_with_it(register_family):
    [member] = Architecture.at(str(Path(__file__).with_name("version_2"))).members
    with pytest.raises(SpecError, match="plug-in is not installed"):
        member.learner({})
    register_family(ridge=RIDGE)
    assert member.learner({}) == Ridge(0.5)
    with pytest.raises(SpecError, match="does not accept the stored design"):
        member.model_copy(update={"design": {"penalty": "high"}}).learner({})
