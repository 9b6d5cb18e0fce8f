"""Prepared rows, held in memory or in shuffled buckets on disk, and the order in which training reads them."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

Batch = dict[str, np.ndarray]

TARGET, WEIGHT = "target", "weight"
"""The keys of a batch that are not inputs of the model."""

POSITION = "position"
"""Rows on disk are shuffled. This key holds each one's original index."""

MEMORY_BYTES = 512 << 20
"""More prepared rows than this go to disk, in buckets of an eighth of it."""


def size_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take(batch: Batch, rows: np.ndarray | slice) -> Batch:
    if isinstance(rows, slice):
        return {key: values[rows] for key, values in batch.items()}
    return {key: values.take(rows, axis=0) for key, values in batch.items()}


def join(batches: Sequence[Batch]) -> Batch:
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def slices(batch: Batch, size: int) -> Iterator[Batch]:
    return (take(batch, slice(start, start + size)) for start in range(0, size_of(batch), size))


class _BucketFile:
    """Rows appended to one raw file per key."""

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._layout: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
        self.rows = 0

    def append(self, batch: Batch) -> Self:
        for index, (key, values) in enumerate(batch.items()):
            self._layout[key] = values.dtype, values.shape[1:]
            with (self._folder / str(index)).open("ab") as file:
                # NumPy's own tofile would not say that the disk is full.
                file.write(np.ascontiguousarray(values).data)
        self.rows += size_of(batch)
        return self

    def __call__(self) -> Batch:
        return {
            key: np.fromfile(self._folder / str(index), dtype).reshape(self.rows, *shape)
            for index, (key, (dtype, shape)) in enumerate(self._layout.items())
        }


class RowStore:
    """Buckets of rows, each a uniform sample of the whole, of which only one need be in memory."""

    def __init__(self, buckets: Sequence[Callable[[], Batch]], count: int) -> None:
        self.buckets = buckets
        self.count = count

    @classmethod
    def of(cls, batch: Batch) -> Self:
        return cls([lambda: batch], size_of(batch))

    @classmethod
    def collect(cls, batches: Iterable[Batch], count: int, scratch: Path) -> Self:
        """Store `count` rows. On disk each goes to a random bucket, which shuffles a sorted file of any size."""
        batches = iter(batches)
        first = next(batches)
        total_bytes = count * sum(values[0].nbytes for values in first.values())
        batches = itertools.chain([first], batches)
        if total_bytes <= MEMORY_BYTES:
            whole = {key: np.empty((count, *values.shape[1:]), values.dtype) for key, values in first.items()}
            start = 0
            for batch in batches:
                for key, values in batch.items():
                    whole[key][start : start + len(values)] = values
                start += size_of(batch)
            return cls.of(take(whole, slice(start)))
        files = [_BucketFile(scratch) for _ in range(math.ceil(8 * total_bytes / MEMORY_BYTES))]
        random = np.random.default_rng(0)
        # Gathering several batches keeps each append large, however many buckets there are.
        batches_per_append = max(1, count // len(files) // size_of(first))
        start = 0
        while group := list(itertools.islice(batches, batches_per_append)):
            batch = join(group)
            batch[POSITION] = np.arange(start, start + size_of(batch))
            start += size_of(batch)
            shuffled = random.permutation(size_of(batch))
            for index, rows in zip(random.permutation(len(files)), np.array_split(shuffled, len(files)), strict=True):
                files[index].append(take(batch, rows))
        return cls([file for file in files if file.rows], sum(file.rows for file in files))

    def whole(self) -> Batch:
        return self.buckets[0]() if len(self.buckets) == 1 else join([load() for load in self.buckets])

    def positions(self) -> np.ndarray:
        """Give the original index of each row of `whole()`."""
        return np.concatenate([load().get(POSITION, np.arange(self.count)) for load in self.buckets])

    def converted(self, convert: Callable[[Batch], Batch]) -> "RowStore":
        """Apply a cheap change: at once to rows in memory, and on each reading to rows on disk."""
        if len(self.buckets) == 1:
            return RowStore.of(convert(self.whole()))
        return RowStore([functools.partial(lambda load: convert(load()), load) for load in self.buckets], self.count)

    def derive(self, compute: Callable[[Batch], Batch], scratch: Path) -> "RowStore":
        """Compute new columns once, bucket by bucket, and keep them on disk."""
        return RowStore([_BucketFile(scratch).append(compute(load())) for load in self.buckets], self.count)

    def beside(self, others: Sequence["RowStore"]) -> "RowStore":
        """Add the columns that `derive` made of these rows."""

        def merged(loads: Sequence[Callable[[], Batch]]) -> Callable[[], Batch]:
            return lambda: {key: values for load in loads for key, values in load().items()}

        return RowStore(
            [merged(loads) for loads in zip(*(rows.buckets for rows in (self, *others)), strict=True)], self.count
        )

    def extended(self, more: Batch) -> "RowStore":
        """Add rows that are in memory, an equal share of them to each bucket."""

        def with_share(index: int) -> Batch:
            loaded = self.buckets[index]()
            return join([take(more, slice(index, None, len(self.buckets))), loaded])

        buckets = [functools.partial(with_share, index) for index in range(len(self.buckets))]
        return RowStore(buckets, self.count + size_of(more)) if len(buckets) > 1 else RowStore.of(with_share(0))

    def sample(self, most: int) -> Batch:
        """Give all rows or, of more than `most`, a uniform sample of about that many."""
        random, share = np.random.default_rng(0), most / self.count
        if share >= 1:
            return self.whole()
        buckets = (load() for load in self.buckets)
        return join([take(each, np.flatnonzero(random.random(size_of(each)) < share)) for each in buckets])

    def epoch(self, seed: int, number: int, block_rows: int, keys: Iterable[str], skip: int = 0) -> Iterator[Batch]:
        """Give every row once, but for the first `skip`, in blocks that are all full except the last."""
        random = np.random.default_rng([seed, number])
        wanted = list(keys)
        pending: list[Batch] = []
        rows_left = block_rows
        for index in random.permutation(len(self.buckets)):
            loaded = self.buckets[index]()
            bucket = {key: loaded[key] for key in wanted}
            order = random.permutation(size_of(bucket))
            order, skip = order[skip:], max(0, skip - len(order))
            while len(order):
                pending.append(take(bucket, order[:rows_left]))
                order, rows_left = order[rows_left:], rows_left - min(rows_left, len(order))
                if not rows_left:
                    yield pending[0] if len(pending) == 1 else join(pending)
                    pending, rows_left = [], block_rows
        if pending:
            yield join(pending)
