import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeline.components.lib.columns.numbers import fits_float32
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset.describe import describe


def column(*cells):
    return "x\tn\n" + "".join(f"{cell}\t{number}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["0", "NA", "9007199254740993"], "int64", [0, None, 9007199254740993]),
        (["31", "?", "45", "", "-"], "int64", [31, None, 45, None, None]),
        (["+5", "-9223372036854775808"], "int64", [5, -(2**63)]),
        (["1", "18446744073709551615"], "uint64", [1, 2**64 - 1]),
        (["1", "18446744073709551616"], "string", ["1", "18446744073709551616"]),
        (["0.5", "9007199254740993"], "string", ["0.5", "9007199254740993"]),
        (["00501", "10001"], "string", ["00501", "10001"]),
        (["0.1", "1e3", "-inf"], "float32", [float(np.float32(0.1)), 1000, -np.inf]),
        (["1.5", "16777217.0"], "float64", [1.5, 16777217]),
        (["1700000000.123"], "float64", [1700000000.123]),
        (["1,234.50", "7"], "float32", [1234.5, 7]),
        (["1.234,50", "1.000"], "float32", [1234.5, 1000]),
        (["1,234,567", "1,000", "12,34,567"], "int64", [1234567, 1000, 1234567]),
        (["1.125", "2.500"], "float32", [1.125, 2.5]),
        (["12.5%", "50 %"], "float32", [0.125, 0.5]),
        (["$5", "-$7", "($8)", "9-"], "int64", [5, -7, -8, -9]),
        (["$5", "€7"], "string", ["$5", "€7"]),
        (["TRUE", "false", ""], "bool", [True, False, None]),
        (["yes", "no", "None", "-"], "string", ["yes", "no", "None", "-"]),
        (["1", "2", "3+", "3+", "3+"], "string", ["1", "2", "3+", "3+", "3+"]),
        (["[deleted]", "[1]"], "string", ["[deleted]", "[1]"]),
    ],
)
def test_a_column_gets_the_type_that_loses_nothing(cells, dtype, values, save, read):
    result = read(save(column(*cells)))
    assert (result.types["x"], result.values["x"]) == (dtype, values)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["2021-03-04", "", "2021-03-05 10:00:00+01:00"], ["2021-03-04", None, "2021-03-05 10:00:00+01:00"]),
        (["03/04/2021", "25/12/2021"], ["2021-04-03", "2021-12-25"]),
        (["03/04/2021", "12/25/21 1:05 PM"], ["2021-03-04", "2021-12-25T13:05:00"]),
        (["3.4.2021", "2021/04/03"], ["2021-04-03", "2021-04-03"]),
        (
            ["March 4th, 2021", "04-Mar-21", "Thu, 4 Mar 2021 12:30 am UTC"],
            ["2021-03-04"] * 2 + ["2021-03-04T00:30:00Z"],
        ),
    ],
)
def test_dates_become_iso_8601(cells, dates, save, read):
    result = read(save(column(*cells)))
    assert (result.kinds["x"], result.values["x"]) == ("datetime", dates)


@pytest.mark.parametrize(
    ("cell", "option", "choice", "value"),
    [("03/04/2021", "date_order", "month_first", "2021-03-04"), ("1,250", "decimal", ",", 1.25)],
)
def test_an_ambiguous_column_is_named_until_an_option_settles_it(cell, option, choice, value, save, run_ingest):
    path = save(column(cell))
    assert "'x' are ambiguous" in describe(path).notes[-1]
    with pytest.raises(DataError, match=rf"(?s)'x' are ambiguous.*{cell}.*data\.{option}"):
        run_ingest(path)
    assert run_ingest(path, **{option: choice}).column("x") == [value]


def test_points_that_may_mark_thousands_are_ambiguous_in_a_file_with_semicolons(save, run_ingest):
    rows = "n;x\n" + "1;294.395\n" * 50
    with pytest.raises(DataError, match=r"(?s)'x' are ambiguous: the point.*294\.395.*data\.decimal"):
        run_ingest(save(rows))
    assert run_ingest(save(rows), decimal=",").column("x")[0] == 294_395
    assert run_ingest(save(rows + "1;1.234.567\n")).column("x")[0] == 294_395
    assert run_ingest(save(rows + "0.5;1\n")).column("x")[0] == pytest.approx(294.395)


def test_one_mistyped_comma_does_not_turn_decimals_into_thousands(save):
    (fault,) = describe(save(column(*["1.234"] * 50, "1,5"))).faults
    assert fault.examples[0].found == "'1,5'"


@pytest.mark.parametrize(
    ("usual", "odd", "problem"),
    [
        ("7", "12a", "whole number"),
        ("0.5", "1..5", "a number"),
        ("2021-02-03", "2021-02-30", "date"),
        ("true", "x", "true"),
    ],
)
def test_one_odd_cell_is_a_bad_row_and_not_a_text_column(usual, odd, problem, save):
    found = describe(save(column(*[usual] * 600, odd, *[usual] * 400)))
    (fault,) = found.faults
    assert found.features[0].kind != "category"
    assert problem in fault.problem
    assert f"'{odd}' at " in fault.describe(found.rows)
    assert "data.csv, line 602" in fault.describe(found.rows)


def test_a_country_called_na_is_said_to_be_missing_and_can_be_kept(save, read):
    path = save("country\nNA\nNO\nSE\n")
    assert "'NA' was read as missing" in read(path).notes
    assert "data.missing" in read(path).notes
    assert read(path, missing=[]).values == {"country": ["NA", "NO", "SE"]}
    assert read(save("age\n31\n-999\n"), missing=["-999"]).values == {"age": [31, None]}


@settings(max_examples=100)
@given(st.integers(1, 10**9), st.integers(-25, -2))
def test_float32_is_chosen_only_if_numpy_prints_the_same_digits(digits, exponent):
    value = float(f"{digits}e{exponent}")
    narrow = np.float32(value)
    assert fits_float32(np.array([value])) == (value in (float(narrow), float(str(narrow))))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1, 2, 3, 4, 5]] * 3, ("int64", (5,))),
        ([[1], [1, 2, 3], []], ("int64", (None,))),
        ([[[1, 2, 3], [4, 5, 6]]], ("int64", (2, 3))),
        ([["a", "b"]], ("string", (2,))),
        ([[0.5, 1], None], ("float32", (2,))),
        ([[[[1]] * 3] * 2, [[[2]] * 3] * 4], ("int64", (None, 3, 1))),
        ([[[1], [2, 3]], []], ("int64", (None, None))),
        ([[7], [8]], ("int64", (1,))),
        ([[2**64 - 1]], ("uint64", (1,))),
        ([["x"], [], None], ("string", (None,))),
    ],
)
@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_shapes_are_inferred_and_values_kept(form, values, expected, save, read):
    cells = ["" if value is None else json.dumps(value) for value in values]
    text = column(*cells) if form == "csv" else lines(*({} if value is None else {"x": value} for value in values))
    result = read(save(text, f"data.{form}"))
    assert (result.types["x"], result.values["x"]) == (expected, values)


def test_lists_as_python_and_numpy_print_them(save, read):
    assert read(save(column("['a', \"b's\"]", "['c' 'd']"))).values["x"] == [["a", "b's"], ["c", "d"]]
    assert read(save(column("[ 1.  -2.5]", "[1.e+01 0.]"))).values["x"] == [[1, -2.5], [10, 0]]


def test_one_short_vector_is_a_fault_and_the_feature_stays_fixed(save):
    path = save(lines(*({"v": [0.5] * (767 if row == 1311 else 768)} for row in range(2145))), "data.jsonl")
    found = describe(path)
    assert found.features[0].shape == (768,)
    assert "767 values at " in found.faults[0].describe(found.rows)
    assert found.faults[0].examples[0].place.row == 1312


@pytest.mark.parametrize(
    ("odd", "problem"),
    [(5, "wrong shape"), ([[1, 2]], "wrong shape"), ([1, "a"], "whole number"), ([1, None], "gap inside")],
)
def test_a_list_that_differs_from_the_rest_is_a_bad_row(odd, problem, save):
    found = describe(save(lines(*[{"v": [1, 2]}] * 30, {"v": odd}), "data.jsonl"))
    (fault,) = found.faults
    assert (found.features[0].shape, fault.examples[0].place.row) == ((2,), 31)
    assert problem in fault.problem
