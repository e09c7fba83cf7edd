"""A job's progress as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from litestar import get
from litestar.response import Stream

from reelmill.api.openapi import TEXT, Contract
from reelmill.api.request import Call
from reelmill.tasks.errors import JobNotFound, Unavailable
from reelmill.tasks.ledger.records import JobInfo

EVENT_STREAM = "text/event-stream"
EVENT = {"type": "object", "properties": {"event": TEXT, "data": TEXT}}
POLL_SECONDS = 0.25
QUIET_SECONDS = 15  # then a comment, so that no proxy closes the connection


def event(data: Any, name: str | None = None) -> bytes:
    """JSON holds no line break, so a user's text cannot start an event of its own."""
    head = f"event: {name}\n".encode() if name else b""
    return head + b"data: " + msgspec.json.encode(data) + b"\n\n"


@get("/v1/jobs/{id:str}/events", contract=Contract({EVENT_STREAM: EVENT}, (404,)))
async def follow_job(request: Call) -> Stream:
    """The job as it stands, then each change, until it ends."""
    info = await request.run(request.service.info, request.named)
    return Stream(
        _changes(request, info), media_type=EVENT_STREAM, headers={"X-Accel-Buffering": "no"}
    )


async def _changes(call: Call, info: JobInfo) -> AsyncIterator[bytes]:
    shown, written = None, time.monotonic()
    while True:
        if info != shown or time.monotonic() - written > QUIET_SECONDS:
            yield event(info) if info != shown else b": waiting\n\n"
            shown, written = info, time.monotonic()
        if info.status.final:
            return
        await asyncio.sleep(POLL_SECONDS)
        try:
            with contextlib.suppress(Unavailable):
                info = await call.run(call.service.info, info.id)
        except JobNotFound:
            yield event({"id": info.id}, "deleted")
            return
