"""Runs a model in batches across jobs, on a thread of its own or on the event loop."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

import torch

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

BATCHES_BEFORE_GROWING = 16  # that must succeed in a row before a halved limit is doubled


class Abandoned(Exception):
    """Every caller of this batch has been cancelled."""


class BatchItem(Generic[T]):
    """One caller's input. `resolve` gives the caller a result, or an exception."""

    def __init__(
        self,
        item: T,
        future: asyncio.Future[Any],
        deliver: Callable[[asyncio.Future[Any], Any], None],
    ) -> None:
        self.item = item
        self._future = future
        self._deliver = deliver
        self._resolved = False

    @property
    def pending(self) -> bool:
        return not self._resolved and not self._future.done()

    def resolve(self, result: Any) -> None:
        if self.pending:
            self._resolved = True
            self._deliver(self._future, result)


def check_wanted(entries: list[BatchItem[T]]) -> None:
    """Call between steps of long work, so that a cancelled job frees the device soon."""
    if not any(entry.pending for entry in entries):
        raise Abandoned


class _BatchQueue(Generic[T]):
    """The waiting items, and the limit on a batch's weight.

    When the device runs out of memory the limit is halved and the batch's items wait again. The
    limit grows back while batches succeed.
    """

    def __init__(self, name: str, limit: int, weigh: Callable[[T], int]) -> None:
        self.waiting: collections.deque[BatchItem[T]] = collections.deque()
        self._name = name
        self.limit = limit
        self._full_limit = limit
        self._weigh = weigh
        self._successes = 0  # since the limit last changed

    def has_full_batch(self) -> bool:
        return sum(self._weigh(entry.item) for entry in self.waiting.copy()) >= self.limit

    def take(self) -> list[BatchItem[T]]:
        """The oldest items that fit the limit, and at least one."""
        batch: list[BatchItem[T]] = []
        room = self.limit
        while self.waiting and (not batch or self._weigh(self.waiting[0].item) <= room):
            if (entry := self.waiting.popleft()).pending:
                batch.append(entry)
                room -= self._weigh(entry.item)
        return batch

    def succeeded(self) -> None:
        self._successes += 1
        if self.limit < self._full_limit and self._successes >= BATCHES_BEFORE_GROWING:
            self._set_limit(min(2 * self.limit, self._full_limit))
            log.info("batch.doubled", extra={"model": self._name, "limit": self.limit})

    def failed(self, batch: list[BatchItem[T]], error: Exception) -> list[BatchItem[T]]:
        """Gives the items to run one by one, so that a bad item fails alone."""
        if isinstance(error, torch.OutOfMemoryError) and self.limit > 1:
            weight = sum(self._weigh(entry.item) for entry in batch)
            self._set_limit(max(min(self.limit, weight) // 2, 1))
            log.warning("batch.halved", extra={"model": self._name, "limit": self.limit})
            self.waiting.extendleft(reversed(batch))
            return []
        if len(batch) == 1:
            batch[0].resolve(error)
        return [entry for entry in batch if entry.pending]

    def _set_limit(self, limit: int) -> None:
        self.limit = limit
        self._successes = 0


class Batcher(Generic[T, R]):
    """Calls `run`, which may block, on a thread. It gets a batch, and resolves each item.

    Nothing waits to fill a batch: items gather while the batch before them runs.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[BatchItem[T]]], None],
        limit: int,
        weigh: Callable[[T], int] = lambda _: 1,
    ) -> None:
        self._run = run
        self._queue = _BatchQueue(name, limit, weigh)
        self._results = _ResultQueue()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    @property
    def limit(self) -> int:
        return self._queue.limit

    async def submit(self, item: T) -> R:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        with self._changed:
            self._queue.waiting.append(BatchItem(item, future, self._results.put))
            self._changed.notify()
        return await future

    async def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join, 10)

    def _serve(self) -> None:
        with torch.inference_mode():
            while not self._closed:
                self._attempt(self._next_batch())

    def _next_batch(self) -> list[BatchItem[T]]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue.waiting or self._closed)
            return self._queue.take()

    def _attempt(self, batch: list[BatchItem[T]]) -> None:
        try:
            if batch:
                self._run(batch)
                self._queue.succeeded()
        except Abandoned:
            pass
        except Exception as error:
            for entry in self._queue.failed(batch, error):
                self._attempt([entry])


class AsyncBatcher(Generic[T, R]):
    """Awaits `run` on the event loop. It gets a batch's items, and gives their results.

    This is for work that only launches kernels. On a thread, every launch would hand the GIL to
    the loop and back, which costs both more than the launch does. Batches start at least
    `interval` seconds apart unless they are full.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[T]], Awaitable[Sequence[R]]],
        limit: int,
        weigh: Callable[[T], int] = lambda _: 1,
        interval: float = 0.0,
    ) -> None:
        self._run = run
        self._queue = _BatchQueue(name, limit, weigh)
        self._interval = interval
        self._serving: asyncio.Task[None] | None = None

    async def submit(self, item: T) -> R:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queue.waiting.append(BatchItem(item, future, _settle))
        if self._serving is None or self._serving.done():
            # In a context of its own, or its log lines would name this caller's job.
            self._serving = asyncio.create_task(self._serve(), context=contextvars.Context())
        return await future

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        while self._queue.waiting:
            next_start = time.monotonic() + self._interval
            await self._attempt(self._queue.take())
            pause = next_start - time.monotonic()
            if pause > 0 and not self._queue.has_full_batch():
                await asyncio.sleep(pause)

    async def _attempt(self, batch: list[BatchItem[T]]) -> None:
        try:
            results = await self._run([entry.item for entry in batch]) if batch else []
            for entry, result in zip(batch, results, strict=True):
                entry.resolve(result)
            self._queue.succeeded()
        except Exception as error:
            for entry in self._queue.failed(batch, error):
                await self._attempt([entry])


class _ResultQueue:
    """Hands results to the event loop, and wakes it once for all that are ready.

    Each wake-up gives up the GIL, so one for every result would stall the batch's thread.
    """

    def __init__(self) -> None:
        self._ready: collections.deque[tuple[asyncio.Future[Any], Any]] = collections.deque()
        self._scheduled = False

    def put(self, future: asyncio.Future[Any], result: Any) -> None:
        self._ready.append((future, result))
        if not self._scheduled:
            self._scheduled = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._scheduled = False
        while self._ready:
            _settle(*self._ready.popleft())


def _settle(future: asyncio.Future[Any], result: Any) -> None:
    if future.done():  # cancelled meanwhile
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
