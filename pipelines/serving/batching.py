"""Batching requests with no timer: those that arrive while one batch is scored make the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .answers import Answer
from .log import answer_to
from .served_model import ServedModel

_BATCH_REQUESTS = 256
_BATCH_BYTES = 4 << 20


class _Waiting(NamedTuple):
    model: ServedModel
    body: bytes
    answer: asyncio.Future[Answer]


class Batcher:
    """It scores on a thread of its own, so that the event loop goes on taking requests and answering probes."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._on_batch = on_batch
        self._waiting: deque[_Waiting] = deque()
        self._thread = ThreadPoolExecutor(1, "predict")
        self._scoring: asyncio.Task[None] | None = None

    async def predict(self, model: ServedModel, body: bytes) -> Answer:
        waiting = _Waiting(model, body, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if not self._scoring or self._scoring.done():
            self._scoring = asyncio.create_task(self._score_all())
        return await waiting.answer

    async def _score_all(self) -> None:
        while self._waiting:
            await self._score(self._next_batch())

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        size = len(batch[0].body)
        while self._waiting and len(batch) < _BATCH_REQUESTS and self._waiting[0].model is batch[0].model:
            size += len(self._waiting[0].body)
            if size > _BATCH_BYTES:
                break
            batch.append(self._waiting.popleft())
        return batch

    async def _score(self, batch: Sequence[_Waiting]) -> None:
        self._on_batch(len(batch))
        loop = asyncio.get_running_loop()
        try:
            answers = await loop.run_in_executor(self._thread, batch[0].model.predict, [each.body for each in batch])
        except Exception as error:
            answers = [answer_to(error)] * len(batch)
        for waiting, answer in zip(batch, answers, strict=True):
            if not waiting.answer.cancelled():
                waiting.answer.set_result(answer)
