"""A batch that can be submitted again, after a crash or with more inputs, without duplicates."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from reelmill.tasks.idempotency import accept_once
from reelmill.tasks.ledger.connection import redis_errors
from reelmill.tasks.ledger.records import DEFAULT_TENANT, Source, new_id
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService, Staged, stem_of
from reelmill.tasks.spec import JobSpec, parse_spec
from reelmill.tasks.storage import pinning


class BackfillJob(NamedTuple):
    job_id: str
    new: bool
    exists: bool = True  # false once the job has expired or was deleted


class Backfill:
    """The batch's id follows from what was named, so the same call finds the same batch.

    The batch's own record in Redis lists its inputs, as `input:<digest>` -> job id. That outlives
    single jobs, which matters when a backfill takes longer than results are kept.
    """

    def __init__(
        self, service: JobService, named: Sequence[dict[str, Any]], with_retries: Retrier
    ) -> None:
        self._service, self._ledger, self._with_retries = service, service.ledger, with_retries
        tenant = service.tenant or DEFAULT_TENANT
        self.batch = _digest(tenant, sorted(_identity(fields) for fields in named))
        self._record = f"{self._ledger.prefix}batch:{self.batch}"
        self._mentions: collections.Counter[str] = collections.Counter()

    def submit(
        self, fields: dict[str, Any], source: Source | None, *, need_job: bool
    ) -> BackfillJob:
        """Submit one input unless this version of it is in the batch. Waits on a full queue.

        `source` is given when a listing has pinned it. With `need_job`, an input whose job is gone
        runs again.
        """
        address = fields["input"]
        identity = _identity(fields)
        if source is None:
            self._mentions[identity] += 1
        version = source.version if source else self._version_of(address)
        name = f"input:{_digest(identity, version, self._mentions[identity])}"
        if known := self._with_retries(self._look_up, name):
            kept = self._with_retries(self._ledger.statuses, [known]) != [None]
            if kept or not need_job:
                return BackfillJob(known, new=False, exists=kept)
        if source:
            staged = Staged(new_id(), source, stem_of(address))
        else:
            staged = self._with_retries(self._service.stage, address)
        spec = parse_spec({**fields, "input": staged.source.uri})
        job_id = self._with_retries(self._accept, name, spec, staged)
        return BackfillJob(job_id, new=job_id == staged.job_id)

    def _version_of(self, address: str) -> str | None:
        if address.startswith("s3://"):
            return pinning.pin_object(address).version
        try:
            return pinning.file_stamp(Path(address)) if pinning.is_path(address) else None
        except OSError:
            return None

    def _look_up(self, name: str) -> str | None:
        with redis_errors(self._ledger.settings.redis_url):
            known = self._ledger.redis.hget(self._record, name)
        return str(known) if known else None

    def _accept(self, name: str, spec: JobSpec, staged: Staged) -> str:
        """The idempotency key covers a crash between the two steps, and a second submitter."""
        if spec.idempotency_key:
            return self._service.accept(spec, staged, self.batch)
        job_id = accept_once(self._service, f"{self.batch}-{name}", spec, staged, self.batch)
        with redis_errors(self._ledger.settings.redis_url):
            self._ledger.redis.hset(self._record, name, job_id)
        return job_id


def _identity(fields: dict[str, Any]) -> str:
    """Priority and timeout are left out: one may resume with others."""
    address = fields["input"]
    if pinning.is_path(address):
        address = pinning.printable(Path(address).absolute())
    same = {k: v for k, v in fields.items() if k not in ("input", "priority", "timeout")}
    return _digest(address, same)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]
