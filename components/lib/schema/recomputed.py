"""Recognizing old rows after an export has recomputed some of their columns, by a local search over sets of bands."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from .row_identity import LABEL, Groups, combine_hashes

_RANDOM_STARTS, _MAX_PATTERNS = 40, 3
_MAX_CHANCE = 0.5
_CLEAR_SHARE = 0.4
"""This share of old rows is clear even where many rows match by chance."""

Bands = frozenset[str]


class _Matcher:
    """Matches new rows to known ones in some of their bands."""

    def __init__(self, known: pa.Table, rows: pa.Table, bands: Sequence[str], fixed: Sequence[str], scale: float):
        both = pa.concat_tables([each.select([*bands, *fixed]) for each in (known, rows)])
        self._hashes = {band: combine_hashes(both, [band]) for band in bands}
        self._fixed, self._known, self._scale = combine_hashes(both, fixed), len(known), scale
        self.unmatched = np.ones(len(rows), bool)
        self.match = functools.cache(self._match)

    def _match(self, bands: Bands) -> tuple[np.ndarray, float]:
        """Mark the new rows that match, and give the share of known rows that match another."""
        groups = Groups.of(sum((self._hashes[band] for band in bands), self._fixed))
        sizes = np.bincount(groups.of_row[: self._known], minlength=len(groups.sizes))
        return sizes[groups.of_row[self._known :]] > 0, sizes[sizes > 1].sum() / self._known

    def counts(self, bands: Bands) -> tuple[int, float]:
        """Count the matches among the unmatched rows, and those that chance would give."""
        matched, chance = self.match(bands)
        return np.count_nonzero(matched & self.unmatched), (chance + 0.5 / self._known) * self.unmatched.sum()

    def score(self, bands: Bands) -> float:
        found, by_chance = self.counts(bands)
        # Of two sets that match the same rows, the larger matches fewer by chance.
        return found - 1.2 * by_chance - 3 * math.sqrt(by_chance) + 0.5 * len(bands)

    def is_significant(self, bands: Bands) -> bool:
        # A sample understates the chance among all the known rows.
        if 1 - (1 - self.match(bands)[1]) ** self._scale > _MAX_CHANCE or not bands - {LABEL}:
            return False
        found, by_chance = self.counts(bands)
        # The chance is itself an estimate, and so many sets were tried that the best needs a wide margin.
        noise = math.sqrt(by_chance * (1 + 2 * self.unmatched.sum() / self._known))
        return found > by_chance + min(2 * by_chance, _CLEAR_SHARE * (self.unmatched.sum() - by_chance)) + 4 * noise + 2


def _starts(bands: Sequence[str]) -> Iterator[Bands]:
    yield from (frozenset(bands) - {band} for band in bands)
    random = np.random.default_rng(0)
    for size in random.integers(1 + len(bands) // 4, 2 + len(bands) // 2, _RANDOM_STARTS):
        yield frozenset(random.permutation(bands)[:size].tolist())


def unchanged_bands(
    known: pa.Table, rows: pa.Table, bands: Sequence[str], fixed: Sequence[str], scale: float
) -> list[list[str]]:
    """List sets of at least half of the bands, in which far more rows match known ones than chance explains.

    Both tables are codes of distinct rows, and `known` is a sample of one row in `scale`. Every set has `fixed` too.
    """
    matcher = _Matcher(known, rows, bands, fixed, scale)
    found: list[list[str]] = []
    while matcher.unmatched.any() and len(bands) > 1 and len(found) < _MAX_PATTERNS:
        best, before = max(_starts(bands), key=matcher.score), None
        while best != before:
            before = best
            for band in bands:
                best = max(best, best ^ {band}, key=matcher.score)
        while 2 * len(best) < len(bands):
            best = max((best | {band} for band in bands if band not in best), key=matcher.score)
        if not matcher.is_significant(best):
            break
        found.append([*sorted(best), *fixed])
        matcher.unmatched &= ~matcher.match(best)[0]
    return found
