"""Accepting a job under an idempotency key of our own making."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from reelmill.tasks.errors import IdempotencyConflict
from reelmill.tasks.ledger.connection import redis_errors
from reelmill.tasks.ledger.records import DEFAULT_TENANT
from reelmill.tasks.service import JobService, Staged
from reelmill.tasks.spec import JobSpec


def accept_once(
    service: JobService,
    key: str,
    spec: JobSpec,
    staged: Staged,
    batch: str | None = None,
    replies: dict[str, Any] | None = None,
) -> str:
    """The first job with this key stands, even if its options differ from these."""
    ledger = service.ledger
    while True:
        try:
            return service.accept(replace(spec, idempotency_key=key), staged, batch, replies)
        except IdempotencyConflict:
            keys = f"{ledger.prefix}idempotency:{service.tenant or DEFAULT_TENANT}"
            with redis_errors(ledger.settings.redis_url):
                first = ledger.redis.hget(keys, key)
            if first:  # else it was deleted just now
                service.discard(staged)
                return str(first)
