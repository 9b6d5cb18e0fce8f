"""What a caller gets. An error may quote the caller's values, so it is never logged."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import orjson

from shapeline.components.lib.core.errors import explain
from shapeline.components.lib.core.wording import quoted
from shapeline.components.lib.sources.batch import BadRow

_FAULTS_SHOWN = 20


class Answer(NamedTuple):
    status: int
    json: bytes


class RequestError(Exception):
    """Keep its `answer`, and not the error: a kept traceback holds the request's body until garbage is collected."""

    def __init__(self, summary: str, *, status: int = 400, expected: str = "", found: str = "", fix: str = "") -> None:
        super().__init__()
        self._status = status
        self._content: dict[str, Any] = {"error": explain(summary, expected=expected, found=found, fix=fix)}

    @property
    def answer(self) -> Answer:
        return Answer(self._status, orjson.dumps(self._content))

    @classmethod
    def of_rows(cls, bad_rows: Sequence[BadRow], status: int = 400) -> Self:
        first = bad_rows[0]
        subject = f"Row {first.row}" if first.column is None else f"Field {quoted(first.column)} of row {first.row}"
        others = f" The request has {len(bad_rows):,} faults in all." if len(bad_rows) > 1 else ""
        summary = f"{subject} {first.problem}.{others}"
        error = cls(summary, status=status, expected=first.expected, found=first.found, fix=first.fix)
        error._content["faults"] = [
            {"row": bad.row, "field": bad.column, "reason": bad.reason, "expected": bad.expected, "found": bad.found}
            for bad in bad_rows[:_FAULTS_SHOWN]
        ]
        return error
