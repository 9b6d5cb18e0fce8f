"""Inferring a feature's kind from its name and values: how a model should read it, and whether it should at all.

A useful column that is dropped costs more than a useless one that is kept, so `ignore` needs strong evidence.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature, Kind

IgnoreReason = Literal["id", "opaque", "constant", "blank"]

_ID_WORDS = {"id", "uuid", "guid", "rowid", "userid"}
_COUNTER_WORDS = {"index", "idx", "row", "key", "no", "nr", "num", "number", "unnamed", "column"}
_TOKEN_WORDS = {"token", "tokens", "ids", "wordpieces"}
_ENTITIES = {
    "account", "athlete", "author", "client", "customer", "device", "driver", "employee", "household", "machine",
    "member", "participant", "patient", "person", "player", "sensor", "session", "speaker", "student", "subject",
    "user", "vehicle",
}  # fmt: skip
_NUMBER_WORDS = {"code", "key", "name", "nbr", "no", "nr", "num", "number", "ref"}
_UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}].{5}"
_MIN_ROWS_FOR_AN_ID = 20
_MAX_ELEMENTS = 200_000
_SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 32 << 20


class Guess(NamedTuple):
    kind: Kind
    reason: IgnoreReason | None = None
    """Why the kind is `ignore`."""


_ID = Guess("ignore", "id")


def name_words(name: str) -> list[str]:
    """Split `PassengerId`, `user_ID` or `Unnamed: 0` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_named_id(name: str) -> bool:
    return bool(_ID_WORDS.intersection(name_words(name)[-1:]) or name_words(name)[:1] == ["id"])


def is_entity_id(feature: Feature) -> bool:
    """Match the name of something with many rows: `patient_id`, `Subject` or `customer_no`, but not `customer_age`."""
    if feature.shape or not (feature.is_integer or feature.is_textual):
        return False
    words = [word for word in name_words(feature.name) if word not in _NUMBER_WORDS]
    return is_named_id(feature.name) or (len(words) == 1 and words[0] in _ENTITIES)


def sampling_rate(rows: int, size_in_bytes: int) -> float:
    return min(_SAMPLE_ROWS / max(1, rows), _SAMPLE_BYTES / max(1, size_in_bytes))


def sample_rows(rows: pa.Table, rate: float) -> pa.Table:
    if rate >= 1:
        return rows
    chosen = np.random.default_rng(0).choice(rows.num_rows, max(1, int(rows.num_rows * rate)), replace=False)
    return rows.take(np.sort(chosen))


def infer_kinds(tables: Iterable[pa.Table], total_rows: int, features: Sequence[Feature]) -> list[Feature]:
    """Give features their kinds, from tables of them that hold about `total_rows` rows in all."""
    samples: list[pa.Table] = []
    constant = {feature.name for feature in features} if total_rows > 1 else set()
    for rows in tables:
        samples.append(sample_rows(rows, sampling_rate(total_rows, rows.nbytes * total_rows // rows.num_rows)))
        constant = constant_columns([samples[0], rows], list(constant))
    if not samples:
        return list(features)
    guesses = guess_kinds(features, pa.concat_tables(samples), total_rows, constant)
    return [feature.model_copy(update={"kind": guesses[feature.name].kind}) for feature in features]


def constant_columns(tables: Iterable[pa.Table], names: Sequence[str]) -> set[str]:
    """Find the columns whose rows are all equal. A blank differs from a value, since a model can learn from it."""
    first: dict[str, pa.Array] = {}
    constant = set(names)
    for rows in tables:
        for name in list(constant):
            column = arrow.whole(rows[name])
            value = first.setdefault(name, column.take([0]))
            # Comparing a column with itself, shifted by a row, works for lists too and stops at the first difference.
            if not (column[:1].equals(value) and column[1:].equals(column[:-1])):
                constant.remove(name)
        if not constant:
            break
    return constant


def guess_kinds(features: Sequence[Feature], sample: pa.Table, total_rows: int, constant: set[str]) -> dict[str, Guess]:
    """Guess each feature's kind from a random sample of `total_rows` rows, in all of which `constant` are equal."""
    return {
        feature.name: _guess_kind(feature, arrow.whole(sample[feature.name]), total_rows, feature.name in constant)
        for feature in features
    }


def _guess_kind(feature: Feature, sample: pa.Array, total_rows: int, is_constant: bool) -> Guess:
    if is_constant:
        return Guess("ignore", "blank" if sample.null_count else "constant")
    if feature.encoded_image:
        return Guess("image")
    if feature.kind not in ("number", "category"):
        return Guess(feature.kind)
    if feature.is_timestamp:
        return Guess("datetime")
    values = arrow.elements(sample)[:_MAX_ELEMENTS]
    if len(values) == 0 or feature.dtype == "bool":
        return Guess("category" if feature.is_textual else feature.kind)
    if feature.is_textual and feature.shape:
        # An empty string stands for a field that an object in the list left out.
        filled = values.filter(pc.greater(pc.binary_length(values), 0))
        return Guess("text" if feature.dtype == "string" and len(filled) and _is_free_text(filled) else "category")
    if feature.is_textual:
        return _guess_strings(feature, values, total_rows / len(sample))
    if feature.kind == "category":
        return Guess("category")
    if _is_image(feature, values):
        return Guess("image")
    if feature.is_float:
        return Guess("number")
    if feature.shape:
        return Guess("category" if _is_tokens(feature, values) else "number")
    return _guess_integers(feature, values, total_rows / len(sample))


def _value_counts(values: pa.Array) -> np.ndarray:
    return pc.value_counts(values).field("counts").to_numpy().astype(np.float64)


def _repeats(counts: np.ndarray, scale: float) -> float:
    """Estimate how many other rows of the whole split share a row's value, from a sample `scale` times smaller."""
    if counts.sum() < _MIN_ROWS_FOR_AN_ID:
        return np.inf
    return float(counts @ (counts - 1) / counts.sum() * scale)


def _guess_integers(feature: Feature, values: pa.Array, scale: float) -> Guess:
    named_id = is_named_id(feature.name)
    if not named_id and not _COUNTER_WORDS.issuperset(name_words(feature.name)[-1:]):
        return Guess("number")
    repeats = _repeats(_value_counts(values), scale)
    if named_id:
        return _ID if repeats < 2 else Guess("category")
    # A name such as `index` may be a measurement's, so the values must count the rows too.
    extremes = pc.min_max(values).as_py()
    counts_rows = repeats == 0 and extremes["max"] - extremes["min"] < 2 * len(values) * scale
    return _ID if counts_rows and (name_words(feature.name) or not feature.name.strip()) else Guess("number")


def _guess_strings(feature: Feature, values: pa.Array, scale: float) -> Guess:
    counts = _value_counts(values)
    repeats = _repeats(counts, scale)
    if feature.dtype == "bytes":
        return Guess("ignore", "opaque") if _unseen_probability(counts) > 0.9 else Guess("category")
    if is_named_id(feature.name) and repeats < 2:
        return _ID
    if _is_free_text(values):
        return Guess("text")
    if repeats > 0.02:
        return Guess("category")
    # Each row has its own value. Codes say nothing of other rows; addresses and formulas have parts that do.
    is_code = pc.match_substring_regex(_prefixes(values), r"^[\w#:+/=-]*\d[\w#:+/=-]*$")
    return _ID if _share(is_code) > 0.8 else Guess("text")


def _unseen_probability(counts: np.ndarray) -> float:
    """Give Good and Turing's estimate of the chance that the next value is one never seen."""
    return float(np.count_nonzero(counts == 1) / counts.sum())


def _prefixes(values: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(values[:: max(1, len(values) // 2000)], 0, 500)


def _is_free_text(values: pa.Array) -> bool:
    counts, prefixes = _value_counts(values), _prefixes(values)
    words = pc.count_substring_regex(prefixes, r"\S+").to_numpy()
    is_phrases = np.mean(words > 1) > 0.5 or _share(pc.match_substring_regex(prefixes, _UNSPACED_SCRIPT)) > 0.5
    is_varied = (_unseen_probability(counts) > 0.2 and len(counts) >= 10) or (
        np.median(words) >= 8 and len(counts) > 100
    )
    return bool(is_phrases and is_varied)


def _share(flags: pa.Array) -> float:
    return float(flags.to_numpy(zero_copy_only=False).mean())


def _is_image(feature: Feature, values: pa.Array) -> bool:
    if len(feature.shape) < 2 or feature.shape[2:] not in ((), (1,), (3,), (4,)):
        return False
    height, width = feature.shape[:2]
    has_channels = len(feature.shape) == 3
    if height is None or width is None:
        return feature.dtype == "uint8" and has_channels and height == width
    if min(height, width) < 8:
        return False
    if feature.dtype == "uint8" or has_channels:
        return True
    # Any other matrix could be steps by sensors, unless it is square and has the range of pixels.
    extremes = pc.min_max(values).as_py()
    return height == width and extremes["min"] >= 0 and extremes["max"] <= 255


def _is_tokens(feature: Feature, values: pa.Array) -> bool:
    if len(feature.shape) != 1 or pc.min(values).as_py() < 0:
        return False
    if _TOKEN_WORDS.intersection(name_words(feature.name)):
        return True
    if not feature.is_ragged:
        return False
    counts = _value_counts(values)
    if np.count_nonzero(counts == 1) > 0.2 * len(values):
        return False
    # A measured series moves in small steps; the ids of a vocabulary jump about.
    series = values.to_numpy().astype(np.float64)
    return bool(np.mean(np.diff(series) ** 2) > series.var())
