import sys
import traceback

import pytest

from shapeline.components.lib.artifacts.query_result import QueryResult
from shapeline.components.lib.core.contract import Feature, Reading
from shapeline.components.lib.core.errors import DataError, SpecError, StorageError
from shapeline.components.lib.dataset.for_model import ModelReader
from shapeline.components.query import store
from tests.fixtures.databases import PASSWORD
from tests.fixtures.reading import card_of


def test_a_query_runs_as_it_is_written(database, run_query, read):
    text = "\ufeff-- 100% of :rows; é\r\n/* a\nnote */ SELECT ':name %s %(x)s ? $HOME' AS a, 7 % 4 AS b; -- the end\n"
    assert read(run_query(database.url, text)).values == {"a": [":name %s %(x)s ? $HOME"], "b": [3]}


def test_a_comment_ends_at_any_kind_of_line_end(in_sqlite, run_query, read):
    text = "-- a\rSELECT * FROM (SELECT 1 AS x UNION SELECT 2)\n-- b\rWHERE x = 2"
    assert read(run_query(in_sqlite.url, text)).values == {"x": [2]}


@pytest.mark.parametrize(
    "text",
    [
        "DROP TABLE loans",
        "/* SELECT */ DELETE FROM loans RETURNING id",
        "SELECT 1; SELECT 2",
        "SELECT 1; DELETE FROM loans",
        "SELECT 1; COMMIT; DELETE FROM loans",
        "WITH one AS (SELECT 1) DELETE FROM loans RETURNING id",
        "WITH gone AS (DELETE FROM loans RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copy FROM loans",
        "-- nothing yet",
    ],
)
def test_only_one_query_runs_and_it_changes_nothing(database, run_query, text):
    database.execute("CREATE TABLE loans AS SELECT 1 AS id")
    with pytest.raises(SpecError, match=r"loans\.sql (does not hold a query|failed on)"):
        run_query(database.url, text)
    assert database.execute("SELECT * FROM loans") == [(1,)]


def test_even_what_a_rollback_would_not_undo_is_refused(in_postgres, run_query):
    in_postgres.execute("CREATE SEQUENCE ids")
    with pytest.raises(SpecError, match="read-only transaction"):
        run_query(in_postgres.url, "SELECT nextval('ids')")


def test_rows_come_from_a_cursor_on_the_server(in_postgres, run_query, read):
    assert read(run_query(in_postgres.url, "SELECT count(*) AS n FROM pg_cursors WHERE name <> ''")).values == {
        "n": [1]
    }


def test_a_bad_query_gives_the_databases_own_words(database, run_query):
    with pytest.raises(SpecError, match=r"(?s)loans\.sql failed on .*found .*lones"):
        run_query(database.url, "SELECT * FROM lones")


def test_no_rows_can_be_scored_but_not_trained_on(database, run_query, run_ingest):
    rows = run_query(database.url, "SELECT 1 AS x WHERE 1 = 0").uri
    assert ModelReader(card_of([Feature(name="x", dtype="int64", kind="number")], Reading())).open(rows).rows == 0
    with pytest.raises(DataError, match=r"loans\.sql has no rows"):
        run_ingest(rows)


def test_a_connection_lost_among_the_rows_leaves_no_result(in_postgres, run_query, monkeypatch, tmp_path):
    save_table = store.save_table

    def save_and_disconnect(*arguments):
        save_table(*arguments)
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        in_postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")

    monkeypatch.setattr(store, "save_table", save_and_disconnect)
    with pytest.raises(StorageError, match=r"connection to postgresql://127\.0\.0\.1.* was lost while loans\.sql ran"):
        run_query(in_postgres.url, "SELECT generate_series(1, 300000) AS n")
    assert [file.name for file in (tmp_path / "rows-0").iterdir()] == ["000000.arrow"]


def test_the_hash_follows_the_rows_and_not_the_text(in_sqlite, run_query):
    texts = ("SELECT 0.3 AS x", "SELECT 0.3 AS x -- again", "SELECT 0.1 + 0.2 AS x", "SELECT 0.3 AS y")
    first, again, *others = (QueryResult.read(run_query(in_sqlite.url, text)).sha256 for text in texts)
    assert first == again and len({first, *others}) == 3


def test_a_sqlite_file_that_is_not_there_is_not_made(run_query, tmp_path):
    with pytest.raises(SpecError, match=f"There is no database file {tmp_path}/gone.db"):
        run_query("sqlite:///gone.db", "SELECT 1")
    assert not (tmp_path / "gone.db").exists()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://ml:$NOT_SET@127.0.0.1:{}/x", "the environment variable NOT_SET, which is not set"),
        ("postgres://ml@127.0.0.1:{}/x", r'pip install "\.\[postgres\]" in the checkout'),
        ("mysql+pymysql://ml@127.0.0.1:{}/x", "pip install pymysql"),
        ("postgress://ml@127.0.0.1:{}/x", "no dialect 'postgress'"),
        ("loans.db", "not a URL"),
    ],
)
def test_what_is_missing_is_named(run_query, monkeypatch, closed_port, url, words):
    for driver in ("psycopg", "pymysql"):
        monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(SpecError, match=words):
        run_query(url.format(closed_port), "SELECT 1")


def test_variables_may_stand_anywhere_in_the_url(in_postgres, run_query, read, monkeypatch):
    place = in_postgres.url.rpartition("@")[2]
    monkeypatch.setenv("PLACE", place)
    monkeypatch.setenv("URL", "postgres://ml:s3cr%40t%2F%3A%2541%20$x&%3F%23@" + place)
    for url in ("postgresql://ml:${DB_PASSWORD}@$PLACE", "postgresql://$PLACE?user=ml&password=$DB_PASSWORD", "$URL"):
        assert read(run_query(url, "SELECT current_user AS name")).values == {"name": ["ml"]}


@pytest.mark.parametrize(
    ("url", "variable", "words"),
    [
        ("postgresql://ml:s3cret@127.0.0.1:{}/x", "", "holds a password"),
        ("postgresql://ml:$1s3cret@127.0.0.1:{}/x", "", "holds a password"),
        ("postgresql://ml:s3cr/e?t$X@127.0.0.1:{}/x", "", "holds a password"),
        ("postgresql://ml@127.0.0.1:{}/x?password=s3cret", "", "holds a password"),
        ("mssql+pyodbc://?odbc_connect=SERVER%3D127.0.0.1,{}%3BPWD%3Ds3cret", "", "holds a password"),
        ("postgresql://ml:$X@127.0.0.1:{}/x", PASSWORD, "Cannot connect to postgresql://127.0.0.1"),
        ("postgresql://ml:$X@127.0.0.1:{}/x?sslmode=$X", PASSWORD, r"invalid sslmode value: \"\(hidden\)\""),
        ("$X", "postgresql://ml:a@s3cret@127.0.0.1:{}/x", "seems to hold an @"),
        ("$X", "postgresql:/ml:s3cret@127.0.0.1:{}/x", "not a database's URL"),
    ],
)
def test_no_error_or_traceback_holds_the_password(run_query, monkeypatch, closed_port, url, variable, words):
    pytest.importorskip("psycopg")
    monkeypatch.setenv("X", variable.format(closed_port))
    with pytest.raises((SpecError, StorageError), match=words) as raised:
        run_query(url.format(closed_port), "SELECT 1")
    assert "s3cr" not in "".join(traceback.format_exception(raised.value))
