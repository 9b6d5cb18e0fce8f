"""PostgreSQL's `infinity`, the end of a period that is still open, is read as the date that other warehouses use."""

from datetime import UTC, date, datetime
from typing import Any

from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format

_ENDS = {
    "date": (date.min, date.max),
    "timestamp": (datetime(1, 1, 1), datetime(9999, 12, 31)),
    "timestamptz": (datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)),
}


def read_infinite_dates(connection: Any) -> None:
    for name, (first, last) in _ENDS.items():
        oid = connection.adapters.types[name].oid
        finite = connection.adapters.get_loader(oid, Format.TEXT)
        connection.adapters.register_loader(oid, _loader(finite, {b"-infinity": first, b"infinity": last}))


def _loader(finite: type[Loader], ends: dict[bytes, date]) -> type[Loader]:
    # psycopg's compiled loaders cannot be subclassed.
    class DateLoader(Loader):
        def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
            super().__init__(oid, context)
            self._load_finite = finite(oid, context).load

        def load(self, data: Buffer) -> date:
            return ends.get(bytes(data)) or self._load_finite(data)

    return DateLoader
