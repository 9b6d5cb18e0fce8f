"""Rules for categories: new codes, permuted codes, a new spelling and a new format."""

from dataclasses import replace

import numpy as np

from shapeline.components.lib.checks.history import MIN_VALUE_COUNT
from shapeline.components.lib.core.wording import percent

from .comparison import IN_THE_HISTORY, MIN_ROWS, ColumnComparison, RuleFailure

_FEW_VALUES = 50
_NEW_VALUE_SHARE = 0.14
"""A new product or store takes a smaller share of its first batch than a placeholder such as `UNKNOWN` does."""


def recoded(column: ColumnComparison) -> RuleFailure | None:
    """Unseen values in most of the rows, one such value in many rows, or some in place of a value that is gone."""
    batch, history, (_, usual, high) = column.batch, column.history, column.range_of("unseen")
    are_few = len(history.known) <= _FEW_VALUES
    are_measurements = history.numbers and not (history.numbers.is_whole and are_few and usual < 0.02)
    if history.is_stepwise or are_measurements or not column.unseen.any():
        return None
    count, commonest = batch.count(column.unseen), int(batch.counts[column.unseen].max())
    share = count / batch.filled
    # Among many values, such as customers, new ones may be most of a batch.
    is_most = high < 0.8 and share >= high + (0.5 if are_few else 0.9) * (1 - high)
    is_renamed = share >= 0.08 + 2 * high and _vanished_share(column) >= share / 2
    is_one = commonest >= max(MIN_ROWS, (_NEW_VALUE_SHARE + 1.5 * (high - usual)) * batch.filled)
    rare = min(usual, MIN_VALUE_COUNT / history.filled)
    has_many = (is_most or is_renamed) and column.is_too_many(count, usual)
    if has_many or (is_one and column.is_too_many(commonest, rare)):
        return column.unseen_failure("recoded", column.unseen)
    return None


def _vanished_share(column: ColumnComparison) -> float:
    """Add up the usual shares of the values that should be in the batch, and are not."""
    present = set(column.batch.values.tolist())
    shares = zip(column.history.known, column.history.shares, strict=True)
    return sum(share for value, share in shares if value not in present and column.is_too_few(0, share))


def permuted(column: ColumnComparison) -> RuleFailure | None:
    """The usual shares, but of other values, as when a flag is inverted or codes are renumbered."""
    batch, history, (low, usual, high) = column.batch, column.history, column.range_of("mode")
    if not 2 <= len(history.known) <= _FEW_VALUES or sum(history.shares) < 0.95 or history.is_stepwise:
        return None
    counts = batch.by_value()
    before, after = np.array(history.shares), np.array([counts.get(value, 0) for value in history.known]) / batch.filled
    distance, sorted_distance = (np.abs(shares - before).sum() / 2 for shares in (after, np.sort(after)[::-1]))
    mode, count = history.known[0], counts.get(history.known[0], 0)
    is_unusual = after[0] < low - max(0.15, (high - low) / 2) and column.is_too_few(count, usual)
    if is_unusual and len(batch.values) > 1 and distance >= 0.3 and sorted_distance < distance / 4:
        problem = f"seems to have its values permuted: it is {column.quote(mode)} {batch.in_rows(count)}"
        expected = f"that value in {percent(low)} to {percent(high)} of the rows, {IN_THE_HISTORY}"
        return RuleFailure("recoded", problem, expected, "", "mode", after[0])
    return None


def _folded(text: str) -> str:
    return "".join(text.split()).casefold()


def respelled(column: ColumnComparison) -> RuleFailure | None:
    """Known values in another letter case, or with other spaces inside, which the model takes for unseen ones."""
    if not column.unseen.any():
        return None
    known = {str(value).strip() for value in column.history.known}
    folded = set(map(_folded, known))
    is_respelled = np.array([_folded(value) in folded and value.strip() not in known for value in column.batch.values])
    count, (_, usual, high) = column.batch.count(is_respelled), column.range_of("unseen")
    if count >= (0.05 + high) * column.batch.filled and column.is_too_many(count, usual):
        return column.unseen_failure("recoded", is_respelled, "values in a new spelling")
    return None


def reformatted(column: ColumnComparison) -> RuleFailure | None:
    """For the descriptor `format`: values in a format that the history lacks."""
    is_new, (_, usual, high) = column.known_shares == 0, column.range_of("unseen")
    count = column.batch.count(is_new)
    if count >= (_NEW_VALUE_SHARE + 3 * high) * column.batch.filled and column.is_too_many(count, usual):
        failure = column.unseen_failure("recoded", is_new, "values in a new format")
        return replace(failure, expected=f"{failure.expected}, where A and a stand for letters and 9 for digits")
    return None
