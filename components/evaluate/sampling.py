"""A uniform sample of a stream of rows that never outgrows its memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .scoring import Scored


class _Kept(NamedTuple):
    lots: np.ndarray
    scored: Scored
    features: pa.Table

    @property
    def nbytes(self) -> int:
        return self.lots.nbytes + self.scored.nbytes + self.features.nbytes

    def below(self, share: float) -> "_Kept":
        chosen = np.flatnonzero(self.lots < share)
        features = self.features.take(chosen) if self.features.num_columns else self.features
        return _Kept(self.lots[chosen], self.scored[chosen], features)


class Sample:
    """Keeps every row until `max_bytes` are used. Each row draws a lot, and from then on only the lowest lots stay."""

    def __init__(self, max_bytes: int, columns: Sequence[str], random: np.random.Generator) -> None:
        self._max_bytes = max_bytes
        self._columns = list(columns)
        self._random = random
        self._share = 1.0
        self._parts: list[_Kept] = []
        self._bytes = 0

    def add(self, scored: Scored, features: pa.Table) -> None:
        part = _Kept(self._random.random(len(scored)), scored, features.select(self._columns)).below(self._share)
        self._parts.append(part)
        self._bytes += part.nbytes
        while self._bytes > self._max_bytes and sum(len(part.lots) for part in self._parts) > 2:
            self._share = float(np.quantile(np.concatenate([part.lots for part in self._parts]), 0.75))
            for index, part in enumerate(self._parts):
                self._parts[index] = part.below(self._share)
            self._bytes = sum(part.nbytes for part in self._parts)

    def scored(self) -> Scored:
        return Scored.joined([part.scored for part in self._parts])

    def features(self) -> pa.Table:
        return pa.concat_tables([part.features for part in self._parts])
