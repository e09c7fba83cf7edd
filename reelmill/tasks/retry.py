"""Waiting out a Redis, an S3 or a disk that is down, and a queue that is full."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from reelmill.tasks.errors import QueueFull, Unavailable

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

OUTAGE_SECONDS = 60.0  # what a command that is meant to end rides out
PAUSE_SECONDS = 0.25
REMINDER_SECONDS = 60.0


def command_retrier() -> Retrier:
    """For a command that is meant to end, and speaks to a person."""
    return Retrier(OUTAGE_SECONDS, lambda error: print(f"waiting: {error}", file=sys.stderr))


class Stopped(Exception):
    """The process is shutting down, so a wait was given up."""


def _log(error: Exception) -> None:
    event = "waiting.queue_full" if isinstance(error, QueueFull) else "waiting.outage"
    log.warning(event, extra={"reason": error})


class Retrier:
    """Repeats a call until it works. Safe to share between threads.

    An outage is given up after `seconds`; a full queue never is. `tell` hears of either once
    a minute.
    """

    def __init__(self, seconds: float, tell: Callable[[Exception], None] = _log) -> None:
        self.stop = threading.Event()
        self._seconds, self._tell = seconds, tell
        self._reported: dict[type[Exception], float] = {}

    def __call__(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        deadline = None
        while not self.stop.is_set():
            try:
                return call(*args, **kwargs)
            except QueueFull as error:
                deadline = None
                self._report(error)
            except Unavailable as error:
                deadline = deadline or time.monotonic() + self._seconds
                if time.monotonic() >= deadline:
                    raise
                self._report(error)
            self.stop.wait(PAUSE_SECONDS)
        raise Stopped

    def _report(self, error: Exception) -> None:
        now = time.monotonic()
        if now - self._reported.get(type(error), -REMINDER_SECONDS) >= REMINDER_SECONDS:
            self._reported[type(error)] = now
            self._tell(error)
