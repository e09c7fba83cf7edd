"""/v1/jobs/{id}/pruning: which cells of a video's frames were kept, for the dashboard to draw."""

from __future__ import annotations

import math
from typing import Annotated

import msgspec
from litestar import get
from litestar.params import QueryParameter

from reelmill.api.errors import HttpError
from reelmill.api.openapi import errors
from reelmill.api.parameters import PathId
from reelmill.api.request import ApiRequest
from reelmill.tasks.result import Result


class PrunedFrame(msgspec.Struct):
    time: float  # seconds from the start of the recording
    kept: str  # a 1 or a 0 per cell, row by row


class Pruning(msgspec.Struct):
    side: int  # cells along one edge of the square grid that covers the frame
    frames_sampled: int  # in the whole job; `frames` may hold fewer
    frames: list[PrunedFrame]


@get("/v1/jobs/{id:str}/pruning", responses=errors(404, 409, 422))
async def get_pruning(
    request: ApiRequest, job_id: PathId, limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 48
) -> Pruning:
    """Up to `limit` evenly spread frames of a job that has the `mask` and `times` artifacts."""
    result = await request.in_store_pool(request.service.result, job_id)
    return _sample_frames(result, limit)


def _sample_frames(result: Result, limit: int) -> Pruning:
    mask = result.artifacts.get("mask")  # booleans, frames by cells
    times = result.artifacts.get("times")
    if mask is None or not times:
        reason = f"job {result.id} lacks the `mask` or the `times` artifact"
        raise HttpError(404, "no_artifact", reason)
    count = min(limit, len(times))
    rows = [round(n * (len(times) - 1) / max(count - 1, 1)) for n in range(count)]
    frames = [
        PrunedFrame(times[row], "".join("01"[kept] for kept in mask[row].tolist())) for row in rows
    ]
    return Pruning(math.isqrt(mask.shape[1]), len(times), frames)


ROUTES = [get_pruning]
