"""Following a `push.to` folder, one look at a time."""

import gc
import logging
import shutil
import weakref
from pathlib import Path

import pytest

from shapeline.components import ModelError, SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.commands import roll_back
from shapeline.components.push.commit import open_for_push, prune
from shapeline.pipelines.serving.follower import open_model
from shapeline.pipelines.serving.log import log
from shapeline.pipelines.serving.metrics import Metrics
from tests.fixtures.projects import PENGUINS
from tests.fixtures.scoring import read_rows
from tests.fixtures.web_server import as_body, push_with_bias, wait_until


class Watched:
    def __init__(self, folder):
        self.metrics = Metrics()
        self.source = open_model(Location(folder), self.metrics)

    def look(self):
        self.source.check()
        return self.state()

    def state(self):
        """Give the version in service, whether it is the newest, and how many versions were refused."""
        assert self.value("model_version") == self.source.model.version
        return self.source.model.version, self.value("model_is_newest"), self.value("refused_versions_total")

    def value(self, name):
        return self.metrics.registry.get_sample_value(f"shapeline_{name}")


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return lambda: [record.getMessage() for record in caplog.records if record.name == log.name]


def test_a_damaged_version_is_refused_once_and_taken_when_it_is_mended(pushed_versions, logged):
    watched = Watched(pushed_versions)
    graph = Path((push_with_bias(pushed_versions / "1", pushed_versions, 1) / "saved_model.pb").uri)
    whole = graph.read_bytes()
    graph.write_bytes(whole[:100])
    assert [watched.look() for _ in range(3)] == [(2, 0, 1)] * 3
    assert len(logged()) == 2 and "3/saved_model.pb has changed since the push" in logged()[0]
    graph.write_bytes(whole)
    replaced = weakref.ref(watched.source.model._model)
    assert watched.look() == (3, 1, 1)
    gc.collect()
    assert replaced() is None


def test_a_withdrawn_model_is_not_served_though_the_rollbacks_version_is_damaged(pushed_versions, logged):
    watched = Watched(pushed_versions)
    roll_back(Location(pushed_versions), 1)
    (pushed_versions / "3/model.json").unlink()
    (pushed_versions / "4").mkdir()
    assert watched.look() == (1, 0, 1)
    (pushed_versions / "1/model.json").unlink()
    (pushed_versions / "4").rmdir()
    with pytest.raises(ModelError, match=r"No version in .* can be served"):
        Watched(pushed_versions)
    assert "1/model.json is missing" in logged()[-1]


def test_a_pruned_version_stays_in_service_while_the_only_other_is_damaged(pushed_versions, logged):
    watched = Watched(pushed_versions)
    Path((push_with_bias(pushed_versions / "1", pushed_versions, 1) / "model.json").uri).unlink()
    with open_for_push(Location(pushed_versions)) as target:
        prune(target, keep=1)
    assert not (pushed_versions / "2").exists() and watched.look() == (2, 0, 1)
    body = as_body({"instances": read_rows(PENGUINS)[:1]})
    assert watched.source.model.predict([body])[0].status == watched.source.model.explain(body).status == 200


def test_a_folder_to_which_nothing_was_pushed_is_refused(tmp_path):
    with pytest.raises(SpecError, match="no model has been pushed to it"):
        Watched(tmp_path)


def test_the_loaded_model_outlives_its_files_and_yields_to_a_new_folder(pushed_versions, tmp_path, logged):
    watched = Watched(pushed_versions)
    first = watched.source.model
    (pushed_versions / "2/saved_model.pb").write_bytes(b"")
    assert watched.look() == (2, 1, 0)
    moved = shutil.move(pushed_versions, tmp_path / "moved")
    assert watched.look() == (2, 0, 0) and watched.source.model is first and "has no versions" in logged()[-1]
    for bias in (1, 2):
        push_with_bias(moved / "1", pushed_versions, bias)
    assert watched.look() == (2, 1, 0)
    assert watched.source.model.card.bias[0] == pytest.approx(first.card.bias[0] + 2)


def test_one_version_or_a_run_is_served_as_it_is(pushed_versions, first_run):
    sources = [Watched(path).source for path in (pushed_versions / "1", first_run.out)]
    assert [(each.spec_name, each.model.version) for each in sources] == [("penguins", 1), ("penguins", 0)]


def test_a_bucket_through_a_push_an_outage_and_a_rollback(pushed_versions, each_bucket, proxy, logged):
    def look_until_read():
        """A busy store may time out, and the server then looks again too."""
        wait_until(watched.source.check)
        return watched.state()

    folder = Location(f"{each_bucket.uri}/models")
    push_with_bias(pushed_versions / "1", folder, 0)
    watched = Watched(folder)
    each_bucket.put("models/2/model.json", (pushed_versions / "1/model.json").read_bytes())
    assert look_until_read() == (1, 0, 0) and "the push of version 2 has not finished" in logged()[-1]

    push_with_bias(pushed_versions / "1", folder, 1)
    errors, lines = watched.value("storage_errors_total"), len(logged())
    # The client would retry a 503 for a long while.
    proxy.fail(r"GET .*/3/variables/variables", 403)
    assert [watched.look() for _ in range(2)] == [(1, 0, 0)] * 2 and watched.value("storage_errors_total") == errors + 2
    assert ["cannot be read" in line for line in logged()[lines:]] == [True]
    proxy.recover()
    assert look_until_read() == (3, 1, 0)

    downloads = proxy.fail(r"GET .*/models/\d+/\w+\.", lambda: None)
    assert look_until_read() == (3, 1, 0) and downloads == []
    roll_back(folder, 1)
    assert look_until_read() == (4, 1, 0) and downloads
