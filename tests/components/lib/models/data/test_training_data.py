"""The train step leaves its parse for the search, which must not be able to tell."""

import numpy as np
import pytest

from shapeline.components import DataError
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.models.data import training_data


@pytest.fixture
def records(make_records):
    random = np.random.default_rng(0)
    columns = {"x": random.normal(size=60), "c": random.choice(list("abc"), 60), "y": random.integers(2, size=60)}
    return make_records(columns, "binary", (0, 1), kinds={"c": "category"})[0]


@pytest.fixture
def parses(monkeypatch):
    calls, prepare = [], training_data._prepare
    monkeypatch.setattr(training_data, "_prepare", lambda *given: calls.append(given) or prepare(*given))
    return calls


def test_the_parse_that_train_leaves_equals_a_fresh_one_and_serves_once(records, trained, open_data, parses):
    trained(records, epochs=1)
    with open_data(records) as shared:
        assert len(parses) == 1
        with open_data(records) as fresh:
            assert len(parses) == 2
            np.testing.assert_equal(shared.prepared.train.whole(), fresh.prepared.train.whole())
            np.testing.assert_equal(shared.prepared.held_out, fresh.prepared.held_out)
            np.testing.assert_equal(shared.raw.train.whole(), fresh.raw.train.whole())
            assert (shared.fingerprint, shared.scale) == (fresh.fingerprint, fresh.scale)


@pytest.mark.parametrize("options", [{"class_weights": "balanced"}, {"image_size": 32}])
def test_other_options_are_parsed_afresh(records, open_data, parses, options):
    with open_data(records) as data:
        data.leave_for_next_step()
    with open_data(records, **options):
        assert len(parses) == 2


def test_many_rows_are_not_left_in_memory(records, open_data, monkeypatch):
    monkeypatch.setattr(training_data, "_LEFT_BYTES", 100)
    with open_data(records) as data:
        data.leave_for_next_step()
    assert not training_data._left


def test_a_shard_that_was_damaged_between_the_steps_is_found(records, open_data):
    with open_data(records) as data:
        data.leave_for_next_step()
    shard = records / Manifest.read(records).splits["train"][0].path
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DataError), open_data(records):
        pass
