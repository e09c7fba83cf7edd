"""`reelmill up`."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from reelmill.api.settings import ApiSettings
from reelmill.cli.api import server_options
from reelmill.cli.supervisor import Supervisor, stop_on_signals, worker_process
from reelmill.cli.worker import need_worker_packages
from reelmill.tasks.errors import InvalidSettings, Unavailable
from reelmill.tasks.ledger.fleet import Fleet
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.processes.private_redis import (
    INSTALL_REDIS,
    redis_program,
    redis_server,
    socket_for,
)
from reelmill.tasks.settings import Settings, announced

if TYPE_CHECKING:
    from litestar import Litestar

DRAIN_SECONDS = "1"  # the default here; a job that is cut short resumes at the next start


@click.command()
@server_options
def up(host: str, port: int, quiet: bool) -> None:
    """Run Redis, a worker, the API and the dashboard.

    Jobs are kept under REELMILL_HOME (~/.reelmill) across restarts. While this runs, `reelmill
    submit`, `status` and the Python client find it there by themselves.

    \b
    reelmill up
    reelmill up --port 8080
    REELMILL_TASKS=transcribe reelmill up
    """
    from reelmill.api.app import create_app
    from reelmill.api.server import listen, listener_url

    settings = Settings.read({"REELMILL_DRAIN_SECONDS": DRAIN_SECONDS} | os.environ)
    api_settings = ApiSettings.read()
    if not (program := redis_program()):
        raise click.ClickException(f"there is no redis-server on PATH: {INSTALL_REDIS}")
    need_worker_packages()
    configure_logging(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("reelmill.api").setLevel(logging.WARNING)  # the dashboard polls every second
    stop_on_signals()

    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = stack.enter_context(_lock_home(settings.home_folder))
        listener = stack.enter_context(listen(api_settings, host, port))
        address = stack.enter_context(socket_for(folder))
        redis = stack.enter_context(
            Supervisor("redis", lambda: redis_server(program, folder, address))
        )
        settings = replace(settings, redis_url=f"unix://{address}")
        app = create_app(settings, api_settings)
        stack.enter_context(announced(settings))
        worker = stack.enter_context(Supervisor("worker", lambda: worker_process(settings, quiet)))
        stack.enter_context(_serve_in_thread(app, listener))
        _print_instructions(listener_url(listener, host), settings)
        _supervise(redis, worker, Fleet(Ledger(settings)))


def _supervise(redis: Supervisor, worker: Supervisor, fleet: Fleet) -> None:
    """Restarts what exits, except a worker that fails before it was ever ready."""
    started_at = datetime.now(UTC)
    was_ready = False
    while True:
        if not was_ready:
            with contextlib.suppress(Unavailable):
                was_ready = any(each.started_at >= started_at for each in fleet.workers())
            if was_ready:
                click.echo("The worker is ready.", err=True)
            elif worker.process.poll() in (1, 2):  # an error of its own, not a signal
                raise click.ClickException("the worker did not start; try `reelmill doctor`")
        redis.poll()
        worker.poll()
        time.sleep(0.1)


@contextlib.contextmanager
def _lock_home(home: Path) -> Iterator[Path]:
    """Yields Redis's folder. The system releases the lock however this process ends."""
    import fcntl  # not on Windows, where a producer's commands must still load

    folder = home / "redis"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
    except OSError as error:
        raise InvalidSettings(f"REELMILL_HOME: {home} cannot be used: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise click.ClickException(
                f"`reelmill up` already runs on {home}, as process {lock.read()}. "
                "Stop it, or give this one another REELMILL_HOME and --port."
            ) from None
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        yield folder


@contextlib.contextmanager
def _serve_in_thread(app: Litestar, listener: socket.socket) -> Iterator[None]:
    from reelmill.api.server import create_server

    server = create_server(app)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        click.echo("Stopping. Jobs are kept for the next start.", err=True)
        server.should_exit = True
        thread.join(2)  # a player or an event stream would hold it open for long


def _print_instructions(url: str, settings: Settings) -> None:
    home = shlex.quote(str(settings.home_folder))
    prefix = "" if settings.home == Settings().home else f"REELMILL_HOME={home} "
    if "REELMILL_REDIS_URL" in os.environ:  # other commands would use that Redis, not ours
        prefix += "REELMILL_REDIS_URL= "
    click.echo(f"Reelmill is up at {url}")
    click.echo(
        f"Open it in a browser, or in another terminal:\n\n"
        f"  {prefix}reelmill submit talk.mp3 --wait\n  {prefix}reelmill jobs\n\n"
        "The worker is loading its models; the first start downloads them. Ctrl-C stops.",
        err=True,
    )
