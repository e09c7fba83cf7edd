"""`reelmill run`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import click
from msgspec.structs import replace

from reelmill.cli.inputs import expand
from reelmill.cli.options import input_and_output_options, job_options
from reelmill.cli.report import Report
from reelmill.cli.waiting import follow, submit_all
from reelmill.cli.worker import need_worker_packages
from reelmill.client.sync_client import Client, Job, Submission
from reelmill.tasks.ledger.records import job_folder
from reelmill.tasks.processes import child_process
from reelmill.tasks.processes.private_redis import private_redis, redis_program
from reelmill.tasks.result import Result
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.store import open_store

DELIVERY_SECONDS = 30


@click.command()
@input_and_output_options
@click.option("-v", "--verbose", is_flag=True, help="Show the worker's log.")
@job_options
def run(
    inputs: tuple[str, ...],
    lists: tuple[str, ...],
    format: str,
    out: Path | None,
    verbose: bool,
    options: dict[str, Any],
) -> None:
    """Run jobs on a private Redis and worker, print the results, and stop.

    \b
    reelmill run talk.mp3
    reelmill run lectures/ --format srt --out subtitles/
    reelmill run door.mp4 --prompt "Who comes in, and when?"
    """
    settings = Settings.read()
    report = Report(expand(inputs, lists, options, out, settings.store), format, out, settings)
    need_worker_packages()
    submissions = [Submission.of(fields, {}) for fields in report.jobs]
    tasks = ",".join({submission.spec.resolved_task for submission in submissions})
    settings = replace(settings, tasks=tasks, drain_seconds=0, max_queued=len(submissions) + 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    if program := redis_program():
        with contextlib.ExitStack() as stack:
            report.deliver(lambda: _through_the_queue(stack, program, settings, report, verbose))
    click.echo("No redis-server on PATH: running in this process, without the queue.", err=True)
    from reelmill.worker.runtime.without_redis import run_without_redis

    report.deliver(lambda: run_without_redis(settings, submissions, report.show))


def _through_the_queue(
    stack: contextlib.ExitStack, program: str, settings: Settings, report: Report, verbose: bool
) -> Iterator[tuple[int, Result]]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reelmill-")))
    url = stack.enter_context(private_redis(program, folder))
    settings = replace(settings, redis_url=url)
    client = Client(settings=settings, share_files=False)
    jobs: list[Job] = []
    if settings.store is None:  # this ledger ends with the run, so nothing would expire them
        stack.callback(_delete, settings, jobs)
    command = [sys.executable, "-P", "-m", "reelmill", "worker", *([] if verbose else ["--quiet"])]
    environment = os.environ | settings.as_environment()
    worker = stack.enter_context(
        child_process.child(
            command, env=environment, stdout=sys.stderr if verbose else DEVNULL, grace=5
        )
    )

    def check_worker() -> None:
        if worker.poll() is not None:
            raise click.ClickException(f"the worker stopped with status {worker.returncode}")

    jobs += submit_all(client, report)
    yield from follow(client, jobs, report, check_worker)
    _await_deliveries(jobs)


def _await_deliveries(jobs: list[Job]) -> None:
    deadline = time.monotonic() + DELIVERY_SECONDS
    missed = []
    for job in jobs:
        for kind in job.info().deliveries:
            while (state := job.info().deliveries[kind]).status == "pending":
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
            if state.status == "delivered":
                deadline = time.monotonic() + DELIVERY_SECONDS
            else:
                missed.append(f"{job.info().key}: {kind} was not delivered: {state.error}")
    if missed:
        raise click.ClickException("\n".join(missed))


def _delete(settings: Settings, jobs: list[Job]) -> None:
    """The memory of their recordings stays, for the next question."""
    store = open_store(settings.store_url)
    for job in jobs:
        store.delete(job_folder(job.id))
