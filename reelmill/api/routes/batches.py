"""Routes under /v1/batches."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec
from litestar import Response, get, post

from reelmill.api.errors import HttpError, describe
from reelmill.api.openapi import TEXT, Contract, either
from reelmill.api.request import JSON, Call, decode
from reelmill.api.submit import IntoBatch, accept, checked_spec
from reelmill.tasks.errors import InvalidSpec, QueueFull, ReelmillError, Unavailable
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.spec import JobSpec
from reelmill.tasks.wire import BatchChange, BatchEntry, BatchInfo, BatchReceipt

MAX_BYTES = 32 << 20
MAX_SPECS = 10_000
JSON_LINES = ("application/jsonl", "application/x-ndjson", "application/x-jsonlines")


@post(
    "/v1/batches",
    status_code=202,
    contract=Contract(
        either(BatchReceipt),
        (404, 409),
        IntoBatch,
        {**either(list[JobSpec]), JSON_LINES[0]: TEXT},
        idempotent=True,
    ),
)
async def submit_batch(request: Call) -> Response:
    """Queue many specs. Each gets a job id or an error, in the order sent."""
    batch, key = request.parameters(IntoBatch).batch, request.idempotency_key
    if key is not None:  # a repeat then finds the same batch, and each spec its own job
        if not 1 <= len(key) <= 256:
            raise InvalidSpec("Idempotency-Key: must have 1 to 256 characters", "Idempotency-Key")
        key = hashlib.sha256(f"{request.tenant}:{key}".encode()).hexdigest()[:32]
    batch = batch or key or new_id()
    await request.run(request.service.check_batch, batch)
    specs = await request.run(_specs, await request.read(MAX_BYTES), request.media_type, slow=True)
    return request.answer(
        await request.run(_accept_all, request, specs, batch, key, slow=True), 202
    )


def _specs(body: bytes, media_type: str) -> list[Any]:
    """A line stays undecoded, so that a broken one costs only itself."""
    is_array = body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")
    if media_type in JSON_LINES or (media_type == JSON and not is_array):
        specs = [msgspec.Raw(line) for line in body.split(b"\n") if line.strip()]
    else:
        specs = decode(body, media_type)
    if not isinstance(specs, list) or not specs:
        raise InvalidSpec("the body must hold at least one spec, as an array or as JSON Lines")
    if len(specs) > MAX_SPECS:
        reason = f"a request takes {MAX_SPECS} specs; send the rest with ?batch=<id>"
        raise HttpError(413, "too_large", reason)
    return specs


def _accept_all(call: Call, specs: list[Any], batch: str, key: str | None) -> BatchReceipt:
    entries: list[BatchEntry] = []
    errors: list[ReelmillError] = []
    for position, given in enumerate(specs):
        try:
            fields = decode(bytes(given), field="spec") if type(given) is msgspec.Raw else given
            if key and isinstance(fields, dict) and fields.get("idempotency_key") is None:
                fields["idempotency_key"] = f"batch:{key}:{position}"
            entries.append(BatchEntry(accept(call, checked_spec(call, fields, None), batch).id))
        except ReelmillError as error:
            errors.append(error)
            # In an outage each further spec would only wait for its own time-out.
            refused = len(specs) - position if isinstance(error, Unavailable) else 1
            entries += [BatchEntry(error=describe(error)[1])] * refused
            if len(entries) == len(specs):
                break
    if not any(entry.id for entry in entries):
        raise _as_a_whole(errors)
    try:
        exists = call.service.ledger.batch_tenant(batch) is not None
    except Unavailable:
        exists = True
    return BatchReceipt(batch if exists else None, entries)


def _as_a_whole(errors: list[ReelmillError]) -> ReelmillError:
    for error in errors:
        if isinstance(error, QueueFull | Unavailable):
            return error
    status, first = describe(errors[0])
    reason = f"no spec was accepted; the first: {first.message}"
    return HttpError(status, first.code, reason, first.field)


@get("/v1/batches/{id:str}", contract=Contract(either(BatchInfo), (404,)))
async def get_batch(request: Call) -> Response:
    """How many of a batch's jobs have each status."""
    counts = await request.run(request.service.counts, request.named)
    return request.answer(BatchInfo(request.named, counts))


@post(
    "/v1/batches/{id:str}/cancel", status_code=200, contract=Contract(either(BatchChange), (404,))
)
async def cancel_batch(request: Call) -> Response:
    """Cancel the jobs that have not ended."""
    return await _change(request, request.service.cancel_batch)


@post("/v1/batches/{id:str}/retry", status_code=200, contract=Contract(either(BatchChange), (404,)))
async def retry_batch(request: Call) -> Response:
    """Queue the failed jobs again."""
    return await _change(request, request.service.retry_failed)


async def _change(call: Call, change: Callable[[str], int]) -> Response:
    changed = await call.run(change, call.named, slow=True)
    counts = await call.run(call.service.counts, call.named)
    return call.answer(BatchChange(call.named, counts, changed))


ROUTES = [submit_batch, get_batch, cancel_batch, retry_batch]
