"""/v1/batches: submit many jobs at once, and count, cancel or retry them together."""

from __future__ import annotations

import codecs
import hashlib
from collections.abc import Callable
from typing import Any

import msgspec
from litestar import get, post

from reelmill.api.encoding import JSON, MSGPACK, decode_body
from reelmill.api.errors import HttpError, to_problem
from reelmill.api.openapi import BODY_ERRORS, TEXT, errors
from reelmill.api.parameters import IdempotencyKey, PathId, TargetBatch, as_utf8
from reelmill.api.request import ApiRequest
from reelmill.api.submit import enqueue, validate_spec
from reelmill.tasks.errors import InvalidSpec, QueueFull, ReelmillError, Unavailable
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.spec import JobSpec
from reelmill.tasks.wire import BatchChange, BatchEntry, BatchInfo, BatchReceipt

MAX_BODY_BYTES = 32 << 20
MAX_SPECS = 10_000
JSON_LINES_TYPES = ("application/jsonl", "application/x-ndjson", "application/x-jsonlines")


@post(
    "/v1/batches",
    status_code=202,
    request_content={JSON: list[JobSpec], MSGPACK: list[JobSpec], JSON_LINES_TYPES[0]: TEXT},
    responses=errors(404, 409, *BODY_ERRORS),
)
async def submit_batch(
    request: ApiRequest, batch: TargetBatch = None, idempotency_key: IdempotencyKey = None
) -> BatchReceipt:
    """Queue many specs. Each gets a job id or an error, in the order sent."""
    key_digest = _key_digest(request.tenant, as_utf8(idempotency_key))
    batch = batch or key_digest or new_id()
    await request.in_redis_pool(request.service.check_batch, batch)
    body = await request.read_body(MAX_BODY_BYTES)
    specs = await request.in_store_pool(_split_specs, body, request.media_type)
    return await request.in_store_pool(_enqueue_all, request, specs, batch, key_digest)


def _key_digest(tenant: str, idempotency_key: str | None) -> str | None:
    """Serves as the batch's id and in each job's key, so a repeated request finds both again."""
    if idempotency_key is None:
        return None
    if not 1 <= len(idempotency_key) <= 256:
        raise InvalidSpec("Idempotency-Key: must have 1 to 256 characters", "Idempotency-Key")
    return hashlib.sha256(f"{tenant}:{idempotency_key}".encode()).hexdigest()[:32]


def _split_specs(body: bytes, media_type: str) -> list[Any]:
    """JSON Lines stay undecoded, so that a malformed line fails alone."""
    is_array = body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
    if media_type in JSON_LINES_TYPES or (media_type == JSON and not is_array):
        specs = [msgspec.Raw(line) for line in body.split(b"\n") if line.strip()]
    else:
        specs = decode_body(body, media_type)
    if not isinstance(specs, list) or not specs:
        raise InvalidSpec("the body must hold at least one spec, as an array or as JSON Lines")
    if len(specs) > MAX_SPECS:
        reason = f"a request takes {MAX_SPECS} specs; send the rest with ?batch=<id>"
        raise HttpError(413, "too_large", reason)
    return specs


def _enqueue_all(
    request: ApiRequest, specs: list[Any], batch: str, key_digest: str | None
) -> BatchReceipt:
    entries: list[BatchEntry] = []
    failures: list[ReelmillError] = []
    for position, fields in enumerate(specs):
        try:
            if isinstance(fields, msgspec.Raw):
                fields = decode_body(bytes(fields), field="spec")
            if key_digest and isinstance(fields, dict) and fields.get("idempotency_key") is None:
                fields["idempotency_key"] = f"batch:{key_digest}:{position}"
            accepted = enqueue(request, validate_spec(request, fields, None), batch)
            entries.append(BatchEntry(accepted.id))
        except ReelmillError as error:
            failures.append(error)
            entry = BatchEntry(error=to_problem(error)[1])
            if isinstance(error, Unavailable):  # each further spec would wait for its own time-out
                entries += [entry] * (len(specs) - position)
                break
            entries.append(entry)
    if not any(entry.id for entry in entries):
        raise _request_error(failures)
    try:
        batch_exists = request.service.ledger.batch_tenant(batch) is not None
    except Unavailable:
        batch_exists = True
    return BatchReceipt(batch if batch_exists else None, entries)


def _request_error(failures: list[ReelmillError]) -> ReelmillError:
    """The error of a request with no accepted spec. One that a retry can cure comes first."""
    for error in failures:
        if isinstance(error, QueueFull | Unavailable):
            return error
    status, first = to_problem(failures[0])
    reason = f"no spec was accepted; the first: {first.message}"
    return HttpError(status, first.code, reason, first.field)


@get("/v1/batches/{id:str}", responses=errors(404))
async def get_batch(request: ApiRequest, batch: PathId) -> BatchInfo:
    """How many of a batch's jobs have each status."""
    return BatchInfo(batch, await request.in_redis_pool(request.service.counts, batch))


@post("/v1/batches/{id:str}/cancel", status_code=200, responses=errors(404))
async def cancel_batch(request: ApiRequest, batch: PathId) -> BatchChange:
    """Cancel the jobs that have not ended."""
    return await _change_batch(request, batch, request.service.cancel_batch)


@post("/v1/batches/{id:str}/retry", status_code=200, responses=errors(404))
async def retry_batch(request: ApiRequest, batch: PathId) -> BatchChange:
    """Queue the failed jobs again."""
    return await _change_batch(request, batch, request.service.retry_failed)


async def _change_batch(
    request: ApiRequest, batch: str, change: Callable[[str], int]
) -> BatchChange:
    changed = await request.in_store_pool(change, batch)
    counts = await request.in_redis_pool(request.service.counts, batch)
    return BatchChange(batch, counts, changed)


ROUTES = [submit_batch, get_batch, cancel_batch, retry_batch]
