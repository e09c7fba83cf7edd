"""Waiting for jobs to end. Nothing here sleeps, so both clients drive it, each in its own way."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from reelmill.client.transport import Transport
from reelmill.tasks.errors import JobCancelled, JobFailed, JobNotFound, Unavailable, WrongState
from reelmill.tasks.result import Result, Status

OUTAGE_SECONDS = 60  # how long a wait rides out a Redis, a store or an API that is down


def pauses() -> Iterator[float]:
    pause = 0.01
    while True:
        yield pause
        pause = min(pause * 1.3, 0.25)


def poll_results(
    transport: Transport, job_ids: Sequence[str], timeout: float | None
) -> Iterator[Result | float]:
    """Each result as its job ends, and between polls the seconds to sleep."""
    waiting = dict.fromkeys(job_ids)
    last_answer = time.monotonic()
    deadline = last_answer + (float("inf") if timeout is None else timeout)
    for pause in pauses():
        try:
            ids, asked = list(waiting), time.monotonic()
            statuses = transport.statuses(ids)
            pause = max(pause, time.monotonic() - asked)  # many jobs are polled less often
            for job_id, status in zip(ids, statuses, strict=True):
                if status is None:
                    raise JobNotFound(f"there is no job {job_id!r}")
                if status.final:
                    yield transport.result(job_id)
                    del waiting[job_id]
                    last_answer = time.monotonic()
            last_answer = time.monotonic()
        except WrongState:  # retried between the two reads
            pass
        except Unavailable:
            if time.monotonic() - last_answer > OUTAGE_SECONDS:
                raise
        if not waiting:
            return
        if (left := deadline - time.monotonic()) <= 0:
            break
        yield min(pause, left)
    raise TimeoutError(f"{len(waiting)} of {len(job_ids)} jobs had not ended after {timeout} s")


def succeeded(result: Result) -> Result:
    if result.status == Status.SUCCEEDED:
        return result
    raise JobCancelled(result) if result.status == Status.CANCELLED else JobFailed(result)
