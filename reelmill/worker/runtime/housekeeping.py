"""The chores that every worker shares: reaping, deliveries, expiry and the fleet's figures."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable

from reelmill.tasks.delivery.outbox import OutboxDispatcher
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.fleet import WorkerReporter
from reelmill.tasks.ledger.ledger import SCRIPT_BATCH_SIZE, Ledger
from reelmill.tasks.storage.removal import remove_stored
from reelmill.tasks.storage.store import Store
from reelmill.worker.pipelines.media_cache import MediaCache

log = logging.getLogger(__name__)


class Housekeeping:
    """Each chore has its own thread, so that a slow store never delays reaping."""

    def __init__(
        self, ledger: Ledger, store: Store, cache: MediaCache, reporter: WorkerReporter
    ) -> None:
        self._reporter = reporter
        self._ledger, self._store, self._cache = ledger, store, cache
        self._outbox_dispatcher = OutboxDispatcher(ledger, store)
        self._closed = threading.Event()

    def start(self) -> None:
        settings = self._ledger.settings
        chores: dict[str, tuple[float, Callable[[], bool]]] = {
            "reap": (
                min(settings.lease_seconds / 4, 0.5),
                lambda: self._ledger.reap() >= SCRIPT_BATCH_SIZE,
            ),
            "deliver": (0.2, lambda: self._outbox_dispatcher.deliver_due() > 0),
            "expire": (min(settings.keep_seconds / 2, 5), self._expire),
            "forget": (1, self._cache.sweep_if_due),
            "report": (self._reporter.pause, self._reporter.report),
        }
        for name, (pause, chore) in chores.items():
            threading.Thread(
                target=self._repeat, args=(pause, chore), name=name, daemon=True
            ).start()

    def close(self) -> None:
        self._closed.set()
        self._outbox_dispatcher.close()
        with contextlib.suppress(Unavailable):  # its presence then runs out
            self._reporter.leave()

    def _expire(self) -> bool:
        expired = self._ledger.expire()
        garbage = self._ledger.due_garbage(hold=60)
        for job_id in garbage:
            remove_stored(self._ledger, self._store, job_id)
            self._ledger.clear_garbage(job_id)
        return max(expired, len(garbage)) >= SCRIPT_BATCH_SIZE

    def _repeat(self, pause: float, chore: Callable[[], bool]) -> None:
        """A chore gives True when more of it is waiting."""
        more = True
        while not self._closed.wait(0 if more else pause):
            more = False
            try:
                more = chore()
            except Unavailable as error:
                log.debug("housekeeping.delayed", extra={"reason": error})
            except Exception:
                log.exception("housekeeping.failed")
