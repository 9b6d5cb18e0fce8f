"""The rows that a SQL query gave: Arrow files in order, and an index of them."""

from pydantic import BaseModel

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

PARSE_AS = b"parse_as"
"""The key, in a column's Arrow metadata, that marks its text as one of these two."""
DECIMAL, JSON = b"decimal", b"json"


def is_query(location: str) -> bool:
    return location.lower().endswith(".sql")


class QueryPart(BaseModel):
    """Consecutive rows. Parts may differ in a column's type, since not every database declares one."""

    file: str
    rows: int


class QueryResult(Stored):
    file_name = "query_result.json"

    query: str
    """The location of the `.sql` file."""
    name: str
    """That file, as messages show it."""
    query_sha256: str
    sha256: str
    """Of the parts' hashes in order, each followed by a newline."""
    parts: list[QueryPart]
    is_ordered: bool
    """Whether the query has an ORDER BY."""
    notes: list[str]
    json_columns: list[str]
    null_columns: list[str]
    """Those that are NULL in every row, and so may be of any type."""

    @classmethod
    def is_in(cls, folder: Location) -> bool:
        # A store answers "denied" for what is not there, to one who may read a single object.
        return not folder.is_file() and super().is_in(folder)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


def data_origin(location: str) -> str:
    """Give the location that the user named: for the rows of a query, its `.sql` file."""
    return QueryResult.read(Location(location)).query if QueryResult.is_in(Location(location)) else location
