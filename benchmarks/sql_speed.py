"""A million rows of a query, beside `pandas.read_sql`: `python -m benchmarks.sql_speed [ROWS]`.

Each runs in a new process, on SQLite and on a PostgreSQL that is started here. pandas stops at a DataFrame, while
`shapeline step query` also writes and hashes its files. The targets: no slower, and under 1 GB.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from shapeline.components.lib.artifacts.query_result import QueryResult
from shapeline.components.lib.core.storage import Location
from tests.fixtures.databases import PASSWORD, connect_to_postgres, postgres_server

from .measuring import check_rows, measured, report

ROWS, TRIES = 1_000_000, 3

TABLE = """
CREATE TABLE loans AS
WITH RECURSIVE numbers(n) AS (SELECT CAST(1 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
SELECT n AS id, n * 7919 % 90001 AS customer, 18 + n * 31 % 60 AS age, NULLIF(n * 13 % 9, 0) AS children,
       round(n * 104729 % 5000003 / 100.0, 2) AS amount, CAST(n * 7907 % 10007 AS float) / 10007 AS score,
       'region ' || (n * 17 % 40) AS region, 'Order ' || (n * 15485863 % 1000003) || ' was sent late' AS note,
       {opened} AS opened, n * 29 % 11 = 0 AS defaulted
FROM numbers
"""
PANDAS = """
import os, pandas, sqlalchemy
with sqlalchemy.create_engine(os.environ["DATABASE_URL"]).connect() as connection:
    pandas.read_sql(sqlalchemy.text("SELECT * FROM loans"), connection)
"""


def compare(name: str, url: str, rows: int, scratch: Path) -> None:
    os.environ["DATABASE_URL"] = url
    (scratch / "loans.sql").write_text("SELECT * FROM loans")
    step = [str(Path(sys.executable).with_name("shapeline")), "step", "query", "--overwrite"]
    step += [f"--sql={scratch}/loans.sql", f"--rows={scratch}/rows", '--settings={"database": "$DATABASE_URL"}']
    tries = [(measured([sys.executable, "-c", PANDAS]), measured(step)) for _ in range(TRIES)]
    check_rows("shapeline", QueryResult.read(Location(scratch / "rows")).rows, rows)
    pandas, shapeline = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*tries, strict=True))
    report(f"{name}, {rows:,} rows", pandas=pandas, shapeline=shapeline)


def main(rows: int = ROWS) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        with closing(sqlite3.connect(scratch / "loans.db")) as connection:
            connection.execute(TABLE.format(rows=rows, opened="datetime(1600000000 + n * 97, 'unixepoch')"))
        compare("SQLite", f"sqlite:///{scratch}/loans.db", rows, scratch)
        with postgres_server() as port:
            with connect_to_postgres(port, "postgres") as connection:
                connection.execute(TABLE.format(rows=rows, opened="to_timestamp(1600000000 + n * 97)"))
            url = f"postgresql+psycopg://ml:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
            compare("PostgreSQL", url, rows, scratch)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
