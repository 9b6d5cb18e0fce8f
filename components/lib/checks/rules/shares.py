"""The rules on how many rows are blank, or hold one value."""

import math
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.findings import Reason
from shapeline.components.lib.artifacts.history import Band
from shapeline.components.lib.checks.wording import percent

from .change import FEWEST_ROWS, Change, Problem

_MORE_BLANK = 0.15
_MORE_OF_ONE_VALUE = 0.12
_FEWEST_EQUAL_ROWS = 5
_RATE_FACTOR = 3.5


def blank(change: Change) -> Problem | None:
    batch, (_, usual, high) = change.batch, change.limits("blank")
    share = batch.blanks / batch.rows
    # A column that is often blank, as gusts of wind are, has seasons in which it is more so.
    has_risen = share >= high + max(_MORE_BLANK, 1.5 * (high - usual), 0.8 * min(usual, 1 - high))
    is_gone = not batch.filled and change.like_rows > change.history.run_limits.get("blank", 0)
    if (has_risen or is_gone) and batch.blanks >= FEWEST_ROWS and change.is_too_many(batch.blanks, usual, batch.rows):
        phrase = f"is blank {batch.in_rows(batch.blanks, batch.rows)}"
        return Problem("blank", phrase, change.at_most("blank", "blanks"), "", "blank", share)
    return None


def stuck(change: Change) -> Problem | None:
    """One value in every row, for far longer than any value ever lasted."""
    batch, history = change.batch, change.history
    if len(batch.values) > 1 or batch.filled < _FEWEST_EQUAL_ROWS:
        return None
    band = change.band_of(batch.value(0))
    limit = history.run_limits.get(band, math.inf)
    if change.moved_on[0]:
        # A busy day is one long run of its date. Rows in no order do not show how long a counter's runs are.
        counter = history.numbers and history.numbers.counter
        limit = 4 * limit if history.is_stepwise or (counter and counter.was_seen_to_advance) else math.inf
    if change.like_rows * batch.filled / batch.rows > limit and change.is_too_many(
        batch.filled, history.band(band).usual
    ):
        phrase = f"is stuck at {change.shown(batch.value(0))} {batch.in_rows(batch.filled, batch.rows)}"
        return Problem("stuck", phrase, "values that vary, as in any like stretch", "", band, 1.0)
    return None


def spike(change: Change) -> Problem | None:
    """One value in far more rows than a value ever had, as when it fills the gaps of a join."""
    batch = change.batch
    for position in np.argsort(-batch.counts, kind="stable")[:2].tolist():
        band, count = change.band_of(batch.value(position)), int(batch.counts[position])
        _, usual, high = change.limits(band)
        most = min(max(high + _MORE_OF_ONE_VALUE, 3 * high), high + 0.35 + 2 * (high - usual))
        if count < max(_FEWEST_EQUAL_ROWS, min(most, 1.5 * high + 0.15) * batch.filled) or change.moved_on[position]:
            continue
        if (count >= most * batch.filled or not change.known_shares[position]) and change.is_too_many(count, usual):
            return one_value(change, position, change.at_most(band, "one value" if band == "other" else "that value"))
    return None


def one_value(change: Change, position: int, expected: str) -> Problem:
    batch = change.batch
    value, count = batch.value(position), int(batch.counts[position])
    phrase = f"is {change.shown(value)} {batch.in_rows(count)}"
    reason: Reason = "stuck" if change.known_shares[position] >= 0.05 else "sentinel"
    return Problem(reason, phrase, expected, "", change.band_of(value), count / batch.filled)


def class_rates(change: Change) -> Problem | None:
    """For a label: a class that has become several times commoner or rarer."""
    batch, history = change.batch, change.history
    counts = dict(zip(batch.values.tolist(), batch.counts.tolist(), strict=True))
    for rank, (value, usual) in enumerate(zip(history.known, history.shares, strict=True)):
        if rank and f"class {rank}" not in history.bands and len(history.known) > 2:
            break
        low, high = history.bands.get(f"class {rank}", Band(usual=usual)).at(change.size_index)
        count = round(counts.get(value, 0))
        # A class that comes in seasons gets more room.
        most = max(_RATE_FACTOR * usual, high * min(4, max(2, high / usual)))
        has_risen = count >= most * batch.filled and change.is_too_many(count, usual)
        has_fallen = count < min(usual / 5, low / 3) * batch.filled and change.is_too_few(count, usual)
        if has_risen or has_fallen:
            phrase = f"has the class {change.shown(value)} {batch.in_rows(count)}"
            expected = f"{percent(low)} to {percent(high)} of the rows, as in any like stretch"
            return Problem("rate", phrase, expected, "", f"class {rank}", count / batch.filled)
    return None


def with_known_spellings(change: Change) -> Change:
    """Spell a label's classes as its history does, since `True` and `true` are one class."""
    if change.history.numbers or not change.unseen.any():
        return change
    spellings = {str(value).strip().casefold(): value for value in reversed(change.history.known)}
    written = zip(change.batch.values, change.unseen, strict=True)
    respelled = [spellings.get(value.strip().casefold(), value) if is_new else value for value, is_new in written]
    values, codes = np.unique(np.array(respelled, object), return_inverse=True)
    counts = np.bincount(codes, change.batch.counts).astype(np.int64)
    return replace(change, batch=replace(change.batch, values=values, counts=counts))
