"""Which cells of a video's frames were kept, in a form that a page can draw."""

from __future__ import annotations

import math
from typing import Annotated

import msgspec
from litestar import Response, get

from reelmill.api.errors import HttpError
from reelmill.api.openapi import Contract, either
from reelmill.api.request import Call
from reelmill.api.submit import Parameters
from reelmill.tasks.result import Result


class Sampled(Parameters):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 48


class PrunedFrame(msgspec.Struct):
    time: float  # seconds from the start of the recording
    kept: str  # a 1 or a 0 per cell, row by row


class Pruning(msgspec.Struct):
    side: int  # of the square grid that covers the whole frame
    frames_sampled: int
    frames: list[PrunedFrame]


@get("/v1/jobs/{id:str}/pruning", contract=Contract(either(Pruning), (404, 409), Sampled))
async def get_pruning(request: Call) -> Response:
    """Up to `limit` evenly spread frames of a job that has the `mask` and `times` artifacts."""
    limit = request.parameters(Sampled).limit
    result = await request.run(request.service.result, request.named, slow=True)
    return request.answer(_pruning(result, limit))


def _pruning(result: Result, limit: int) -> Pruning:
    mask, times = result.artifacts.get("mask"), result.artifacts.get("times")
    if mask is None or not times:
        reason = f"job {result.id} lacks the `mask` or the `times` artifact"
        raise HttpError(404, "no_artifact", reason)
    shown = min(limit, len(times))
    rows = [round(n * (len(times) - 1) / max(shown - 1, 1)) for n in range(shown)]
    frames = [
        PrunedFrame(times[row], "".join("01"[kept] for kept in mask[row].tolist())) for row in rows
    ]
    return Pruning(math.isqrt(mask.shape[1]), len(times), frames)
