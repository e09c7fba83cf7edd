"""`reelmill submit`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from reelmill.cli.inputs import Fields, ListedObject, each_job, is_prefix, named_inputs
from reelmill.cli.options import input_and_output_options, job_options
from reelmill.cli.report import Report
from reelmill.cli.waiting import follow, submit_all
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

    Prints one job id a line. A prefix ends in a slash. The same call again goes on with the same
    batch.

    \b
    reelmill submit calls/ --channels split
    reelmill submit s3://media/2024/ --language de
    reelmill submit talk.mp4 --prompt "What was decided?" --wait
    """
    settings = Settings.read()
    client, named = Client(settings=settings), named_inputs(inputs, lists, options)
    jobs = each_job(named, out, settings.store)
    backfill = _backfill(settings, named) if any(map(is_prefix, named)) else None
    if wait or out:
        report = Report(list(jobs), format, out, settings)
        report.deliver(lambda: follow(client, _submit_all(client, backfill, report), report))
    if backfill:
        _stream(backfill, jobs)
        return
    batch, count = new_id(), 0
    for job in client.submit_each(jobs, batch):
        click.echo(job.id)
        count += 1
    if count > 1:
        click.echo(f"batch {batch}: {count} jobs", err=True)


def _backfill(settings: Settings, named: list[Fields]) -> Backfill:
    service = JobService.open(settings)
    service.counts()  # a Redis that is down now is more likely a wrong address than an outage
    return Backfill(service, named, command_retrier())


def _enter(backfill: Backfill, fields: Fields, *, need_job: bool) -> BackfillJob:
    source = fields.source if isinstance(fields, ListedObject) else None
    return backfill.submit(fields, source, need_job=need_job)


def _submit_all(client: Client, backfill: Backfill | None, report: Report) -> list[Job]:
    if backfill is None:
        return submit_all(client, report)
    click.echo(f"batch {backfill.batch}", err=True)
    return [client.job(_enter(backfill, fields, need_job=True).job_id) for fields in report.jobs]


def _stream(backfill: Backfill, jobs: Iterator[Fields]) -> None:
    count = earlier = 0
    for fields in jobs:
        if not count:
            click.echo(f"batch {backfill.batch}", err=True)
        entered = _enter(backfill, fields, need_job=False)
        count, earlier = count + 1, earlier + (not entered.new)
        if entered.exists:
            click.echo(entered.job_id)
    before = f", {earlier} of them from before" if earlier else ""
    click.echo(f"batch {backfill.batch}: {count} jobs{before}", err=True)
