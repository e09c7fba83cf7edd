"""`reelmill api`."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import click

from reelmill.api.settings import ApiSettings
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.settings import Settings


def server_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `host`, `port` and `quiet`."""
    for option in [
        click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors."),
        click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000."),
        click.option(
            "--host", default="127.0.0.1", help="Default: 127.0.0.1. Off loopback, set tokens."
        ),
    ]:
        command = option(command)
    return command


@click.command()
@server_options
def api(host: str, port: int, quiet: bool) -> None:
    """Serve the HTTP API and the dashboard.

    \b
    reelmill api
    REELMILL_API_TOKENS=alice:$(openssl rand -hex 24) reelmill api --host 0.0.0.0
    """
    from reelmill.api.server import serve

    configure_logging(logging.WARNING if quiet else logging.INFO)
    with contextlib.suppress(KeyboardInterrupt):  # the server has shut down by then
        serve(Settings.read(), ApiSettings.read(), host, port)
