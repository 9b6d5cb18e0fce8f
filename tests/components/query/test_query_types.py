import datetime
import decimal
import json
import math

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.artifacts.query_result import DECIMAL, QueryResult
from shapeline.components.lib.core.contract import Feature, Reading
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.dataset.for_model import ModelReader
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.registry import open_source
from shapeline.components.query import store
from shapeline.components.query.columns import to_column
from tests.fixtures.projects import PENGUINS
from tests.fixtures.reading import card_of

NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {}) "
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NOON = datetime.datetime(2024, 3, 31, 12)

POSTGRES_TYPES = {
    "12.50::numeric(6, 2)": ("float32", 12.5),
    "1234567.891::numeric": ("float64", 1234567.891),
    "1.234::numeric": ("float32", pytest.approx(1.234)),
    "9007199254740993::numeric": ("int64", 2**53 + 1),
    "9223372036854775807::bigint": ("int64", 2**63 - 1),
    "0.1::float8": ("float64", 0.1),
    "'-infinity'::float8": ("float64", -math.inf),
    "true": ("bool", True),
    "'00123'": ("string", "00123"),
    "'NA'": ("string", "NA"),
    "'2024-03-31 14:00+02'::timestamptz": ("datetime64[us]", NOON),
    "'2024-03-31 12:00'::timestamp": ("datetime64[us]", NOON),
    "'9999-12-31'::date": ("datetime64[s]", datetime.datetime(9999, 12, 31)),
    "'infinity'::date": ("datetime64[s]", datetime.datetime(9999, 12, 31)),
    "'infinity'::timestamptz": ("datetime64[us]", datetime.datetime(9999, 12, 31)),
    "'-infinity'::timestamp": ("datetime64[us]", datetime.datetime(1, 1, 1)),
    "'12:30'::time": ("string", "12:30:00"),
    "'1 day 1.5 seconds'::interval": ("float64", 86401.5),
    f"'{UUID}'::uuid": ("string", UUID),
    r"'\x00ff'::bytea": ("bytes", b"\x00\xff"),
    "'10.0.0.1'::inet": ("string", "10.0.0.1"),
    "ARRAY[0.5, 2]::real[]": (("float64", (2,)), [0.5, 2]),
    "ARRAY[0.5, 2]::numeric[]": (("float32", (2,)), [0.5, 2]),
    "ARRAY[[1, 2], [3, 4]]": (("int64", (2, 2)), [[1, 2], [3, 4]]),
    "ARRAY['a', 'b']": (("string", (2,)), ["a", "b"]),
    f"ARRAY['{UUID}']::uuid[]": (("string", (1,)), [UUID]),
    "'[1, 2]'::jsonb": (("int64", (2,)), [1, 2]),
}


def test_postgres_types_survive_also_after_a_long_stretch_of_nulls(in_postgres, run_query, read):
    in_postgres.execute(f"ALTER DATABASE {in_postgres.url.rpartition('/')[2]} SET timezone = 'Asia/Tokyo'")
    columns = ", ".join(f"CASE WHEN n = 500 THEN {each} END AS c{at}" for at, each in enumerate(POSTGRES_TYPES))
    found = read(run_query(in_postgres.url, f"SELECT {columns} FROM generate_series(1, 2000) n"))
    names = {each: f"c{at}" for at, each in enumerate(POSTGRES_TYPES)}
    assert {each: (found.types[name], found.values[name][499]) for each, name in names.items()} == POSTGRES_TYPES
    assert {values.count(None) for values in found.values.values()} == {1999}


def test_not_a_number_is_missing(in_postgres, run_query, read):
    text = "SELECT x::float8 AS f, x::numeric AS d FROM (VALUES ('NaN'), ('1.5')) t(x)"
    rows = run_query(in_postgres.url, text)
    assert read(rows).values == read(rows, missing=["-999"]).values == {"f": [None, 1.5], "d": [None, 1.5]}


def test_decimals_have_no_decimal_mark_to_mistake(in_postgres, run_query, read):
    rows = run_query(in_postgres.url, "SELECT 1.125 AS one, ARRAY[1.125, 2.375] AS pair")
    assert read(rows, decimal=",").values == {"one": [1.125], "pair": [[1.125, 2.375]]}


def test_decimals_among_other_numbers_stay_numbers():
    column = to_column([decimal.Decimal("1.50"), 2, 0.25, None])
    assert (column.values.to_pylist(), column.parse_as) == (["1.50", "2", "0.25", None], DECIMAL)


def test_json_objects_become_columns_as_in_json_lines(in_postgres, run_query, read, save):
    objects = [{"a": n, "b": {"c": "x"}} if n < 100 else {"a": n + 0.5, "late": True} for n in range(400)]
    values = ", ".join(f"('{json.dumps(each)}'::jsonb)" for each in objects)
    found = read(run_query(in_postgres.url, f"SELECT * FROM (VALUES {values}) t(meta)"))
    lines = read(save("".join(json.dumps({"meta": each}) + "\n" for each in objects), "data.jsonl"))
    assert found.values == lines.values and found.values["meta.late"].count(True) == 300


def test_json_that_starts_with_nulls_adds_no_blank_column(in_postgres, run_query, read):
    text = "SELECT n, CASE WHEN n > 100 THEN jsonb_build_object('a', n) END AS meta FROM generate_series(1, 200) n"
    values = read(run_query(in_postgres.url, text)).values
    assert values == {"n": list(range(1, 201)), "meta.a": [None] * 100 + list(range(101, 201))}


@pytest.mark.parametrize("meta", ["NULL", "'{\"b\": 1}'::jsonb"])
def test_new_rows_may_lack_a_json_key_but_not_a_column(in_postgres, run_query, meta):
    features = [Feature(name=name, dtype="float32", kind="number", has_missing=True) for name in ("meta.a", "age")]
    reader = ModelReader(card_of(features, Reading()))
    [rows] = reader.open(run_query(in_postgres.url, f"SELECT {meta} AS meta, 30 AS age").uri).tables()
    assert rows.to_pylist() == [{"meta.a": None, "age": 30}]
    with pytest.raises(DataError, match=r"(?s)loans\.sql lacks 1 of the columns.*'age'"):
        reader.open(run_query(in_postgres.url, f"SELECT {meta} AS meta").uri)


def test_a_drivers_numpy_values_stay_numbers():
    assert to_column([np.int32(1), None]).values == pa.array([1, None])
    assert to_column([np.array([0.5, 2], np.float32), None]).values == pa.array([[0.5, 2], None])


def test_columns_to_keep_are_as_the_database_has_them(in_postgres, run_query):
    text = "SELECT 12345678901234567890.10 AS d, '2024-03-31'::date AS day, '2024-03-31 14:00+02'::timestamptz AS at"
    [reader], _ = open_source(run_query(in_postgres.url, text).uri, ReadOptions(keep=("d", "day", "at"))).open()
    [batch] = reader.read(None)
    kept = {"d": "12345678901234567890.10", "day": NOON.date(), "at": NOON.replace(tzinfo=datetime.UTC)}
    assert pa.table(batch.kept).to_pylist() == [kept]


@pytest.mark.parametrize(
    "cell",
    [
        "CASE WHEN n % 2 THEN n ELSE n + 0.5 END",
        "CASE WHEN n < 900 THEN n ELSE n + 0.5 END",
        "CASE WHEN n % 9 THEN n ELSE '' END",
        "CASE WHEN n < 400 THEN '' ELSE n END",
        "CASE WHEN n < 400 THEN 'NA' ELSE n + 0.5 END",
        "CASE WHEN n < 400 THEN CAST(n AS TEXT) ELSE n END",
        "CASE WHEN n < 400 THEN NULL WHEN n % 2 THEN 'A' || n ELSE n END",
        "CASE WHEN n % 2 THEN 'A' || n ELSE n END",
        "CASE WHEN n < 321 THEN n ELSE 'A' || n END",
    ],
)
def test_a_sqlite_column_of_mixed_types_is_read_as_its_csv_would_be(in_sqlite, run_query, read, save, cell):
    text = NUMBERS.format(1000) + f"SELECT n, {cell} AS x FROM numbers"
    found = read(run_query(in_sqlite.url, text))
    csv = read(save("n,x\n" + "".join(f"{n},{x or ''}\n" for n, x in in_sqlite.execute(text))))
    assert (found.values, found.kinds) == (csv.values, csv.kinds)


def test_a_bad_cell_is_placed_by_the_querys_name_and_row(in_sqlite, run_query):
    text = NUMBERS.format(1000) + "SELECT CASE WHEN n = 700 THEN 'oops' ELSE n END AS x FROM numbers"
    [fault] = describe(run_query(in_sqlite.url, text).uri).faults
    assert "loans.sql, row 700" in fault.describe(1000)


def test_a_table_gives_the_rows_of_its_csv(database, run_query, read):
    database.load("penguins", PENGUINS)
    found, csv = read(run_query(database.url, "SELECT * FROM penguins")), read(PENGUINS)
    assert found.kinds == csv.kinds
    assert found.values == {name: pytest.approx(values) for name, values in csv.values.items()}


def test_repeated_names_are_numbered(database, run_query, read):
    found = read(run_query(database.url, "SELECT * FROM (SELECT 1 AS id) a JOIN (SELECT 2 AS id) b ON 1 = 1"))
    assert found.values == {"id": [1], "id.1": [2]} and "loans.sql: the columns that repeat" in found.notes


def test_rows_keep_their_order_across_parts_of_bounded_size(database, run_query, read, monkeypatch):
    monkeypatch.setattr(store, "BATCH_BYTES", 8000)
    monkeypatch.setattr(store, "_FETCH_BYTES", 2000)
    rows = run_query(database.url, NUMBERS.format(10_000) + "SELECT n FROM numbers")
    assert max(part.rows for part in QueryResult.read(rows).parts) <= 2000
    assert read(rows).values == {"n": list(range(1, 10_001))}
