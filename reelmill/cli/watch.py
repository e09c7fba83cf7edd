"""`reelmill watch`."""

from __future__ import annotations

import contextlib
import signal
import sys
from typing import Any

import click

from reelmill.cli.options import ANY_PATH, job_options
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.retry import OUTAGE_SECONDS
from reelmill.tasks.service import JobService
from reelmill.tasks.settings import Settings


@click.command()
@click.argument("folder", type=ANY_PATH)
@click.option(
    "--to",
    required=True,
    type=ANY_PATH,
    metavar="DEST",
    help="A folder or S3 prefix for the outputs.",
)
@click.option("--once", is_flag=True, help="Take what is there, wait for its outputs, and stop.")
@click.option(
    "--interval", type=click.FloatRange(0.05, 1e9), metavar="SECONDS",
    help="Pause between listings. Default: 5, or 3600 with --events.",
)  # fmt: skip
@click.option(
    "--settle", type=click.FloatRange(0, 1e9), default=5.0, metavar="SECONDS",
    help="How long a local file must stay unchanged to count as complete. Default: 5.",
)  # fmt: skip
@click.option("--events", metavar="URL", help="An SQS queue that gets the bucket's events.")
@job_options
def watch(
    folder: str,
    to: str,
    once: bool,
    interval: float | None,
    settle: float,
    events: str | None,
    options: dict[str, Any],
) -> None:
    """Run a job for each file dropped into a folder or S3 prefix.

    A new version of a file runs again. A reelmill.toml in a folder sets the job options for
    everything below it.

    \b
    reelmill watch s3://media/in/ --to s3://media/out/
    reelmill watch recordings/ --to transcripts/ --language de --once
    """
    from reelmill.ingest.watcher import Watcher

    for name in options.keys() & {"output", "key", "idempotency_key"}:
        flag = "--" + name.replace("_", "-")
        raise click.UsageError(f"{flag} is not for watch: outputs go to --to, named as their file")
    if once and events:
        raise click.UsageError("--once lists the folder, so it takes no --events")
    configure_logging()
    watcher = Watcher(
        JobService.open(Settings.read()), folder, to, options, settle_seconds=settle, events=events,
        outage_seconds=OUTAGE_SECONDS if once else float("inf"),
    )  # fmt: skip
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if once:
        sys.exit(0 if watcher.run_once() else 1)
    with contextlib.suppress(KeyboardInterrupt):  # all state is in Redis, so any moment is safe
        watcher.run(interval or (3600 if events else 5))
