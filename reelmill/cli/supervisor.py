"""Keeps a child process, such as a worker, running."""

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

LONGEST_PAUSE = 30.0
Child = contextlib.AbstractContextManager[subprocess.Popen[bytes]]
WORKER = [sys.executable, "-P", "-m", "reelmill", "worker"]


def worker_process(
    settings: Settings, quiet: bool, variables: dict[str, str] | None = None
) -> Child:
    return child_process.child(
        [*WORKER, *(["--quiet"] if quiet else [])],
        env=os.environ | settings.as_environment() | (variables or {}),
        stdout=sys.stderr,
        grace=settings.drain_seconds + 10,
    )


def stop_on_signals() -> None:
    """Each raises `KeyboardInterrupt`, unless it is ignored, as by nohup."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


class Supervisor(contextlib.ExitStack):
    """A child that is started again when it ends, after a pause that grows while it keeps dying."""

    def __init__(self, name: str, start: Callable[[], Child]) -> None:
        super().__init__()
        self._name, self._start = name, start
        self._pause, self._due = 0.0, float("inf")
        self._failures = 0  # in a row
        self._launch()

    @property
    def keeps_failing(self) -> bool:
        return self._failures >= 2 and time.monotonic() - self._launched < 2 * LONGEST_PAUSE

    def tend(self) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due = float("inf")
            try:
                self._launch()
            except Unavailable as error:  # the next call finds it dead again
                log.error(f"{self._name}.start_failed", extra={"reason": error})
        elif self._due == float("inf") and (status := self.process.poll()) is not None:
            self.close()
            steady = now - self._launched > 2 * LONGEST_PAUSE
            self._failures = 1 if steady else self._failures + 1
            self._pause = 0.5 if steady else min(2 * self._pause or 0.5, LONGEST_PAUSE)
            self._due = now + self._pause
            log.warning(
                f"{self._name}.restarting", extra={"status": status, "seconds": self._pause}
            )

    def _launch(self) -> None:
        self._launched = time.monotonic()
        self.process = self.enter_context(self._start())
