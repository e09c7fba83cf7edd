"""Waiting for jobs to end, or for room in the queue, shared by the sync and the async client."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

import tenacity

from reelmill.client.transport import Transport
from reelmill.tasks.errors import (
    JobCancelled,
    JobFailed,
    JobNotFound,
    QueueFull,
    Unavailable,
    WrongState,
)
from reelmill.tasks.result import Result, Status
from reelmill.tasks.retry import OUTAGE_SECONDS, RetryPolicy

FIRST_POLL_SECONDS = 0.01
MAX_POLL_SECONDS = 0.25
POLL_GROWTH = 1.3

WHILE_QUEUE_FULL = RetryPolicy(
    QueueFull,
    wait=tenacity.wait_exponential(FIRST_POLL_SECONDS, MAX_POLL_SECONDS, exp_base=POLL_GROWTH),
)


def poll_results(
    transport: Transport, job_ids: Sequence[str], timeout: float | None
) -> Iterator[Result | float]:
    """Yields each result as its job ends, and between polls the seconds that the caller must sleep.

    It never sleeps itself, so that a thread and an event loop can both drive it.
    """
    waiting = dict.fromkeys(job_ids)
    last_reply = time.monotonic()
    deadline = last_reply + (float("inf") if timeout is None else timeout)
    interval = FIRST_POLL_SECONDS
    while True:
        request_seconds = 0.0
        try:
            ids = list(waiting)
            started = time.monotonic()
            statuses = transport.statuses(ids)
            request_seconds = time.monotonic() - started
            for job_id, status in zip(ids, statuses, strict=True):
                if status is None:
                    raise JobNotFound(f"there is no job {job_id!r}")
                if status.final:
                    yield transport.result(job_id)
                    del waiting[job_id]
                    last_reply = time.monotonic()
            last_reply = time.monotonic()
        except WrongState:  # the job was retried between the two reads
            pass
        except Unavailable:
            if time.monotonic() - last_reply > OUTAGE_SECONDS:
                raise
        if not waiting:
            return
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            message = f"{len(waiting)} of {len(job_ids)} jobs had not ended after {timeout} s"
            raise TimeoutError(message)
        yield min(max(interval, request_seconds), seconds_left)  # many jobs are polled less often
        interval = min(interval * POLL_GROWTH, MAX_POLL_SECONDS)


def require_success(result: Result) -> Result:
    if result.status == Status.SUCCEEDED:
        return result
    raise JobCancelled(result) if result.status == Status.CANCELLED else JobFailed(result)
