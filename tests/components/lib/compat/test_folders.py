"""Versions in format version 1, as an earlier release pushed them."""

import json
import shutil
from pathlib import Path

import pytest

from shapeline.components.lib.artifacts.versions import damaged_file
from shapeline.components.lib.core.storage import Location

RELEASED_MODEL = Path(__file__).parents[3] / "promises/version_2/model"


@pytest.fixture
def models(tmp_path):
    for number in "12":
        version = shutil.copytree(RELEASED_MODEL / "saved_model", tmp_path / "models" / number)
        shutil.copy(RELEASED_MODEL / "model.json", version)
        record = {"format_version": 1, "name": "old", "pushed": f"2024-01-0{number}T00:00:00+00:00"}
        (version / "version.json").write_text(json.dumps(record))
    return tmp_path / "models"


def test_they_are_listed_and_restored(models, shapeline, tmp_path):
    assert shapeline("rollback", models, 1).status == 0
    listed = json.loads(shapeline("versions", models, "--json").stdout)
    assert [each["state"] for each in listed] == ["replaced", "withdrawn", "in service"]
    assert (listed[1]["pushed"], listed[2]["restores"]) == ("2024-01-02T00:00:00+00:00", 1)
    assert shapeline("predict", models, RELEASED_MODEL.parent / "new.csv", "--out", tmp_path / "p.csv").status == 0
    ended = shapeline("rollback", models, 7)
    assert ended.status == 2 and "one of 1, 2, 3" in ended.stderr


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001", "model.json"]
)
def test_a_file_that_was_cut_short_is_found_without_a_seal(models, name):
    file = models / "2" / name
    file.write_bytes(file.read_bytes()[:-20])
    assert [damaged_file(Location(models / number)) for number in "12"] == [None, Location(file)]
