"""Restarts a child process, such as a worker or Redis, whenever it exits."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.processes import child_process
from reelmill.tasks.settings import Settings

log = logging.getLogger(__name__)

MIN_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
STABLE_SECONDS = 60.0  # a child that has run for this long is not in a crash loop
WORKER_COMMAND = [sys.executable, "-P", "-m", "reelmill", "worker"]

ChildProcess = contextlib.AbstractContextManager[subprocess.Popen[bytes]]


def worker_process(
    settings: Settings, quiet: bool, environment: dict[str, str] | None = None
) -> ChildProcess:
    return child_process.child(
        [*WORKER_COMMAND, *(["--quiet"] if quiet else [])],
        env=os.environ | settings.as_environment() | (environment or {}),
        stdout=sys.stderr,
        grace=settings.drain_seconds + 10,
    )


def stop_on_signals() -> None:
    """Makes SIGINT, SIGTERM and SIGHUP raise `KeyboardInterrupt`.

    The last two stay ignored if they are, as under nohup.
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


class Supervisor(contextlib.ExitStack):
    """Starts the child at once and stops it on exit. Call `poll` often to keep it running."""

    def __init__(self, name: str, start: Callable[[], ChildProcess]) -> None:
        super().__init__()
        self._name = name  # starts the names of its log events
        self._start = start
        self._backoff_seconds = 0.0
        self._restart_at: float | None = None  # on the monotonic clock
        self._consecutive_exits = 0
        self._launch()

    @property
    def in_crash_loop(self) -> bool:
        return self._consecutive_exits >= 2 and not self._is_stable()

    def poll(self) -> None:
        """Notices that the child has exited, or restarts it once the back-off has passed."""
        if self._restart_at is None:
            if (status := self.process.poll()) is not None:
                self._schedule_restart(status)
        elif time.monotonic() >= self._restart_at:
            self._restart_at = None
            try:
                self._launch()
            except Unavailable as error:  # the next poll schedules another restart
                log.error(f"{self._name}.start_failed", extra={"reason": error})

    def _schedule_restart(self, status: int) -> None:
        self.close()
        if self._is_stable():
            self._consecutive_exits = 0
            self._backoff_seconds = 0.0
        self._consecutive_exits += 1
        seconds = min(max(2 * self._backoff_seconds, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        self._backoff_seconds = seconds
        self._restart_at = time.monotonic() + seconds
        log.warning(f"{self._name}.restarting", extra={"status": status, "seconds": seconds})

    def _is_stable(self) -> bool:
        return time.monotonic() - self._launched_at > STABLE_SECONDS

    def _launch(self) -> None:
        self._launched_at = time.monotonic()
        self.process = self.enter_context(self._start())
