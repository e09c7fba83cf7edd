"""Accepting a job under an idempotency key that Reelmill itself has chosen."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from reelmill.tasks.errors import IdempotencyConflict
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
    """Returns the id of the first job with this key, even if its options differ from these."""
    while True:
        try:
            return service.accept(replace(spec, idempotency_key=key), staged, batch, replies)
        except IdempotencyConflict:
            first_id = service.ledger.job_with_key(service.tenant or DEFAULT_TENANT, key)
            if first_id:  # else that job was deleted just now
                service.discard(staged)
                return first_id
