"""Accepting a job under an idempotency key of our own making."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from reelmill.tasks.errors import IdempotencyConflict
from reelmill.tasks.ledger.connection import reaching
from reelmill.tasks.ledger.records import DEFAULT_TENANT
from reelmill.tasks.service import Desk, Staged
from reelmill.tasks.spec import JobSpec


def accept_once(
    desk: Desk,
    key: str,
    spec: JobSpec,
    staged: Staged,
    batch: str | None = None,
    replies: dict[str, Any] | None = None,
) -> str:
    """The first job with this key stands, even if its options differ from these."""
    ledger = desk.ledger
    while True:
        try:
            return desk.accept(replace(spec, idempotency_key=key), staged, batch, replies)
        except IdempotencyConflict:
            keys = f"{ledger.prefix}idempotency:{desk.tenant or DEFAULT_TENANT}"
            with reaching(ledger.settings.redis_url):
                first = ledger.redis.hget(keys, key)
            if first:  # else it was deleted just now
                desk.discard(staged)
                return str(first)
