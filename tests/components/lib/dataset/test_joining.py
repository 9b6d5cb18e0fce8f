"""Small files that are read together give what they would alone. Ingest has tests of its own."""

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shapeline.components.lib.core.contract import ColumnReading, Feature, Reading
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset import joining
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.dataset.for_model import open_for_model
from tests.fixtures.reading import card_of

CELLS = ["1", "2.5", "2,5", "1.234", "1,234", "", "x"]
DAYS = ["03/04/2021", "13/04/2021", "04/13/2021", ""]
NUMBER, DAY = Feature(name="n", dtype="float64"), Feature(name="day", dtype="string", kind="datetime")


def joined_and_alone(read):
    joined = read()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joining, "MOST_FILES_JOINED", 1)
        return joined, read()


def as_read_for(card, folder, **more):
    try:
        opened = open_for_model(card, str(folder), **more)
    except DataError as error:
        return str(error)
    batches = list(opened.batches())
    rows = [
        (batch.place(row), cells)
        for batch in batches
        for row, cells in zip(batch.rows, batch.table.to_pylist(), strict=True)
    ]
    bad = [(batch.place(bad.row), bad.found) for batch in batches for bad in batch.bad_rows]
    return rows, bad, opened.rows, opened.notes, opened.warnings, opened.kept


@pytest.fixture
def daily_files(tmp_path, save):
    rows = "".join(f"{n},{n}\n" for n in range(30))
    for name, more in {"1": "", "2": "7,oops\n1,2,3\n", "4": "\n,\n8,\n"}.items():
        save(f"id,n\n{rows}{more}", f"in/{name}.csv")
    save("id,n\n", "in/3.csv")
    return tmp_path / "in"


def test_a_description_names_each_fault_by_its_own_file(daily_files):
    def described():
        found = describe(str(daily_files))
        rows = pa.concat_tables(found.valid_rows())
        return found.rows, found.features, found.missing, found.notes, found.faults, rows.to_pylist()

    joined, alone = joined_and_alone(described)
    assert joined == alone
    assert [(each.place.file[-5:], each.place.row) for fault in joined[4] for each in fault.examples] == [
        ("2.csv", 32),
        ("2.csv", 33),
    ]
    assert len(list(describe(str(daily_files)).valid_rows())) == 1
    with pytest.raises(DataError, match=r"2\.csv, line 32"):
        list(describe(str(daily_files)).dataset.tables())


def test_new_rows_keep_their_places(daily_files):
    card = card_of([NUMBER])
    assert len(list(open_for_model(card, str(daily_files)).batches())) == 1
    joined, alone = joined_and_alone(lambda: as_read_for(card, daily_files, keep=["id"]))
    assert joined == alone
    assert [(place.file[-5:], place.row) for place, _ in joined[1]] == [("2.csv", 32), ("2.csv", 33)]


def test_the_numbers_that_sheets_store_among_text_stay_numbers(tmp_path):
    for file in range(3):
        pd.DataFrame({"c": ["x", 7, 1.5, "y"][file:]}).to_excel(tmp_path / f"{file}.xlsx", index=False)
    card = card_of([Feature(name="c", dtype="string", kind="category")], spellings={"c": ("007", "1.50")})
    joined, alone = joined_and_alone(lambda: as_read_for(card, tmp_path))
    assert [cells["c"] for _, cells in joined[0]] == ["x", "007", "1.50", "y", "007", "1.50", "y", "1.50", "y"]
    assert joined == alone


def test_a_warning_shows_the_first_cell_whichever_piece_is_read_first(tmp_path):
    def backwards(_activity, work, pieces, _result):
        return [work(piece) for piece in reversed(pieces)][::-1]

    for file in range(3):
        pd.DataFrame({"c": [file + 1]}).to_parquet(tmp_path / f"{file}.parquet")
    card = card_of([Feature(name="c", dtype="string", kind="category")], spellings={"c": ("007",)})
    joined, alone = joined_and_alone(lambda: open_for_model(card, str(tmp_path), map_pieces=backwards).warnings)
    assert joined == alone
    assert "holds 1," in joined[0]


ROWS = st.lists(st.tuples(st.sampled_from(CELLS), st.sampled_from(DAYS)), min_size=1, max_size=2)


@given(
    st.lists(ROWS, min_size=2, max_size=3),
    st.sampled_from(";,"),
    st.sampled_from([None, ".", ","]),
    st.sampled_from([None, "day_first"]),
)
@example([[("1,234", "")], [("2.5", "")]], ",", None, None)
@example([[("1.234", "")], [("2,5", "")]], ",", ".", None)
@example([[("1", "03/04/2021")], [("1", "04/13/2021")]], ",", ".", "day_first")
def test_one_file_neither_settles_nor_casts_doubt_on_another(tmp_path_factory, files, separator, mark, order):
    folder = tmp_path_factory.mktemp("in")
    for number, rows in enumerate(files):
        frame = pd.DataFrame(rows, columns=["n", "day"]).assign(id=number)
        frame.to_csv(folder / f"{number}.csv", sep=separator, index=False)
    reading = Reading(columns={"n": ColumnReading(decimal=mark), "day": ColumnReading(date_order=order)})
    joined, alone = joined_and_alone(lambda: as_read_for(card_of([NUMBER, DAY], reading), folder))
    assert joined == alone
