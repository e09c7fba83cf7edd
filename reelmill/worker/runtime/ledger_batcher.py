"""Gathers the calls of many jobs into one call to the ledger."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from reelmill.tasks.ledger.ledger import SCRIPT_BATCH_SIZE

Request = TypeVar("Request")
Answer = TypeVar("Answer")

# A round trip, and with `appendfsync always` a write to disk, costs more than a short wait.
GATHER_SECONDS = 0.005


class LedgerBatcher(Generic[Request, Answer]):
    """Lives on one event loop. `send` gives an answer for each request, or None if it gave up."""

    def __init__(self, send: Callable[[list[Request]], Awaitable[list[Answer] | None]]) -> None:
        self._send = send
        self._waiting: list[tuple[Request, asyncio.Future[Answer | None]]] = []
        self._sending: asyncio.Task[None] | None = None

    async def submit(self, request: Request) -> Answer | None:
        answer: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return await asyncio.shield(answer)

    async def _send_all(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_SECONDS)
            taken, self._waiting = (
                self._waiting[:SCRIPT_BATCH_SIZE],
                self._waiting[SCRIPT_BATCH_SIZE:],
            )
            try:
                answers = await self._send([request for request, _ in taken])
            except Exception as error:
                for _, answer in taken:
                    answer.set_exception(error)
            else:
                for position, (_, answer) in enumerate(taken):
                    answer.set_result(answers[position] if answers else None)
