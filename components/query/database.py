"""A read-only connection through SQLAlchemy, and its errors in words that hold no password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

import sqlalchemy
from sqlalchemy import URL, Connection, CursorResult, Engine
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, SQLAlchemyError

from shapeline.components.lib.core.credentials import HIDDEN
from shapeline.components.lib.core.database_url import EXAMPLE_URL, database_file, from_environment, passwords_in
from shapeline.components.lib.core.errors import SpecError, StorageError

_MAX_MESSAGE_CHARACTERS = 1000
_READ_ONLY_STATEMENTS = {
    "sqlite": "PRAGMA query_only = ON",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
}
_INSTALL = {
    "psycopg": 'pip install ".[postgres]" in the checkout, or pip install "psycopg[binary]"',
    "psycopg2": "pip install psycopg2-binary",
    "MySQLdb": "pip install mysqlclient",
    "bigquery": "pip install sqlalchemy-bigquery",
    "clickhouse": "pip install clickhouse-sqlalchemy",
    "databricks": "pip install databricks-sqlalchemy",
    "duckdb": "pip install duckdb-engine",
    "redshift": "pip install sqlalchemy-redshift",
    "snowflake": "pip install snowflake-sqlalchemy",
    "trino": "pip install trino",
}
"""By the driver's module, or the dialect, whose package has another name."""


class Database:
    """No error is chained to the driver's own, whose text and traceback may quote the password."""

    def __init__(self, written_url: str) -> None:
        text = from_environment(written_url)
        self._passwords = [form for each in passwords_in(text) for form in (each, unquote(each))]
        self._url = _parse(text)
        self._name = self._url.database if database_file(text) else self._address()

    def _address(self) -> str:
        url = self._url
        return str(URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database))

    def _message_of(self, error: Exception) -> str:
        text = str(error.orig if isinstance(error, DBAPIError) else error).strip()
        for password in sorted(self._passwords, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(password)}(?![^\W_])", HIDDEN, text)
        return text[:_MAX_MESSAGE_CHARACTERS]

    def _engine(self) -> Engine:
        dialect = self._url.get_backend_name()
        options = {"read_only": True} if dialect == "duckdb" else {}
        try:
            return sqlalchemy.create_engine(self._url, poolclass=sqlalchemy.NullPool, connect_args=options)
        except NoSuchModuleError:
            fix = _INSTALL.get(dialect, "check its spelling, or install the package that has this dialect")
            raise SpecError(f"SQLAlchemy has no dialect {self._url.drivername!r}.", fix=fix) from None
        except ImportError as error:
            fix = _INSTALL.get(error.name or "", f"pip install {error.name or self._url.get_driver_name()}")
            raise SpecError(f"The driver for {dialect} is not installed.", found=str(error), fix=fix) from None
        except Exception as error:
            raise SpecError("Cannot use data.database.", found=self._message_of(error), fix="check the URL") from None

    def _connect(self) -> Connection:
        engine = self._engine()
        try:
            # Without `no_parameters`, a driver would take a % in the query for a placeholder.
            connection = engine.connect().execution_options(no_parameters=True, postgresql_readonly=True)
            if read_only := _READ_ONLY_STATEMENTS.get(engine.dialect.name):
                connection.exec_driver_sql(read_only)
            if engine.dialect.driver == "psycopg":
                from .infinite_dates import read_infinite_dates

                read_infinite_dates(connection.connection.driver_connection)
        except Exception as error:
            raise StorageError(
                f"Cannot connect to {self._name}.",
                found=self._message_of(error),
                fix="check data.database and its variables, and that the database is up",
            ) from None
        return connection

    @contextmanager
    def _errors_explained(self, query_name: str) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            found = self._message_of(error)
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                summary = f"The connection to {self._name} was lost while {query_name} ran."
                raise StorageError(summary, found=found, fix="run it again") from None
            summary = f"{query_name} failed on {self._name}."
            raise SpecError(summary, found=found, fix="correct the query, and run it again") from None

    @contextmanager
    def stream(self, statement: str, query_name: str) -> Iterator[CursorResult]:
        """Run a statement on a server-side cursor, in a transaction that is never committed."""
        with (
            self._errors_explained(query_name),
            self._connect() as connection,
            connection.exec_driver_sql(statement, execution_options={"stream_results": True}) as result,
        ):
            yield result


def _parse(text: str) -> URL:
    try:
        url = sqlalchemy.make_url(text)
    except (ArgumentError, ValueError):
        raise SpecError(
            "data.database is not a database's URL, once its variables are put in.", expected=EXAMPLE_URL
        ) from None
    if any("@" in part for part in (url.host or "", url.database or "") if url.password):
        # The rest of the password would be taken for the host, and shown in the error.
        raise SpecError(
            "The password in data.database seems to hold an @.",
            fix=f"write it as %40, or give the password a variable of its own, as in {EXAMPLE_URL}",
        )
    if file := database_file(text):
        if not os.path.isfile(file):
            raise SpecError(
                f"There is no database file {file}.",
                fix="check data.database: sqlite:///loans.db is relative, and sqlite:////data/loans.db is absolute",
            )
        return url.set(database=file)
    # Before SQLAlchemy 2.1 the default driver was psycopg2. Hosting services give URLs that start with postgres://.
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgresql", "postgres") else url
