"""One thread renews every lease, and stops the jobs whose lease is gone."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.ledger import Lease, Ledger
from reelmill.worker.pipelines.attempt import Attempt

log = logging.getLogger(__name__)

LONGEST_BEAT = 0.5  # a beat is also how a worker learns of a cancel


class Leases(threading.Thread):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(name="leases", daemon=True)
        self._ledger = ledger
        self._held: dict[Lease, tuple[Attempt, Callable[[], object]]] = {}
        self._closed = threading.Event()
        self._stop_all_at = float("inf")

    @contextlib.contextmanager
    def holding(self, lease: Lease, attempt: Attempt, stop: Callable[[], object]) -> Iterator[None]:
        self._held[lease] = attempt, stop
        try:
            yield
        finally:
            del self._held[lease]

    def stop_all_at(self, deadline: float) -> None:
        self._stop_all_at = deadline

    def close(self) -> None:
        self._closed.set()

    def run(self) -> None:
        while not self._closed.wait(min(self._ledger.settings.lease_seconds / 4, LONGEST_BEAT)):
            held = self._held.copy()
            for lease in held if time.monotonic() >= self._stop_all_at else self._lost(held):
                held[lease][1]()

    def _lost(self, held: dict[Lease, tuple[Attempt, Callable[[], object]]]) -> list[Lease]:
        try:
            return self._ledger.renew_leases(
                {lease: attempt.progress for lease, (attempt, _) in held.items()}
            )
        except Unavailable:  # the work goes on; the ledger will say whether it still counts
            return []
        except Exception:
            log.exception("leases.beat_failed")
            return []
