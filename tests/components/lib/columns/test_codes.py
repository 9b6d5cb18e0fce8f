"""A few cells with letters make a column of categories if they are codes that recur, and are bad rows otherwise."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.dataset.for_model import open_for_model
from tests.fixtures.reading import card_of

DIAGNOSES = ["250.80", "250.83", *map(str, range(390, 690))]
AGES = list(map(str, range(18, 90)))
PRICES = [f"{cents / 100:.2f}" for cents in range(10_000)]


def mixed(numbers, others, rows=47_000, share=0.02):
    random = np.random.default_rng(0)
    return np.where(random.random(rows) < share, random.choice(others, rows), random.choice(numbers, rows)).tolist()


def as_csv(cells):
    return "x,n\n" + "".join(f"{cell},1\n" for cell in cells)


@pytest.mark.parametrize(
    ("numbers", "codes", "rows", "share"),
    [
        (DIAGNOSES, ["V57", "V58.61", "E878"], 47_000, 0.01),
        (DIAGNOSES, [f"V{code}" for code in range(10, 90)], 47_000, 0.03),
        (DIAGNOSES[:40], ["V57", "E878", "unknown"], 1000, 0.03),
        (DIAGNOSES, ["V57"], 2000, 0.01),
        (list(map(str, range(99201, 99300))), ["3074F", "G0439", "1036F"], 5000, 0.02),
    ],
)
def test_codes_that_recur_are_categories(numbers, codes, rows, share, save, read):
    cells = mixed(numbers, codes, rows, share)
    result = read(save(as_csv(cells)))
    assert (result.kinds["x"], result.values["x"]) == ("category", cells)
    assert "'x' stays text: it has codes that recur" in result.notes


@pytest.mark.parametrize(
    ("numbers", "others"),
    [
        (AGES, ["2O", "l9", "I8", "3O"]),
        (AGES, ["<5", ">90", "unknown", "refused"]),
        (AGES, ["70kg", "12K", "5 m", "1200K"]),
        (AGES, ["USD20", "EUR35"]),
        (AGES, ["E1"]),
        (AGES, [f"{letter}{age}" for letter in "ABCDEFGHJKabcdefghjk" for age in range(500)]),
        (PRICES, ["E01", "E02"]),
    ],
)
def test_typing_errors_and_stray_markers_are_bad_rows_of_a_number(numbers, others, save):
    cells = mixed(numbers, [*others, "n/a", "#DIV/0!", "?"])
    found = describe(save(as_csv(cells)))
    assert found.features[0].kind == "number"
    assert [fault.rows for fault in found.faults] == [sum(map(set(others).__contains__, cells))]


def test_an_amount_that_many_markers_make_text_is_said_to_be(save, read):
    notes = read(save(as_csv([*AGES, *["unknown"] * 8]))).notes
    assert "'x' is read as text, since 10.0% of its cells, such as 'unknown', are no numbers" in notes


def test_new_rows_without_letters_keep_their_codes(save, run_ingest):
    index = run_ingest(save(as_csv(mixed(DIAGNOSES, ["V57", "E878"])))).index
    card, new = card_of(index.features, index.reading, spellings={"x": DIAGNOSES}), as_csv(["250.80", "428"])
    for data in (save(new, "new.csv"), pd.read_csv(io.StringIO(new))):
        assert pa.concat_tables(open_for_model(card, data).tables())["x"].to_pylist() == ["250.80", "428"]
