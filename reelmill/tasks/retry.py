"""Retrying after an outage or a full queue, and the back-off between tries."""

from __future__ import annotations

import dataclasses
import functools
import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar, cast

import tenacity

from reelmill.tasks.errors import QueueFull, Unavailable

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

OUTAGE_SECONDS = 60.0  # how long a command or a client's wait retries before it gives up
RETRY_SECONDS = 0.25  # between the tries of a `Retrier`
REPORT_SECONDS = 60.0  # a `Retrier` reports each kind of error at most this often


@dataclasses.dataclass(frozen=True)
class RetryPolicy:
    """Which exception is retried, how long to wait, and when to give up and raise it.

    The first try is made outside tenacity, so a call that succeeds costs nothing extra. A worker
    makes several such calls for each job.
    """

    retry_on: type[Exception]
    wait: Callable[[tenacity.RetryCallState], float]
    stop: Callable[[tenacity.RetryCallState], bool] = tenacity.stop_never
    on_retry: Callable[[Exception], None] = lambda error: None

    def call(self, function: Callable[[], T], sleep: Callable[[float], Any] = time.sleep) -> T:
        try:
            return function()
        except self.retry_on as error:
            first_error = error
        for attempt in tenacity.Retrying(sleep=sleep, **self._tenacity_options()):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first_error
                return function()
        raise AssertionError("tenacity raises when it stops")

    async def call_async(self, function: Callable[[], Awaitable[T]]) -> T:
        try:
            return await function()
        except self.retry_on as error:
            first_error = error
        async for attempt in tenacity.AsyncRetrying(**self._tenacity_options()):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first_error
                return await function()
        raise AssertionError("tenacity raises when it stops")

    def _tenacity_options(self) -> dict[str, Any]:
        def before_sleep(state: tenacity.RetryCallState) -> None:
            assert state.outcome
            self.on_retry(cast(Exception, state.outcome.exception()))

        return {
            "retry": tenacity.retry_if_exception_type(self.retry_on),
            "wait": self.wait,
            "stop": self.stop,
            "before_sleep": before_sleep,
            "reraise": True,
        }


def backoff_seconds(earlier_failures: int, first: float, longest: float) -> float:
    """A delay that starts at `first` and doubles with each failure, up to `longest`.

    For retries that the ledger schedules. Any process may make the next try, so none can loop.
    """
    return min(first * 2.0 ** min(earlier_failures, 32), longest)


class Stopped(Exception):
    """The process is shutting down, so a `Retrier` gave up."""


def _log_wait(error: Exception) -> None:
    event = "waiting.queue_full" if isinstance(error, QueueFull) else "waiting.outage"
    log.warning(event, extra={"reason": error})


class Retrier:
    """Calls a function until it succeeds, for commands and the watcher. Thread-safe.

    It gives up after an outage of `outage_seconds`, and never on a full queue. Once `stop` is set,
    calls raise `Stopped`.
    """

    def __init__(
        self, outage_seconds: float, report: Callable[[Exception], None] = _log_wait
    ) -> None:
        self.stop = threading.Event()
        self._report = report
        self._reported_at: dict[type[Exception], float] = {}
        wait = tenacity.wait_fixed(RETRY_SECONDS)
        give_up = tenacity.stop_after_delay(outage_seconds)
        self._outage = RetryPolicy(Unavailable, wait, give_up, on_retry=self._report_if_due)
        self._queue_full = RetryPolicy(QueueFull, wait, on_retry=self._report_if_due)

    def __call__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if self.stop.is_set():
            raise Stopped
        call = functools.partial(function, *args, **kwargs)
        return self._queue_full.call(lambda: self._outage.call(call, self.sleep), self.sleep)

    def sleep(self, seconds: float) -> None:
        """Raises `Stopped` as soon as `stop` is set."""
        if self.stop.wait(seconds):
            raise Stopped

    def _report_if_due(self, error: Exception) -> None:
        now = time.monotonic()
        if now - self._reported_at.get(type(error), -REPORT_SECONDS) >= REPORT_SECONDS:
            self._reported_at[type(error)] = now
            self._report(error)


def command_retrier() -> Retrier:
    """For a command that is meant to end. It says on standard error why it waits."""
    return Retrier(OUTAGE_SECONDS, lambda error: print(f"waiting: {error}", file=sys.stderr))
