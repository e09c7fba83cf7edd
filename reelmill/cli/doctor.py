"""`reelmill doctor`."""

from __future__ import annotations

import sys

import click
import msgspec

from reelmill.cli.jobs import text_or_json_option
from reelmill.cli.results import sanitize

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "fault": "red"}


@click.command()
@text_or_json_option
def doctor(format: str) -> None:
    """Check this installation, and say how to fix each fault.

    Looks at the settings, Redis, the store, the workers, the GPU, vLLM and the models. It
    downloads nothing. Exit status 1 means a fault; warnings leave it 0.

    \b
    reelmill doctor
    reelmill doctor --format json | jq 'select(.status != "ok")'
    """
    from reelmill.cli.checks import findings

    faults = 0
    for finding in findings():
        faults += finding.status == "fault"
        if format == "json":
            click.echo(msgspec.json.encode(finding))
            continue
        status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
        click.echo(f"{status} {finding.check:13} {sanitize(finding.detail)}")
        if finding.remedy:
            click.echo(f"{'':22} -> {sanitize(finding.remedy)}")
    sys.exit(1 if faults else 0)
