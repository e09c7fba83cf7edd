"""The ledger in Redis: the truth about every job. Each change of state is one script in lua/."""

from __future__ import annotations

import base64
import hashlib
import heapq
import itertools
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any, NamedTuple

import msgspec

from reelmill import codec
from reelmill.tasks.errors import IdempotencyConflict, JobError, JobNotFound, QueueFull, Unavailable
from reelmill.tasks.ledger.connection import connect, redis_errors
from reelmill.tasks.ledger.records import (
    LEDGER_VERSION,
    Delivery,
    JobDefinition,
    JobInfo,
    JobRecord,
)
from reelmill.tasks.result import Error, Input, Status
from reelmill.tasks.settings import Settings

SCRIPT_BATCH_SIZE = 200  # entries that one script handles, so that none blocks Redis for long


class Lease(NamedTuple):
    job_id: str
    attempt: int


class Ending(NamedTuple):
    lease: Lease
    result_key: str | None
    error: Error | None


class Ledger:
    """Safe to share between threads. Every method raises `Unavailable` while Redis is down."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.redis = connect(settings.redis_url)
        self.prefix = f"{settings.namespace}:"
        self._lease = _milliseconds(settings.lease_seconds)
        folder = resources.files(__package__) / "lua"
        prelude = (folder / "prelude.lua").read_text()
        self._scripts = {
            file.name.removesuffix(".lua"): self.redis.register_script(prelude + file.read_text())
            for file in folder.iterdir()
        }

    def accept(
        self, job_id: str, definition: JobDefinition, tenant: str, batch: str | None, key: str
    ) -> str:
        """Record and queue a job. Gives its id, or that of the job that has its idempotency key."""
        spec = definition.spec
        body = base64.b64encode(codec.encode([[job_id], {}, {}]))  # Celery's args, kwargs, canvas
        outcome, accepted = self._run(
            "accept", job_id, msgspec.json.encode(definition), body, spec.resolved_task,
            spec.priority,
            tenant, batch or "", key, " ".join(definition.deliveries), spec.idempotency_key or "",
            _fingerprint(definition) if spec.idempotency_key else "", self.settings.max_queued,
        )  # fmt: skip
        if outcome == "full":
            raise QueueFull(f"the queue is full: {self.settings.max_queued} jobs are waiting")
        if outcome == "foreign":
            raise JobNotFound(f"there is no batch {batch!r}")
        if outcome == "conflict":
            raise IdempotencyConflict(
                f"idempotency_key: already used for job {accepted}, with other options or content"
            )
        return str(accepted)

    def claim(self, job_id: str, worker: str, token: str | None = None) -> JobRecord | None:
        """None when the job is not waiting. Pass the same `token` when a call is repeated."""
        return self.claim_many([(job_id, token or secrets.token_hex(8))], worker)[0]

    def claim_many(self, claims: Sequence[tuple[str, str]], worker: str) -> list[JobRecord | None]:
        """One to `SCRIPT_BATCH_SIZE` pairs of job id and token."""
        reply = self._run("claim", worker, self._lease, *itertools.chain(*claims))
        records = []
        for (job_id, _), flat in zip(claims, msgspec.json.decode(reply), strict=True):
            fields = dict(zip(flat[::2], flat[1::2], strict=True)) if flat else {}
            try:
                records.append(_record(job_id, fields))
            except Unavailable:
                self.release(Lease(job_id, int(fields["attempt"])), self.settings.lease_seconds)
                records.append(None)
        return records

    def renew_leases(self, progress: dict[Lease, float]) -> list[Lease]:
        """Renew these leases. Gives those that are lost: cancelled, deleted or reaped."""
        leases, lost = list(progress), []
        for first in range(0, len(leases), SCRIPT_BATCH_SIZE):
            some = leases[first : first + SCRIPT_BATCH_SIZE]
            triples = [part for lease in some for part in (*lease, round(progress[lease], 3))]
            lost += [some[at] for at in self._run("renew_leases", self._lease, *triples)]
        return lost

    def finish(self, lease: Lease, result_key: str | None, error: Error | None = None) -> bool:
        """False when the attempt no longer holds the job; then nothing has changed."""
        return self.finish_many([Ending(lease, result_key, error)])[0]

    def finish_many(self, endings: Sequence[Ending]) -> list[bool]:
        """Up to `SCRIPT_BATCH_SIZE` of them."""
        arguments: list[Any] = []
        for lease, result_key, error in endings:
            status = Status.FAILED if error else Status.SUCCEEDED
            code, message = (error.code, error.message) if error else ("", "")
            arguments += [*lease, status.value, result_key or "", code, message]
        return [bool(committed) for committed in self._run("finish", *arguments)]

    def release(
        self, lease: Lease, delay: float = 0, why: JobError | None = None, *, costly: bool = False
    ) -> None:
        """Hand a job back. A costly release uses up an attempt, and the last one fails the job."""
        cap = self.settings.max_attempts if costly else 0
        code, message = (why.code, why.message) if why else ("", "")
        self._run("release", *lease, _milliseconds(delay), cap, code, message)

    def reap(self) -> int:
        return int(self._run("reap", self._lease, self.settings.max_attempts, SCRIPT_BATCH_SIZE))

    def cancel(self, job_id: str) -> None:
        self._run("cancel", job_id)

    def retry(self, record: JobRecord) -> None:
        self._run("retry", record.info.id, record.ending)

    def delete(self, job_id: str) -> bool:
        """False when an attempt may yet store more."""
        return bool(self._run("delete", job_id, self._lease))

    def expire(self) -> int:
        return int(
            self._run("expire", _milliseconds(self.settings.keep_seconds), SCRIPT_BATCH_SIZE)
        )

    def due_deliveries(self, kind: str, hold: float, limit: int) -> list[JobRecord]:
        """Jobs whose delivery is due. Nobody else gets them for `hold` seconds."""
        due = self._run("take_due", f"outbox:{kind}", _milliseconds(hold), limit)
        return [record for record in self.records(due) if record and record.info.status.final]

    def record_delivery(
        self, record: JobRecord, kind: str, status: str, delay: float = 0, error: str = ""
    ) -> None:
        """Record a try at a delivery as `delivered`, `failed`, or `pending` again after `delay`."""
        tries = record.info.deliveries[kind].tries + 1
        due = _milliseconds(delay)
        self._run("record_delivery", record.info.id, record.ending, kind, tries, status, due, error)

    def postpone(self, record: JobRecord, kind: str, delay: float) -> None:
        """Put a delivery off without counting a try."""
        self._run("postpone", record.info.id, record.ending, kind, _milliseconds(delay))

    def reserve(self, job_id: str, seconds: float) -> None:
        """Call before storing a job's input: its folder is removed unless the job is accepted."""
        self._run("reserve", job_id, _milliseconds(seconds))

    def due_garbage(self, hold: float) -> list[str]:
        return list(self._run("take_due", "garbage", _milliseconds(hold), SCRIPT_BATCH_SIZE))

    def clear_garbage(self, job_id: str) -> None:
        self._run("clear_garbage", job_id)

    def cache_folder_to_remove(self, job_id: str) -> str | None:
        """None unless the job was deleted. Empty until `record_cache_folder` names it."""
        return self._read([("HGET", f"{self.prefix}deleted", job_id)])[0]

    def record_cache_folder(self, job_id: str, folder: str) -> None:
        self._run("record_cache_folder", job_id, folder)

    def records(self, job_ids: Sequence[str]) -> list[JobRecord | None]:
        replies = self._read([("HGETALL", f"{self.prefix}job:{job_id}") for job_id in job_ids])
        return [_record(job_id, fields) for job_id, fields in zip(job_ids, replies, strict=True)]

    def statuses(self, job_ids: Sequence[str]) -> list[Status | None]:
        replies = self._read([("HGET", f"{self.prefix}job:{id_}", "status") for id_ in job_ids])
        return [Status(reply) if reply else None for reply in replies]

    def counts(self, scope: str = "all") -> dict[str, int]:
        """A scope is `all`, `tenant:<name>` or `batch:<id>`."""
        sizes = self._run("count", scope, *(status.value for status in Status))
        return {status.value: size for status, size in zip(Status, sizes, strict=True)}

    def page(
        self, scope: str, status: Status | None, after: int | None, limit: int, newest_first: bool
    ) -> list[tuple[int, str]]:
        """Up to `limit` job numbers and ids that follow the job numbered `after`."""
        first, last = ("+inf", "-inf") if newest_first else ("-inf", "+inf")
        start = first if after is None else f"({after}"
        with redis_errors(self.settings.redis_url), self.redis.pipeline() as pipeline:
            read = pipeline.zrevrangebyscore if newest_first else pipeline.zrangebyscore
            for each in [status] if status else Status:
                read(f"{self.prefix}index:{scope}:{each}", start, last, 0, limit, withscores=True)
            pages = [[(int(n), job_id) for job_id, n in page] for page in pipeline.execute()]
        return list(heapq.merge(*pages, reverse=newest_first))[:limit]

    def walk(self, scope: str, status: Status | None = None) -> Iterator[JobRecord]:
        """Every job of a scope, oldest first."""
        after = None
        while page := self.page(scope, status, after, SCRIPT_BATCH_SIZE, newest_first=False):
            yield from filter(None, self.records([job_id for _, job_id in page]))
            after = page[-1][0]

    def batch_tenant(self, batch: str) -> str | None:
        return self._read([("HGET", f"{self.prefix}batch:{batch}", "tenant")])[0]

    def _run(self, script: str, *arguments: Any) -> Any:
        with redis_errors(self.settings.redis_url):
            return self._scripts[script](args=[self.prefix, *arguments])

    def _read(self, commands: list[tuple[str, ...]]) -> list[Any]:
        """Not a transaction, which a full Redis would refuse."""
        with (
            redis_errors(self.settings.redis_url),
            self.redis.pipeline(transaction=False) as pipeline,
        ):
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _fingerprint(definition: JobDefinition) -> str:
    """Equal for the same parsed spec and the same content. An upload is known by content alone."""
    source = definition.source
    spec = msgspec.structs.replace(
        definition.spec, input=source.location or "", task=definition.spec.resolved_task
    )
    return hashlib.sha256(msgspec.json.encode([spec, source.version], order="sorted")).hexdigest()


def _record(job_id: str, fields: dict[str, str]) -> JobRecord | None:
    if not fields:
        return None
    try:
        definition = msgspec.json.decode(fields["order"], type=JobDefinition)
    except msgspec.ValidationError:
        definition = None
    if definition is None or definition.version > LEDGER_VERSION:
        raise Unavailable(f"job {job_id} was written by a newer release of Reelmill")

    def time(name: str) -> Any:
        return datetime.fromtimestamp(int(fields[name]) / 1000, UTC) if name in fields else None

    status = Status(fields["status"])
    deliveries = {
        kind: Delivery(
            fields.get(f"{kind}.status", "waiting"),
            int(fields.get(f"{kind}.tries", 0)),
            fields.get(f"{kind}.error") or None,
        )
        for kind in definition.deliveries
    }
    info = JobInfo(
        id=job_id,
        status=status,
        task=fields["task"],
        key=fields["key"],
        batch=fields.get("batch"),
        priority=definition.spec.priority,
        input=Input(definition.source.uri, definition.source.version),
        attempts=int(fields.get("attempts", 0)),
        progress=1.0 if status is Status.SUCCEEDED else float(fields.get("progress", 0)),
        created_at=time("created"),
        started_at=time("started"),
        finished_at=time("finished"),
        worker=fields.get("worker"),
        error=Error(fields["error_code"], fields["error"]) if "error_code" in fields else None,
        deliveries=deliveries,
    )
    number, ending = int(fields["number"]), int(fields.get("ending", 0))
    return JobRecord(
        info,
        definition,
        fields["tenant"],
        number,
        ending,
        fields.get("result"),
        int(fields["attempt"]),
    )
