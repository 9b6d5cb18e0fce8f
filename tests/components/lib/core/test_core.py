import json
import math

import pytest

from shapeline.components import DataError, ModelError, SpecError
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import Contract, class_name
from shapeline.components.lib.core.faults import Fault, FaultExample, Place, merge_faults
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import code_digest, load_function, split_reference
from shapeline.components.lib.core.versioned_json import Stored


def test_a_failed_write_leaves_the_earlier_file_and_folder_whole(tmp_path):
    file = Location(tmp_path / "folder" / "file")
    file.write_text("earlier")
    with pytest.raises(OSError, match="full"), file.open_write() as stream:
        stream.write(b"half")
        raise OSError("full")
    with pytest.raises(OSError, match="full"), file.parent.local_output() as folder:
        (folder / "file").write_text("half")
        raise OSError("full")
    assert (Location(tmp_path).files(), file.read_text()) == ([file], "earlier")


def test_a_folder_is_replaced_on_a_mounted_bucket(tmp_path, mounted_bucket):
    model, mine = Location(tmp_path / "model"), Location(tmp_path / "mine/file")
    (model / "earlier").write_text("")
    mine.write_text("")
    with model.local_output() as folder:
        Location(folder / "saved_model/variables/index").write_text("new")
        Location(folder / "link").link_to(mine.parent)
    assert (Location(tmp_path).names(), model.names()) == (["mine", "model"], ["link", "saved_model"])
    assert (model / "saved_model/variables/index").read_text() == "new"
    assert (model / "link/file").resolved() == mine.resolved()


def test_an_unknown_scheme_is_refused():
    with pytest.raises(SpecError, match="local path"):
        Location("ftp://127.0.0.1/data.csv")


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [(json.dumps({"format_version": 99}), SpecError, "newer Shapeline"), ('{"format_ver', DataError, "damaged")],
)
def test_a_stored_file_that_cannot_be_read_says_why(tmp_path, content, error, message):
    (tmp_path / Contract.file_name).write_text(content)
    with pytest.raises(error, match=message):
        Contract.read(Location(tmp_path))


@pytest.mark.parametrize(
    "content", [{"format_version": 1, "metres": 2}, {"format_version": 2, "cm": 200}, {"format_version": 4, "mm": 2000}]
)
def test_an_older_file_is_upgraded_through_each_later_version_also_inside_another(content):
    class Length(Stored):
        upgrades = {1: lambda old: {"cm": old["metres"] * 100}, 3: lambda old: {"mm": old["cm"] * 10}}
        format_version: int = 4
        mm: int

    class Box(Stored):
        width: Length

    assert Length.model_validate(content) == Box.model_validate({"width": content}).width == Length(mm=2000)


def test_a_class_has_one_name_however_it_was_stored():
    assert {class_name(value) for value in (1, 1.0, "1", b"1")} == {"1"}


def test_faults_add_up_across_parts():
    def fault(row):
        seen = [FaultExample(place=Place(file="a.csv", row=row), found="'12a'")]
        words = {"problem": "is no number", "expected": "a number", "fix": "correct it"}
        return Fault(column="n", reason="not_a_number", **words, rows=1, examples=seen)

    [merged] = merge_faults(map(fault, range(1000, 1007)))
    assert "Feature 'n' is no number in 7 of 2,145 rows." in merged.describe(2145)
    assert "a.csv, line 1,004\n            and 2 more" in merged.describe(2145)


@pytest.mark.parametrize("options", [[], ["--runner=DirectRunner"]])
def test_pieces_give_results_in_order_and_a_workers_message_as_it_was(tmp_path, options):
    scratch, beam = Location(tmp_path), BeamSettings(options=options)
    assert map_pieces("roots", math.sqrt, [9, 1, 4], float, scratch, beam) == [3, 1, 2]
    with pytest.raises(SpecError, match=r"^Cannot open ftp://"):
        map_pieces("opening", Location, ["ftp://127.0.0.1"], str, scratch, beam)
    assert scratch.files() == []


def test_user_code_is_known_by_its_content_and_its_neighbours(tmp_path):
    (tmp_path / "main.py").write_text("from sizes_beside import WIDTH\ndef build(): return WIDTH")
    reference, digests = f"{tmp_path}/main.py:build", set()
    for width in (8, 16):
        (tmp_path / "sizes_beside.py").write_text(f"WIDTH = {width}")
        digests.add(code_digest(reference))
        assert load_function(reference)() == width
    assert len(digests) == 2


def test_faulty_user_code_is_named_with_its_line(tmp_path):
    (tmp_path / "main.py").write_text("\n1 / 0")
    with pytest.raises(ModelError, match=r"ZeroDivisionError at main\.py, line 2"):
        load_function(f"{tmp_path}/main.py:build")
    with pytest.raises(ValueError, match=r"file\.py:function"):
        split_reference("main.build")


def test_faults_that_were_stored_without_a_reason_are_added_up_by_their_problem():
    problems = ["is not a number", "has the wrong shape", "is not a number"]
    faults = [Fault(column="x", problem=each, expected="", fix="", rows=1, examples=[]) for each in problems]
    assert [(each.problem, each.rows) for each in merge_faults(faults)] == [(problems[0], 2), (problems[1], 1)]
