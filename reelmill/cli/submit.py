"""`reelmill submit`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from reelmill.cli.inputs import expand
from reelmill.cli.options import input_and_output_options, job_options
from reelmill.cli.report import Report
from reelmill.cli.waiting import follow, submit_all
from reelmill.tasks.client import Client
from reelmill.tasks.order import new_id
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
    """Queue files, folders or lists as one batch, and print one job id a line.

    \b
    reelmill submit calls/ --channels split
    reelmill submit talk.mp4 --prompt "What was decided?" --wait
    """
    settings = Settings.read()
    client, jobs = Client(settings=settings), expand(inputs, lists, options, out)
    if wait or out:
        report = Report(jobs, format, out, settings)
        report.deliver(lambda: follow(client, submit_all(client, report), report))
    batch = new_id()
    for job in client.submit_each(jobs, batch):
        click.echo(job.id)
    if len(jobs) > 1:
        click.echo(f"batch {batch}: {len(jobs)} jobs", err=True)
