"""Submits a report's jobs and follows them to their end."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

import click

from reelmill.cli.report import Report, plain
from reelmill.client.sync_client import Client, Job
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.result import Result
from reelmill.tasks.retry import command_retrier

WATCHED = 512  # jobs of a batch start in order, so only the oldest open ones are polled


def submit_all(client: Client, report: Report) -> list[Job]:
    jobs = []
    for job in client.submit_each(report.jobs, new_id()):
        jobs.append(job)
        report.show(f"queued {len(jobs)} of {len(report.jobs)}", 0)
    return jobs


def follow(
    client: Client, jobs: list[Job], report: Report, check: Callable[[], None] = lambda: None
) -> Iterator[tuple[int, Result]]:
    """`check` is called between polls, and raises to give up."""
    positions: dict[str, list[int]] = {}  # an idempotency key can name one job twice
    for position, job in enumerate(jobs):
        positions.setdefault(job.id, []).append(position)
    retrier, told = command_retrier(), set()
    while positions:
        watched = [client.job(job_id) for job_id in itertools.islice(positions, WATCHED)]
        with contextlib.suppress(TimeoutError):
            for result in client.as_completed(watched, timeout=0.5):
                yield from ((position, result) for position in positions.pop(result.id))
        if positions:
            check()
        infos = [retrier(job.info) for job in watched[:16] if job.id in positions]
        for info in infos:
            if info.status.final:  # its result could not be read just now
                result = client.job(info.id).wait()
                yield from ((position, result) for position in positions.pop(result.id))
            elif info.error and info.error.message not in told:
                told.add(info.error.message)
                click.echo(plain(f"{info.key}: {info.error.message}"), err=True)
        done = len(jobs) - len(positions)
        started = done or any(info.attempts for info in infos)
        label = f"{done} of {len(jobs)} done" if started else "waiting for the worker"
        report.show(label, done + sum(info.progress for info in infos if info.id in positions))
