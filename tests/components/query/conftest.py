import itertools

import pytest

from shapeline.components.lib.artifacts.types import QueryRows
from shapeline.components.query.step import QuerySettings, query


@pytest.fixture
def run_query(tmp_path, monkeypatch):
    """Run the step on a query's text, and give the folder of its rows."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def run(url, text):
        (tmp_path / "loans.sql").write_bytes(text.encode() if isinstance(text, str) else text)
        rows = QueryRows(tmp_path / f"rows-{next(numbers)}")
        query("loans.sql", rows, QuerySettings(database=url))
        return rows

    return run
