from typing import Annotated

from shapeline.components.lib.artifacts.types import Output, QueryRows, Source
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.sources.options import DatabaseUrl

QueryFile = Annotated[str, Source("", "A `.sql` file that holds one query.")]


class QuerySettings(Settings):
    database: DatabaseUrl
    """A SQLAlchemy URL. `$NAME` in it comes from the environment."""


def query(sql: QueryFile, rows: Output[QueryRows], settings: QuerySettings) -> None:
    """Run a SQL query once and store its rows, which `ingest` and `predict` take as their data."""
    from shapeline.components.lib.core.storage import Location

    from .store import store_rows

    result = store_rows(Location(sql), settings.database, rows)
    rows.metadata.update(query=result.name, rows=result.rows, sha256=result.sha256)
