"""`reelmill submit`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from reelmill.cli.inputs import JobFields, ListedObject, expand_inputs, is_prefix, parse_inputs
from reelmill.cli.options import input_and_output_options, job_options
from reelmill.cli.results import ResultWriter
from reelmill.cli.waiting import submit_pending, wait_for_results
from reelmill.client.sync_client import Client, Job
from reelmill.tasks.backfill import Backfill, BackfillJob
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.retry import command_retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.settings import Settings


@click.command()
@input_and_output_options
@click.option("--wait", is_flag=True, help="Print the results, not the ids. --out implies it.")
@job_options
def submit(
    inputs: tuple[str, ...],
    lists: tuple[str, ...],
    format: str,
    out: Path | None,
    wait: bool,
    options: dict[str, Any],
) -> None:
    """Queue files, folders, lists or an S3 prefix as one batch.

    Prints one job id a line. A prefix ends in a slash. The same call with a prefix resumes
    its batch.

    \b
    reelmill submit calls/ --channels split
    reelmill submit s3://media/2024/ --language de
    reelmill submit talk.mp4 --prompt "What was decided?" --wait
    """
    settings = Settings.read()
    client = Client(settings=settings)
    parsed = parse_inputs(inputs, lists, options)
    jobs = expand_inputs(parsed, out, settings.store)
    backfill = _open_backfill(settings, parsed) if any(map(is_prefix, parsed)) else None
    if wait or out:
        writer = ResultWriter(list(jobs), format, out, settings)
        writer.write_and_exit(
            lambda: wait_for_results(client, _submit_pending(client, backfill, writer), writer)
        )
    if backfill:
        _submit_and_print_ids(backfill, jobs)
        return
    batch = new_id()
    count = 0
    for job in client.submit_each(jobs, batch):
        click.echo(job.id)
        count += 1
    if count > 1:
        click.echo(f"batch {batch}: {count} jobs", err=True)


def _open_backfill(settings: Settings, parsed: list[JobFields]) -> Backfill:
    service = JobService.open(settings)
    # Not retried: a Redis that is down at the start is more likely a wrong address than an outage.
    service.counts()
    return Backfill(service, parsed, command_retrier())


def _submit_to_backfill(backfill: Backfill, fields: JobFields, *, need_job: bool) -> BackfillJob:
    source = fields.source if isinstance(fields, ListedObject) else None
    return backfill.submit(fields, source, need_job=need_job)


def _submit_pending(client: Client, backfill: Backfill | None, writer: ResultWriter) -> list[Job]:
    if backfill is None:
        return submit_pending(client, writer)
    click.echo(f"batch {backfill.batch}", err=True)
    return [
        client.job(_submit_to_backfill(backfill, fields, need_job=True).job_id)
        for fields in writer.pending
    ]


def _submit_and_print_ids(backfill: Backfill, jobs: Iterator[JobFields]) -> None:
    count = 0
    from_earlier_calls = 0
    for fields in jobs:
        if not count:
            click.echo(f"batch {backfill.batch}", err=True)
        job = _submit_to_backfill(backfill, fields, need_job=False)
        count += 1
        from_earlier_calls += not job.new
        if job.exists:
            click.echo(job.job_id)
    note = f", {from_earlier_calls} of them from before" if from_earlier_calls else ""
    click.echo(f"batch {backfill.batch}: {count} jobs{note}", err=True)
