"""The rules on values that the history lacks: other codes, another spelling and another format."""

from dataclasses import replace

import numpy as np

from shapeline.components.lib.checks.stretches import FEWEST_ROWS_OF_A_KNOWN_VALUE
from shapeline.components.lib.checks.wording import percent

from .change import FEWEST_ROWS, Change, Problem

_FEW_VALUES = 50
_NEW_VALUE = 0.14
"""A new product or store takes a smaller share of its first batch than a placeholder such as `UNKNOWN` does."""


def recoded(change: Change) -> Problem | None:
    """Unseen values in most of the rows, one such value in many rows, or some in place of a value that is gone."""
    batch, history, (_, usual, high) = change.batch, change.history, change.limits("unseen")
    are_few = len(history.known) <= _FEW_VALUES
    are_measurements = history.numbers and not (history.numbers.is_whole and are_few and usual < 0.02)
    if history.is_stepwise or are_measurements or not change.unseen.any():
        return None
    count, commonest = batch.count(change.unseen), int(batch.counts[change.unseen].max())
    share = count / batch.filled
    # Among many values, such as customers, new ones may be most of a batch.
    is_most = high < 0.8 and share >= high + (0.5 if are_few else 0.9) * (1 - high)
    is_renamed = share >= 0.08 + 2 * high and _lost_share(change) >= share / 2
    is_one = commonest >= max(FEWEST_ROWS, (_NEW_VALUE + 1.5 * (high - usual)) * batch.filled)
    rare = min(usual, FEWEST_ROWS_OF_A_KNOWN_VALUE / history.filled)
    if ((is_most or is_renamed) and change.is_too_many(count, usual)) or (
        is_one and change.is_too_many(commonest, rare)
    ):
        return change.unseen_problem("recoded", change.unseen)
    return None


def _lost_share(change: Change) -> float:
    """Add up the usual shares of the values that should be in the batch, and are not."""
    present = set(change.batch.values.tolist())
    shares = zip(change.history.known, change.history.shares, strict=True)
    return sum(share for value, share in shares if value not in present and change.is_too_few(0, share))


def permuted(change: Change) -> Problem | None:
    """The usual shares, but of other values, as when a flag is inverted or codes are numbered anew."""
    batch, history, (low, usual, high) = change.batch, change.history, change.limits("mode")
    if not 2 <= len(history.known) <= _FEW_VALUES or sum(history.shares) < 0.95 or history.is_stepwise:
        return None
    counts = dict(zip(batch.values.tolist(), batch.counts.tolist(), strict=True))
    before, after = np.array(history.shares), np.array([counts.get(value, 0) for value in history.known]) / batch.filled
    distance, sorted_distance = (np.abs(shares - before).sum() / 2 for shares in (after, np.sort(after)[::-1]))
    mode, count = history.known[0], counts.get(history.known[0], 0)
    is_unusual = after[0] < low - max(0.15, (high - low) / 2) and change.is_too_few(count, usual)
    if is_unusual and len(batch.values) > 1 and distance >= 0.3 and sorted_distance < distance / 4:
        phrase = f"seems to have its values exchanged: it is {change.shown(mode)} {batch.in_rows(count)}"
        expected = f"that value in {percent(low)} to {percent(high)} of the rows, as in any like stretch"
        return Problem("recoded", phrase, expected, "", "mode", after[0])
    return None


def _folded(text: str) -> str:
    return "".join(text.split()).casefold()


def respelled(change: Change) -> Problem | None:
    """Known values in another letter case, or with other spaces inside, which the model takes for unseen ones."""
    if not change.unseen.any():
        return None
    known = {str(value).strip() for value in change.history.known}
    folded = set(map(_folded, known))
    is_respelled = np.array([_folded(value) in folded and value.strip() not in known for value in change.batch.values])
    count, (_, usual, high) = change.batch.count(is_respelled), change.limits("unseen")
    if count >= (0.05 + high) * change.batch.filled and change.is_too_many(count, usual):
        return change.unseen_problem("recoded", is_respelled, "values in a new spelling")
    return None


def reformatted(change: Change) -> Problem | None:
    """For the signal `format`: values that are written as none was before."""
    is_new, (_, usual, high) = change.known_shares == 0, change.limits("unseen")
    count = change.batch.count(is_new)
    if count >= (_NEW_VALUE + 3 * high) * change.batch.filled and change.is_too_many(count, usual):
        problem = change.unseen_problem("recoded", is_new, "values in a new format")
        return replace(problem, expected=f"{problem.expected}, where A and a stand for letters and 9 for digits")
    return None
