"""One thread that runs a model in batches across jobs."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

BATCHES_BEFORE_GROWING = 16  # that must succeed in a row before a halved limit is doubled


class Abandoned(Exception):
    """Every caller of this batch has been cancelled."""


class BatchItem(Generic[T]):
    """One caller's input. The batch's thread gives it a result or an exception with `resolve`."""

    def __init__(self, item: T, future: asyncio.Future[Any], results: _ResultQueue) -> None:
        self.item = item
        self._future = future
        self._results = results
        self._resolved = False

    @property
    def pending(self) -> bool:
        return not self._resolved and not self._future.done()

    def resolve(self, result: Any) -> None:
        if self.pending:
            self._resolved = True
            self._results.put(self._future, result)


def check_wanted(entries: list[BatchItem[T]]) -> None:
    """Call between steps of long work, so that a cancelled job frees the device soon."""
    if not any(entry.pending for entry in entries):
        raise Abandoned


class Batcher(Generic[T, R]):
    """`run` gets the oldest waiting items whose weights fit `limit`, and resolves each.

    Items gather while the batch before them runs, and batches start at least `interval` seconds
    apart unless they are full. When the device runs out of memory the limit is halved and the
    batch's items wait again. The limit grows back while batches succeed.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[BatchItem[T]]], None],
        limit: int,
        weigh: Callable[[T], int] = lambda _: 1,
        interval: float = 0.0,
    ) -> None:
        self.limit = limit
        self._full_limit = limit
        self._run = run
        self._weigh = weigh
        self._interval = interval
        self._successes = 0  # since the limit last changed
        self._waiting: collections.deque[BatchItem[T]] = collections.deque()
        self._results = _ResultQueue()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    async def submit(self, item: T) -> R:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        with self._changed:
            self._waiting.append(BatchItem(item, future, self._results))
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
                batch = self._next_batch()
                next_start = time.monotonic() + self._interval
                self._attempt(batch)
                del batch  # its inputs may be large, and the next batch may be long in coming
                pause = next_start - time.monotonic()
                if pause > 0 and not self._has_full_batch():
                    time.sleep(pause)

    def _has_full_batch(self) -> bool:
        with self._changed:
            return sum(self._weigh(entry.item) for entry in self._waiting) >= self.limit

    def _next_batch(self) -> list[BatchItem[T]]:
        batch: list[BatchItem[T]] = []
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            room = self.limit
            while self._waiting and (not batch or self._weigh(self._waiting[0].item) <= room):
                if (entry := self._waiting.popleft()).pending:
                    batch.append(entry)
                    room -= self._weigh(entry.item)
        return batch

    def _attempt(self, batch: list[BatchItem[T]]) -> None:
        if not batch:
            return
        try:
            self._run(batch)
        except Abandoned:
            pass
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and self.limit > 1:
                self._shrink(batch)
            elif len(batch) > 1:  # so that one bad item fails alone
                for entry in batch:
                    self._attempt([entry] if entry.pending else [])
            else:
                batch[0].resolve(error)
        else:
            self._grow()

    def _shrink(self, batch: list[BatchItem[T]]) -> None:
        weight = sum(self._weigh(entry.item) for entry in batch)
        self.limit = max(min(self.limit, weight) // 2, 1)
        self._successes = 0
        log.warning("batch.halved", extra={"model": self._thread.name, "limit": self.limit})
        with self._changed:
            self._waiting.extendleft(reversed(batch))

    def _grow(self) -> None:
        self._successes += 1
        if self.limit < self._full_limit and self._successes >= BATCHES_BEFORE_GROWING:
            self.limit = min(2 * self.limit, self._full_limit)
            self._successes = 0
            log.info("batch.doubled", extra={"model": self._thread.name, "limit": self.limit})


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
            future, result = self._ready.popleft()
            if future.done():  # cancelled meanwhile
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
