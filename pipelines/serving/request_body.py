"""From the JSON body of a `:predict` or `:explain` request to rows that the model's reader takes."""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from PIL import Image
from pydantic_core import from_json

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.columns.image_header import IMAGE_ERRORS, open_image
from shapeline.components.lib.core.limits import MAX_NESTING
from shapeline.components.lib.core.wording import counted, quoted
from shapeline.components.lib.sources.batch import BadRow
from shapeline.components.lib.sources.images.decode import SUFFIXES

from . import limits
from .answers import RequestError

SIGNATURE = "serving_default"

_FORMS = '{"instances": [{"feature": value}]}, or by column {"inputs": {"feature": [value]}}'
_CONTAINERS = frozenset((dict, list))
_PICTURE_FORMATS = tuple({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})


@dataclass(frozen=True)
class Request:
    rows: list[dict[str, Any]]
    is_columnar: bool
    """Whether it has `inputs`, and so gets `outputs`."""
    output: str | float | None
    """The class, label or target to explain, if the request names one."""
    pixels: int
    cells: int


class BodyParser:
    def __init__(self, card: ModelCard) -> None:
        self._names = [feature.name for feature in card.contract.inputs]
        self._outer_names = list(dict.fromkeys(name.partition(".")[0] for name in self._names))
        # TensorFlow Serving's clients, and a version's request.json, name a feature by its key in the signature.
        self._name_of_key = {each.key: each.feature for each in card.inputs if each.key not in self._names}

    def parse(self, body: bytes, max_rows: int) -> Request:
        document = _json_object(body)
        is_columnar = "inputs" in document
        rows = self._from_columns(document["inputs"], max_rows) if is_columnar else document["instances"]
        if not isinstance(rows, list):
            raise RequestError("`instances` is not a list.", expected=_FORMS, fix="put even one row in a list")
        _check_row_count(len(rows), max_rows)
        decoder = _Decoder()
        rows = [decoder.row(number, self._as_object(number, row)) for number, row in enumerate(rows)]
        if len(rows) * len(self._outer_names) > len(body):
            raise self._too_few_fields(rows)
        return Request(rows, is_columnar, document.get("output"), decoder.pixels, decoder.checked_cells())

    def _too_few_fields(self, rows: list[dict[str, Any]]) -> RequestError:
        """For a body too short to hold its rows' cells. The reader would take seconds to list all that are absent."""
        number, row = min(enumerate(rows), key=lambda pair: len(pair[1]))
        field = next(name for name in self._outer_names if name not in row)
        expected, found = f"all {len(self._outer_names):,} fields", f"{len(row):,}"
        fix = "add them, with null where there is no value"
        return RequestError.of_rows([BadRow(number, "absent_key", "is absent", expected, found, fix, field)])

    def _from_columns(self, columns: Any, max_rows: int) -> list[Any]:
        if isinstance(columns, list) and len(self._names) == 1:
            return columns
        if not isinstance(columns, dict):
            raise RequestError("`inputs` is not an object.", expected=_FORMS)
        for name, values in columns.items():
            if not isinstance(values, list):
                raise RequestError(f"Field {quoted(name)} of `inputs` is not a list.", expected="a value for each row")
        lengths = {len(values): name for name, values in columns.items()}
        if len(lengths) > 1:
            found = ", ".join(f"{length:,} in {quoted(name)}" for length, name in list(lengths.items())[:5])
            raise RequestError("The lists of `inputs` differ in length.", expected="a value for each row", found=found)
        _check_row_count(max(lengths, default=0), max_rows)
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _as_object(self, number: int, row: Any) -> dict[str, Any]:
        if isinstance(row, dict) and not _is_base64(row):
            for key in self._name_of_key.keys() & row.keys():
                row.setdefault(self._name_of_key[key], row.pop(key))
            return row
        if len(self._names) == 1:
            return {self._names[0]: row}
        expected = f"an object with the {len(self._names):,} features by name"
        bad = BadRow(number, "not_an_object", "is not an object", expected, quoted(row), "see /docs for the names")
        raise RequestError.of_rows([bad])


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        # Unlike orjson, it takes the NaN that the protocol allows, and keeps every digit of a long id.
        document = from_json(body)
    except ValueError as error:
        raise RequestError("The body cannot be read as JSON.", expected=_FORMS, found=str(error)) from None
    if not isinstance(document, dict) or ("instances" in document) == ("inputs" in document):
        raise RequestError("The body needs either `instances` or `inputs`.", expected=_FORMS)
    if (signature := document.get("signature_name")) not in (None, "", SIGNATURE):
        raise RequestError(f"The signature {quoted(signature)} is not served.", fix="leave `signature_name` out")
    if type(document.get("output")) in _CONTAINERS:
        raise RequestError("`output` is not one name.", expected="the class, label or target to explain")
    return document


def _check_row_count(rows: int, max_rows: int) -> None:
    if not rows:
        raise RequestError("The request has no rows.", expected=_FORMS)
    if rows > max_rows:
        expected, found = f"at most {counted(max_rows, 'row')}", f"{rows:,}"
        raise RequestError("The request has too many rows.", status=413, expected=expected, found=found, fix="split it")


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and "b64" in value


class _Decoder:
    """Turns each {"b64": ...} of one request into bytes, and measures how large the request will be once it is read."""

    def __init__(self) -> None:
        self.pixels = 0
        self._row = 0
        self._objects = Counter[str]()
        self._keys: dict[str, set[str]] = defaultdict(set)

    def row(self, number: int, row: dict[str, Any]) -> dict[str, Any]:
        self._row = number
        return self._object(row, "", 0)

    def checked_cells(self) -> int:
        cells = sum(count * len(self._keys[field]) for field, count in self._objects.items())
        if cells > limits.MAX_CELLS:
            raise RequestError(
                "The rows have too many different keys.",
                status=413,
                expected=f"at most {limits.MAX_CELLS:,} cells, counting every key for every row",
                found=f"{cells:,}",
                fix="send only the model's features",
            )
        return cells

    def _object(self, values: dict[str, Any], field: str, depth: int) -> dict[str, Any]:
        self._objects[field] += 1
        self._keys[field].update(values)
        if _CONTAINERS.isdisjoint(map(type, values.values())):
            return values
        return {key: self._value(value, f"{field}.{key}" if field else key, depth + 1) for key, value in values.items()}

    def _value(self, value: Any, field: str, depth: int) -> Any:
        if type(value) not in _CONTAINERS:
            return value
        if depth > MAX_NESTING:
            expected = f"at most {MAX_NESTING} levels of lists or objects"
            raise self._error(field, "too_deep", "is nested too deeply", expected, "flatten it")
        if isinstance(value, dict):
            return self._bytes(value["b64"], field) if _is_base64(value) else self._object(value, field, depth)
        if _CONTAINERS.isdisjoint(map(type, value)):
            return value
        return [self._value(item, field, depth + 1) for item in value]

    def _bytes(self, text: Any, field: str) -> bytes:
        try:
            # Some encoders break lines, and some use the URL-safe alphabet.
            content = base64.b64decode("".join(str.split(text)), altchars="-_", validate=True)
        except (TypeError, ValueError):
            expected = '{"b64": "..."} with padded base64, and no "data:" before it'
            raise self._error(field, "not_base64", "is not base64", expected, "encode the file's bytes") from None
        self.pixels += _pixels(content)
        if self.pixels > limits.MAX_PIXELS:
            expected = f"at most {limits.MAX_PIXELS:,} pixels in all the pictures of a request"
            fix = "scale the pictures down, or send fewer"
            raise self._error(field, "image_too_large", "has too many pixels", expected, fix, status=413)
        return content

    def _error(self, field: str, reason: str, problem: str, expected: str, fix: str, status: int = 400) -> RequestError:
        return RequestError.of_rows([BadRow(self._row, reason, problem, expected, "", fix, field)], status)


def _pixels(content: bytes) -> int:
    """Count a picture's pixels from its header. What is no picture has none, and is left for the reader to judge."""
    try:
        image = open_image(content, _PICTURE_FORMATS)
        # TensorFlow unpacks every frame of a GIF, though it keeps only the first.
        return image.width * image.height * (getattr(image, "n_frames", 1) if image.format == "GIF" else 1)
    except Image.DecompressionBombError:
        return limits.MAX_PIXELS + 1
    except (*IMAGE_ERRORS, IndexError):
        return 0
