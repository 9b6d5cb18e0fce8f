import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset import joining

CELLS = ["1", "2.5", "2,5", "1.234", "1,234", "", "NA", "x", "03/04/2021", "13/04/2021", "04/13/2021"]


def outcome(run_ingest, folder, ignoring=(), **settings):
    """Give all that a table says of its rows, apart from how they are cut into parts."""
    try:
        result = run_ingest(folder, **settings)
    except DataError as error:
        return str(error).splitlines()[0]
    index = result.index
    rows = {split: result.table(split).to_pylist() for split in index.rows_read if index.parts_of(split)}
    unreadable = "".join((result.folder / path).read_text() for path in index.unreadable_files)
    return json.dumps(rows), unreadable, index.model_dump(exclude={"parts", "unreadable_files", *ignoring})


def joined_and_alone(run_ingest, folder, **settings):
    joined = outcome(run_ingest, folder, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joining, "MOST_FILES_JOINED", 1)
        return joined, outcome(run_ingest, folder, **settings)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_small_files_share_parts_and_give_what_they_would_alone(tmp_path, run_ingest, suffix):
    (folder := tmp_path / "in").mkdir()
    for file in range(30):
        ids = range(10 * file, 10 * file + 10)
        rare = "abc"[file % 3] if file % 4 else None
        frame = pd.DataFrame({"id": ids, "x": [n / 4 for n in ids], "rare": rare})
        path = folder / f"{file:02}.{suffix}"
        if suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)

    assert len(run_ingest(folder, split={}).index.parts) == 3
    joined, alone = joined_and_alone(run_ingest, folder, split={})
    assert joined == alone


def test_faults_and_notes_of_joined_files_name_their_own_file_and_line(tmp_path, save, run_ingest):
    rows = "".join(f"{n},{n}\n" for n in range(30))
    for name, more in {"1": "", "2": "7,oops\n1,2,3\n", "4": "Total,435\n"}.items():
        save(f"a,b\n{rows}{more}", f"in/{name}.csv")
    save("a,b\n", "in/3.csv")

    index = run_ingest(tmp_path / "in").index
    assert len(index.parts) == 1
    places = [(each.place.file[-5:], each.place.row) for fault in index.faults for each in fault.examples]
    assert places == [("2.csv", 32), ("2.csv", 33)]
    assert [note for note in index.notes if "4.csv: skipped line 32" in note]
    joined, alone = joined_and_alone(run_ingest, tmp_path / "in")
    assert joined == alone


def test_a_file_of_bad_rows_alone_is_accounted_for(tmp_path, save, run_ingest):
    save("a,b\n1,2\n3,4\n", "in/1.csv")
    save("b,a\n5\n", "in/2.csv")
    index = run_ingest(tmp_path / "in").index
    assert (index.rows_read, index.unreadable_rows) == ({"train": 3}, {"train": 1})


def test_a_split_of_equal_rows_is_the_same_for_joined_files(tmp_path, save, run_ingest):
    for file in range(8):
        save("a,b\n" + "1,2\n3,4\n" * 10, f"in/{file}.csv")
    joined, alone = joined_and_alone(run_ingest, tmp_path / "in", split={})
    assert "taken for different cases" in joined[2]["notes"][0]
    assert joined == alone


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), min_size=1, max_size=2), min_size=2, max_size=3),
    st.sampled_from(";,"),
)
@example([[("1.234", "2.5")], [("1.234", "2,5")]], ";")
@example([[("1", "1.234")], [("1", "1,234")]], ";")
@example([[("1,234", "2,5")], [("1,234", "1")]], ",")
@example([[("1,234", "2.5")], [("1,234", "1")]], ";")
@example([[("03/04/2021", "13/04/2021")], [("03/04/2021", "04/13/2021")]], ",")
@example([[("03/04/2021", "13/04/2021")], [("03/04/2021", "")]], ",")
def test_each_file_keeps_its_own_decimal_mark_and_order_of_dates(tmp_path_factory, run_ingest, files, separator):
    folder = tmp_path_factory.mktemp("in")
    for number, rows in enumerate(files):
        frame = pd.DataFrame(rows, columns=["a", "b"]).assign(id=number)
        frame.to_csv(folder / f"{number}.csv", sep=separator, index=False)
    # A few numbers in a column of text may show a file's mark, where among all the files' rows they are too few to.
    joined, alone = joined_and_alone(run_ingest, folder, ignoring=["reading"])
    assert joined == alone
