"""Runs an async generator ahead of its reader."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

T = TypeVar("T")


@contextlib.asynccontextmanager
async def read_ahead(source: AsyncGenerator[T, None]) -> AsyncIterator[AsyncIterator[T]]:
    """The same items and exception. `source` starts at once, and stays at most two items ahead."""
    queue: asyncio.Queue[T | Exception] = asyncio.Queue(1)

    async def fill() -> None:
        try:
            async with contextlib.aclosing(source):
                while True:
                    await queue.put(await anext(source))
        except Exception as error:  # StopAsyncIteration too
            if not task.cancelling():
                await queue.put(error)

    task = asyncio.create_task(fill())
    try:
        yield _QueueReader(queue)
    finally:
        task.cancel()
        await asyncio.wait([task])


class _QueueReader(AsyncIterator[T]):
    def __init__(self, queue: asyncio.Queue[T | Exception]) -> None:
        self._queue = queue

    async def __anext__(self) -> T:
        if isinstance(item := await self._queue.get(), Exception):
            raise item
        return item
