"""Submits a command's jobs and waits for their results, showing progress."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

import click

from reelmill.cli.inputs import with_content
from reelmill.cli.results import ResultWriter, sanitize
from reelmill.client.sync_client import Client, Job
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.result import Result
from reelmill.tasks.retry import command_retrier

# The jobs of a batch start in order, so only the oldest unfinished ones are polled.
POLLED_FOR_RESULTS = 512
POLLED_FOR_PROGRESS = 16
NOTICE_AFTER_SECONDS = 15.0  # without any job having started


def submit_pending(client: Client, writer: ResultWriter) -> list[Job]:
    jobs = []
    for job in client.submit_each(map(with_content, writer.pending), new_id()):
        jobs.append(job)
        writer.show_progress(f"queued {len(jobs)} of {len(writer.pending)}", 0)
    return jobs


def wait_for_results(
    client: Client,
    jobs: list[Job],
    writer: ResultWriter,
    check_worker: Callable[[], None] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Each result as its job ends, with the job's position in `jobs`.

    `check_worker` is for a command that has its own worker. It is called between polls, and raises
    to stop the wait.
    """
    # Job id -> positions. With an idempotency key, one job can be in `jobs` twice.
    unfinished: dict[str, list[int]] = {}
    for position, job in enumerate(jobs):
        unfinished.setdefault(job.id, []).append(position)
    with_retries = command_retrier()
    printed_errors = set()
    notice_at = None if check_worker else time.monotonic() + NOTICE_AFTER_SECONDS
    while unfinished:
        polled = [client.job(job_id) for job_id in itertools.islice(unfinished, POLLED_FOR_RESULTS)]
        with contextlib.suppress(TimeoutError):
            for result in client.as_completed(polled, timeout=0.5):
                yield from ((position, result) for position in unfinished.pop(result.id))
        if unfinished and check_worker:
            check_worker()
        oldest = [job for job in polled[:POLLED_FOR_PROGRESS] if job.id in unfinished]
        infos = [with_retries(job.info) for job in oldest]
        for info in infos:
            if info.status.final:  # it has just ended, or its result could not be read
                result = client.job(info.id).wait()
                yield from ((position, result) for position in unfinished.pop(result.id))
            elif info.error and info.error.message not in printed_errors:  # it will be retried
                printed_errors.add(info.error.message)
                click.echo(sanitize(f"{info.key}: {info.error.message}"), err=True)
        done = len(jobs) - len(unfinished)
        started = done or any(info.attempts for info in infos)
        if notice_at and not started and time.monotonic() > notice_at:
            notice_at = None
            reason = infos[0].waiting_for or "a worker"
            click.echo(sanitize(f"No job has started yet: waiting for {reason}."), err=True)
        label = f"{done} of {len(jobs)} done" if started else "waiting for the worker"
        in_progress = sum(info.progress for info in infos if info.id in unfinished)
        writer.show_progress(label, done + in_progress)
