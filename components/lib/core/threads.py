"""Work spread over this machine's threads. Arrow, NumPy, Pillow and the stores' clients all release the GIL."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16
_MAX_THREADS = 8
"""Each holds a piece of the data in memory, and more would mostly wait for the GIL."""


def working_threads() -> int:
    """Give a thread to each core that this process may use, within its container's CPU quota."""
    import joblib

    return min(joblib.cpu_count(), _MAX_THREADS)


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield the results in order, working only a little ahead of the caller. An error is raised in its turn."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    # Threads that each change the warning filters for a while can restore one another's.
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
