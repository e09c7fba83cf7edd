"""/healthz and /readyz."""

from __future__ import annotations

import msgspec
from litestar import Response, get

from reelmill.api.openapi import Contract, either
from reelmill.api.request import Call


class Health(msgspec.Struct):
    status: str = "ok"


class Readiness(Health):
    accepting: bool = True  # False while the queue is full; results can still be read


@get("/healthz", audience="anyone", contract=Contract(either(Health)))
async def healthz(request: Call) -> Response:
    """The process answers. It says nothing of Redis, whose outage a restart would not end."""
    return request.answer(Health())


@get("/readyz", audience="anyone", contract=Contract(either(Readiness), (503,)))
async def readyz(request: Call) -> Response:
    """Redis and the store answer."""
    app_state = request.app_state
    counts = await request.run(app_state.service.counts)
    await request.run(app_state.service.store.get, "ready", slow=True)  # a miss is an answer
    return request.answer(Readiness(accepting=counts["queued"] < app_state.settings.max_queued))
