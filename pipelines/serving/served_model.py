"""One loaded version: it answers request bodies, and keeps each request's faults from its neighbours."""

import bisect
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from shapeline.components.lib.columns.nested import Nested
from shapeline.components.lib.core.arrow import whole
from shapeline.components.lib.core.errors import DataError, ShapelineError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import shorten
from shapeline.components.lib.models.load import load_model
from shapeline.components.lib.sources.batch import BadRow
from shapeline.components.lib.tasks import task_of

from . import limits
from .answers import Answer, RequestError
from .log import answer_to
from .request_body import BodyParser, Request

Columns = dict[str, list[Any]]

_REFUSED_BY_GRAPH = (DataError, tf.errors.InvalidArgumentError)


class ServedModel:
    """It is warm once it is made, and reads nothing more from its folder, which may be pruned."""

    def __init__(self, folder: Location, version: int) -> None:
        self.version = version
        self._model = load_model(folder)
        self.card = self._model.card
        self.output_names = self._model.output_names
        self._parser = BodyParser(self.card)
        contract = self.card.contract
        self.max_explained_rows = min(
            max(1, limits.MAX_CONTRIBUTIONS // len(contract.inputs)), limits.MAX_EXPLAINED_ROWS
        )
        blank_row = self._model.reader.table([dict.fromkeys(feature.name for feature in contract.inputs)])
        self.output_types = {
            name: task_of(contract).prediction_type(contract) if name == "prediction" else pa.float64()
            for name in self._model.prediction_columns(blank_row[:0])
        }
        # A user's transform may refuse a blank row, and the graph is warm even so.
        with suppress(*_REFUSED_BY_GRAPH):
            self._score(blank_row)

    def predict(self, bodies: Sequence[bytes]) -> list[Answer]:
        """Answer each body as if it had come alone."""
        parsed = [self._parse(body) for body in bodies]
        answers = iter(self._predict([each for each in parsed if isinstance(each, Request)]))
        return [next(answers) if isinstance(each, Request) else each for each in parsed]

    def _parse(self, body: bytes) -> Request | Answer:
        try:
            return self._parser.parse(body, limits.MAX_ROWS)
        except Exception as error:
            return answer_to(error)

    def _predict(self, requests: Sequence[Request]) -> list[Answer]:
        """Score requests in one call. If they are too large for one, or it fails, score each half."""
        try:
            if _fit_one_batch(requests):
                return self._predict_together(requests)
        except Exception:
            if len(requests) == 1:
                return [self._predict_failing(requests[0])]
        middle = len(requests) // 2
        return self._predict(requests[:middle]) + self._predict(requests[middle:])

    def _predict_together(self, requests: Sequence[Request]) -> list[Answer]:
        if not requests:
            return []
        read = self._model.reader.parse_requests([request.rows for request in requests])
        columns = self._score(read.table) if len(read.table) else {}
        answers: list[Answer] = []
        start = 0
        for request, bad_rows in zip(requests, read.bad_rows, strict=True):
            if bad_rows:
                answers.append(RequestError.of_rows(bad_rows).answer)
                continue
            end = start + len(request.rows)
            answers.append(self._predictions(request, {name: values[start:end] for name, values in columns.items()}))
            start = end
        return answers

    def _predict_failing(self, request: Request) -> Answer:
        try:
            return self._predictions(request, self._score_or_blame(self._table(request)))
        except Exception as error:
            return answer_to(error)

    def _table(self, request: Request) -> pa.Table:
        read = self._model.reader.parse_requests([request.rows])
        if bad_rows := read.bad_rows[0]:
            raise RequestError.of_rows(bad_rows)
        return read.table

    def _score(self, rows: pa.Table) -> Columns:
        for feature in self.card.contract.inputs:
            if feature.kind == "image" and feature.is_ragged and not feature.encoded_image:
                _check_padded_size(rows[feature.name])
        return {name: values.tolist() for name, values in self._model.prediction_columns(rows).items()}

    def _score_or_blame(self, rows: pa.Table, first_row: int = 0) -> Columns:
        """Score rows, or find by halves the first that the graph refuses."""
        try:
            return self._score(rows)
        except _REFUSED_BY_GRAPH as error:
            if len(rows) == 1:
                raise self._refusal(rows, first_row, error) from None
        middle = len(rows) // 2
        first = self._score_or_blame(rows[:middle], first_row)
        second = self._score_or_blame(rows[middle:], first_row + middle)
        return {name: first[name] + second[name] for name in first}

    def _refusal(self, row: pa.Table, number: int, error: Exception) -> RequestError:
        """Find the field to blame, by blanking the fields up to the one without which the row is scored."""

        def is_scored_without(count: int) -> bool:
            blanks = [pa.nulls(1, column.type) for column in row.columns[:count]]
            try:
                self._score(pa.table([*blanks, *row.columns[count:]], row.column_names))
            except _REFUSED_BY_GRAPH:
                return False
            return True

        place = bisect.bisect_left(range(1, row.num_columns + 1), True, key=is_scored_without)
        field = row.column_names[place] if place < row.num_columns else None
        cause = error.__cause__ or error
        found = shorten(cause_of(cause) if isinstance(cause, tf.errors.OpError) else str(cause), 300)
        is_picture = field is not None and self.card.contract.feature(field).encoded_image
        if is_picture:
            expected = "a whole PNG, JPEG, GIF or BMP file"
            bad = BadRow(number, "undecodable_image", "cannot be decoded", expected, found, "replace the file", field)
        else:
            bad = BadRow(number, "refused_by_model", "is refused by the model", "", found, "correct the value", field)
        return RequestError.of_rows([bad])

    def _predictions(self, request: Request, columns: Columns) -> Answer:
        return self._answer({"outputs": columns} if request.is_columnar else {"predictions": _as_rows(columns)})

    def _answer(self, content: dict[str, Any]) -> Answer:
        return Answer(200, orjson.dumps(content | {"model_version": str(self.version)}))

    def explain(self, body: bytes) -> Answer:
        try:
            return self._explain(self._parser.parse(body, self.max_explained_rows))
        except Exception as error:
            return answer_to(error)

    def _explain(self, request: Request) -> Answer:
        rows = self._table(request)
        predictions = _as_rows(self._score_or_blame(rows))
        try:
            found = self._model.explainer.explain(rows, request.output)
        except ShapelineError as error:
            raise RequestError(str(error)) from None
        explanations = [
            {"explained": explained, "base": base, "contributions": dict(zip(found.features, values, strict=True))}
            for explained, base, values in zip(
                found.explained, found.base.tolist(), found.contributions.tolist(), strict=True
            )
        ]
        return self._answer({"predictions": predictions, "explanations": explanations})


def _fit_one_batch(requests: Sequence[Request]) -> bool:
    # Requests that share no keys make a table of all their rows by all their keys.
    cells = len(requests) * sum(request.cells for request in requests)
    pixels = sum(request.pixels for request in requests)
    return len(requests) <= 1 or (cells <= limits.MAX_CELLS and pixels <= limits.MAX_PIXELS)


def _check_padded_size(pictures: pa.ChunkedArray) -> None:
    """Pictures that are lists of pixels are padded to the longest side of any, however few values they have."""
    sides = [int(np.max(lengths, initial=0)) for lengths in Nested.of(whole(pictures)).lengths]
    if len(pictures) * math.prod(sides) > limits.MAX_PIXELS:
        raise DataError(f"It has more than {limits.MAX_PIXELS:,} values once its lists are padded to one length.")


def _as_rows(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
