"""One thread that runs a model in batches across jobs."""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")


class Abandoned(Exception):
    """Nobody waits for this batch any more."""


class BatchItem(NamedTuple, Generic[T]):
    item: T
    future: concurrent.futures.Future[Any]

    @property
    def pending(self) -> bool:
        return not self.future.done()

    def resolve(self, result: Any) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # cancelled meanwhile
            if isinstance(result, Exception):
                self.future.set_exception(result)
            else:
                self.future.set_result(result)


def check_wanted(entries: list[BatchItem[T]]) -> None:
    """Call between steps of long work, so that a cancelled job frees the device soon."""
    if not any(entry.pending for entry in entries):
        raise Abandoned


class Batcher(Generic[T, R]):
    """`run` gets the oldest waiting items whose weights fit `limit`, and settles each ticket.

    Nothing waits to fill a batch: items gather while the batch before them runs. When the device
    runs out of memory the limit is halved, and the open tickets go round again.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[BatchItem[T]]], None],
        limit: int,
        weigh: Callable[[T], int] = lambda _: 1,
    ) -> None:
        self.limit, self._run, self._weigh = limit, run, weigh
        self._waiting: collections.deque[BatchItem[T]] = collections.deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    async def submit(self, item: T) -> R:
        future: concurrent.futures.Future[R] = concurrent.futures.Future()
        with self._changed:
            self._waiting.append(BatchItem(item, future))
            self._changed.notify()
        return await asyncio.wrap_future(future)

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
        try:
            if batch:
                self._run(batch)
        except Abandoned:
            pass
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and self.limit > 1:
                self.limit = max(min(self.limit, sum(self._weigh(t.item) for t in batch)) // 2, 1)
                log.warning("batch.halved", extra={"model": self._thread.name, "limit": self.limit})
                with self._changed:
                    self._waiting.extendleft(reversed(batch))
            elif len(batch) > 1:  # so that one bad item fails alone
                for entry in batch:
                    self._attempt([entry] if entry.pending else [])
            else:
                batch[0].resolve(error)
