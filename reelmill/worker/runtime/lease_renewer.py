"""One thread that renews the leases of all running jobs, and stops a job that must not go on."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.ledger import Lease, Ledger
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.runtime.drain import Drain

log = logging.getLogger(__name__)

MAX_RENEWAL_SECONDS = 0.5  # between renewals, which are also how a worker learns of a cancel


class _RunningJob(NamedTuple):
    attempt: Attempt
    stop: Callable[[], object]


class LeaseRenewer(threading.Thread):
    def __init__(self, ledger: Ledger, drain: Drain) -> None:
        super().__init__(name="leases", daemon=True)
        self._ledger = ledger
        self._drain = drain
        self._jobs: dict[Lease, _RunningJob] = {}
        self._closed = threading.Event()

    @contextlib.contextmanager
    def renewing(
        self, lease: Lease, attempt: Attempt, stop: Callable[[], object]
    ) -> Iterator[None]:
        """This thread calls `stop` if the lease is lost, or once the drain deadline has passed."""
        self._jobs[lease] = _RunningJob(attempt, stop)
        try:
            yield
        finally:
            del self._jobs[lease]

    def close(self) -> None:
        self._closed.set()

    def run(self) -> None:
        interval = min(self._ledger.settings.lease_seconds / 4, MAX_RENEWAL_SECONDS)
        while not self._closed.wait(interval):
            jobs = self._jobs.copy()
            to_stop = list(jobs) if self._drain.is_overdue() else self._renew(jobs)
            for lease in to_stop:
                jobs[lease].stop()

    def _renew(self, jobs: dict[Lease, _RunningJob]) -> list[Lease]:
        """Returns the leases that are lost."""
        try:
            progress = {lease: job.attempt.progress for lease, job in jobs.items()}
            return self._ledger.renew_leases(progress)
        except Unavailable:  # the jobs go on, and the ledger says later whether they still count
            return []
        except Exception:
            log.exception("leases.beat_failed")
            return []
