"""Empties the ledger's outboxes: copies to `output`, webhooks, and replies to Celery tasks.

Each is made at least once. All state is in the ledger, so any worker can carry on for another.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import random
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from reelmill.tasks.delivery.celery_reply import REPLY_KIND, send_reply
from reelmill.tasks.delivery.copies import copy_to_output
from reelmill.tasks.delivery.webhooks import send_webhook
from reelmill.tasks.errors import JobError, ReelmillError, Unavailable
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.ledger.records import JobRecord
from reelmill.tasks.outbound import Outbound
from reelmill.tasks.redaction import redact
from reelmill.tasks.service import JobService
from reelmill.tasks.storage.store import Store

__all__ = ["OutboxDispatcher", "copy_to_output"]

log = logging.getLogger(__name__)

THREADS = {"output": 16, "webhook": 32, REPLY_KIND: 16}  # at most; none while nothing is due
PER_DESTINATION = 8
LONGEST_PAUSE = {"output": 300.0, "webhook": 3600.0, REPLY_KIND: 60.0}  # seconds between tries
CLOSE_SECONDS = 5.0


class OutboxDispatcher:
    def __init__(self, ledger: Ledger, store: Store, outbound: Outbound | None = None) -> None:
        self._ledger, self._service, self._settings = (
            ledger,
            JobService(ledger, store),
            ledger.settings,
        )
        self._outbound = outbound or Outbound(self._settings.allowed_networks)
        self._hold = 2 * self._settings.lease_seconds  # then a dead worker's delivery is due again
        self._threads: dict[str, list[threading.Thread]] = {kind: [] for kind in THREADS}
        self._under_way: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        self._turns = _Turns()
        self._closed = False

    def deliver_due(self) -> int:
        """Start what is due, and give how many. Call it from one thread, a few times a second.

        It only waits for Redis, and raises `Unavailable` while that is down.
        """
        taken = 0
        for kind, threads in self._threads.items():
            threads[:] = [thread for thread in threads if thread.is_alive()]
            for record in self._take(kind, THREADS[kind] - len(threads)):
                thread = threading.Thread(
                    target=self._drain, args=(kind, record), name=f"deliver-{kind}", daemon=True
                )
                thread.start()
                threads.append(thread)
                taken += 1
        return taken

    def close(self) -> None:
        """Wait briefly for deliveries under way. One that is cut off is made again later."""
        self._closed = True
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in [thread for threads in self._threads.values() for thread in threads]:
            thread.join(max(deadline - time.monotonic(), 0))

    def _take(self, kind: str, limit: int) -> list[JobRecord]:
        if self._closed or limit < 1:
            return []
        due = self._ledger.due_deliveries(kind, self._hold, limit)
        with self._lock:
            due = [record for record in due if (kind, record.info.id) not in self._under_way]
            self._under_way.update((kind, record.info.id) for record in due)
        return due

    def _drain(self, kind: str, first: JobRecord) -> None:
        """Goes on while more is due, so that a backlog does not wait for the next round."""
        due = [first]
        with contextlib.suppress(Unavailable):
            while due:
                try:
                    self._handle(kind, due[0])
                finally:
                    with self._lock:
                        self._under_way.discard((kind, due[0].info.id))
                due = self._take(kind, 1)

    def _handle(self, kind: str, record: JobRecord) -> None:
        copy = record.info.deliveries.get("output")
        if kind != "output" and copy and copy.status == "pending":
            self._ledger.postpone(record, kind, min(0.2 + _age(record) / 4, 30))
            return
        with self._turns.at(_destination(kind, record)) as granted:
            if granted:
                self._try(kind, record)
            else:
                self._ledger.postpone(record, kind, random.uniform(2, 10))

    def _try(self, kind: str, record: JobRecord) -> None:
        try:
            self._deliver(kind, record)
        except Exception as error:
            named = isinstance(error, ReelmillError)
            reason = redact(str(error) if named else f"{type(error).__name__}: {error}")[:500]
            stale = kind != "output" and _age(record) > self._settings.keep_seconds
            status = "failed" if stale or isinstance(error, JobError) else "pending"
            tries = record.info.deliveries[kind].tries
            pause = min(2.0 ** min(tries, 20), LONGEST_PAUSE[kind]) * random.uniform(0.5, 1)
            facts = {"job": record.info.id, "kind": kind, "reason": reason}
            log.warning(
                "delivery.failed" if status == "failed" else "delivery.delayed", extra=facts
            )
            self._ledger.record_delivery(record, kind, status, pause, reason)
        else:
            self._ledger.record_delivery(record, kind, "delivered")

    def _deliver(self, kind: str, record: JobRecord) -> None:
        if kind == REPLY_KIND:
            send_reply(record.definition.replies[kind], self._settings.redis_url)
            return
        result = self._service.result_of(record)
        if kind == "webhook":
            send_webhook(self._outbound, self._settings.webhook_secret, record, result)
        elif output := record.definition.spec.output:
            copy_to_output(result, output, retried=record.ending > 1)


class _Turns:
    """Caps the threads at one destination, so that a slow one cannot take them all."""

    PATIENCE = 1.0  # seconds without a free turn, after which nobody queues there

    def __init__(self) -> None:
        self._starts: dict[str, list[float]] = collections.defaultdict(list)
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def at(self, destination: str) -> Iterator[bool]:
        start = self._enter(destination)
        try:
            yield start is not None
        finally:
            if start is not None:
                with self._changed:
                    self._starts[destination].remove(start)
                    if not self._starts[destination]:
                        del self._starts[destination]
                    self._changed.notify_all()

    def _enter(self, destination: str) -> float | None:
        with self._changed:
            while len(starts := self._starts[destination]) >= PER_DESTINATION:
                if (left := starts[-1] + self.PATIENCE - time.monotonic()) <= 0:
                    return None
                self._changed.wait(left)
            starts.append(time.monotonic())
            return starts[-1]


def _destination(kind: str, record: JobRecord) -> str:
    spec = record.definition.spec
    if kind == "webhook":
        return urlsplit(spec.webhook or "").netloc
    if kind == "output" and spec.output:
        return spec.output.to
    return f"broker {record.definition.replies[kind].get('broker')}"


def _age(record: JobRecord) -> float:
    """Seconds since the job ended."""
    return max(time.time() - (record.info.finished_at or record.info.created_at).timestamp(), 0)
