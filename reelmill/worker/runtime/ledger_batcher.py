"""Combines the ledger calls of many jobs into one round trip to Redis."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from reelmill.tasks.ledger.ledger import SCRIPT_BATCH_SIZE

Request = TypeVar("Request")
Reply = TypeVar("Reply")

# A round trip, and with `appendfsync always` a write to disk, costs more than this wait.
BATCH_WINDOW_SECONDS = 0.005


class LedgerBatcher(Generic[Request, Reply]):
    """For one event loop. `send` returns a reply for each request, or None if it gave up."""

    def __init__(self, send: Callable[[list[Request]], Awaitable[list[Reply] | None]]) -> None:
        self._send = send
        self._pending: list[tuple[Request, asyncio.Future[Reply | None]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def submit(self, request: Request) -> Reply | None:
        future: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._pending.append((request, future))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return await asyncio.shield(future)

    async def _send_all(self) -> None:
        while self._pending:
            await asyncio.sleep(BATCH_WINDOW_SECONDS)
            batch = self._pending[:SCRIPT_BATCH_SIZE]
            del self._pending[:SCRIPT_BATCH_SIZE]
            try:
                replies = await self._send([request for request, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for position, (_, future) in enumerate(batch):
                    future.set_result(replies[position] if replies else None)
