"""The bodies and errors of the HTTP API, shared by the server and the client."""

from __future__ import annotations

import msgspec

from reelmill.tasks.errors import (
    IdempotencyConflict,
    InvalidSpec,
    JobNotFound,
    QueueFull,
    ReelmillError,
    Unavailable,
    WrongState,
)
from reelmill.tasks.ledger.records import JobInfo
from reelmill.tasks.result import Status

MAX_IDS = 100  # in one `GET /v1/jobs?id=`


class Unauthorized(ReelmillError):
    """The API wants a token, or does not know this one."""


class NotAllowed(InvalidSpec):
    """The job names a path, a bucket or an address that this caller may not use."""


# Each exception's HTTP status and error code. A subclass comes before its base.
ERRORS: list[tuple[type[ReelmillError], int, str]] = [
    (Unauthorized, 401, "unauthorized"),
    (NotAllowed, 403, "not_allowed"),
    (JobNotFound, 404, "not_found"),
    (IdempotencyConflict, 409, "idempotency_conflict"),
    (WrongState, 409, "wrong_state"),
    (InvalidSpec, 422, "invalid"),
    (QueueFull, 429, "queue_full"),
    (Unavailable, 503, "unavailable"),
]


class Problem(msgspec.Struct):
    code: str
    message: str
    field: str | None = None


class Refused(msgspec.Struct):
    error: Problem


class Accepted(msgspec.Struct):
    id: str
    status: Status


class JobPage(msgspec.Struct):
    jobs: list[JobInfo]
    cursor: int | None  # of the next page


class BatchEntry(msgspec.Struct, omit_defaults=True):
    """Either a job's id, or why its spec was refused."""

    id: str | None = None
    error: Problem | None = None


class BatchReceipt(msgspec.Struct):
    id: str | None  # None when each job already existed, under its idempotency key, elsewhere
    jobs: list[BatchEntry]


class BatchInfo(msgspec.Struct):
    id: str
    counts: dict[str, int]


class BatchChange(BatchInfo):
    changed: int  # jobs that this call cancelled or queued again
