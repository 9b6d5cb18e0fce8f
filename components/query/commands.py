"""Queries for the commands that read data without a spec."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from shapeline.components.lib.artifacts.query_result import is_query
from shapeline.components.lib.core.database_url import EXAMPLE_URL
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.sources.paths import locate


@contextmanager
def queried(data: str, options: DataOptions) -> Iterator[str]:
    """Give the location to read: `data` itself, or for a `.sql` file its rows, which last as long as the block."""
    if not is_query(data):
        yield data
        return
    if not options.database:
        raise SpecError(f"{data} is a query, and needs a database.", fix=f"add --set 'data.database={EXAMPLE_URL}'")
    from .store import store_rows

    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        with full_disk_explained(Location(scratch)):
            store_rows(locate(data), options.database, Location(scratch))
        yield scratch
