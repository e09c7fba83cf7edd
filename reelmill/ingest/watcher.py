"""The watcher: one loop finds files, one takes events, and one writes outputs."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reelmill.ingest.events import Events
from reelmill.ingest.folder_inbox import FolderInbox
from reelmill.ingest.folder_options import folder_of, is_options_file
from reelmill.ingest.inbox import Inbox
from reelmill.ingest.intake import outbox_kind
from reelmill.ingest.outbox import FolderOutbox, Outbox, S3Outbox
from reelmill.ingest.output_writer import OutputWriter
from reelmill.ingest.s3_inbox import S3Inbox
from reelmill.ingest.scanner import Scanner
from reelmill.ingest.versions import Versions
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.ledger.connection import durability_risks, redis_errors
from reelmill.tasks.retry import Retrier, Stopped
from reelmill.tasks.service import JobService

log = logging.getLogger(__name__)
TICK = 0.25
THREADS = 8


class Watcher:
    """Any number may serve the same two folders. An outage is given up after `outage_seconds`."""

    def __init__(
        self,
        service: JobService,
        folder: str,
        to: str,
        options: dict[str, Any],
        *,
        settle_seconds: float = 5,
        events: str | None = None,
        outage_seconds: float = float("inf"),
    ) -> None:
        folder, to = _resolved(folder, "FOLDER"), _resolved(to, "--to")
        on_s3 = folder.startswith("s3://")
        self.inbox: Inbox = S3Inbox(folder) if on_s3 else FolderInbox(Path(folder), settle_seconds)
        self.outbox: Outbox = S3Outbox(to) if to.startswith("s3://") else FolderOutbox(Path(to))
        store = _resolved(service.store.url, "REELMILL_STORE")
        if self.inbox.url.startswith(self.outbox.url):
            problem = "must not be the watched folder or hold it, or outputs could replace inputs"
            raise InvalidSpec(f"--to: {problem}", "--to")
        if self.inbox.url == f"{store}/" or self.inbox.url.startswith(f"{store}/jobs/"):
            raise InvalidSpec("FOLDER: is REELMILL_STORE, which Reelmill writes to", "FOLDER")
        if events and not on_s3:
            raise InvalidSpec("--events: is for a folder on S3", "--events")
        self._events = Events(events) if events else None
        self._ledger, self._outage_seconds = service.ledger, outage_seconds
        self._with_retries = with_retries = Retrier(outage_seconds)
        self._intake_threads = ThreadPoolExecutor(THREADS, "intake")
        self._delivery_threads = ThreadPoolExecutor(THREADS, "delivery")
        self.versions = versions = Versions(service.ledger, self.inbox.url, self.outbox.url)
        self.scanner = Scanner(
            service, self.inbox, self.outbox, versions, options, with_retries, self._intake_threads,
            ours=[self.outbox.url, store, str(service.ledger.settings.home_folder.resolve())],
        )  # fmt: skip
        self._output_writer = OutputWriter(service, self.inbox, self.outbox, versions, with_retries)
        self._rescans: queue.SimpleQueue[str] = queue.SimpleQueue()

    def run(self, interval: float) -> None:
        """Until `stop`. A listing starts `interval` seconds after the last one ended."""
        with contextlib.suppress(Stopped):
            self._check()
            loops = [self._keep_delivering, *([self._keep_listening] if self._events else [])]
            with self._beside(loops):
                next_scan = 0.0
                while True:
                    if time.monotonic() >= next_scan:
                        self.scanner.scan()
                        next_scan = time.monotonic() + interval
                    while not self._rescans.empty():
                        self.scanner.scan(self._rescans.get())
                    self.scanner.offer_due()
                    self._pause(min(TICK, interval))

    def run_once(self) -> bool:
        """Take what is there and wait for its outputs. False when any of it went wrong."""
        unfinished: set[str] = set()
        with contextlib.suppress(Stopped):
            self._check()
            with self._beside([self._keep_delivering]):
                self.scanner.scan(unfinished=unfinished)
                while self.scanner.waiting:
                    self._pause(TICK / 5)
                    self.scanner.offer_due()
                    for since, error in list(self.scanner.troubled.values()):
                        if time.monotonic() - since > self._outage_seconds:
                            raise error
                well = self._await_outputs([key for key in unfinished if not is_options_file(key)])
                self.deliver()
                return (
                    well and not self.scanner.options_errors.standing and not self.scanner.unnamable
                )
        return False

    def stop(self) -> None:
        self._with_retries.stop.set()

    def deliver(self) -> None:
        """Write every output that is due."""
        while self._output_writer.deliver_due(self._delivery_threads):
            pass

    def take_events(self, seconds: int = 5) -> int:
        """One round, which waits this long for a message. Gives how many there were."""
        assert self._events
        events = self._with_retries(self._events.receive, seconds)
        urls = {url for event in events for url in event.urls if url.startswith(self.inbox.url)}
        keys = [key for url in urls if self.scanner.wants(key := url[len(self.inbox.url) :])]
        self.scanner.offer(keys)
        for key in filter(is_options_file, keys):
            self._rescans.put(folder_of(key))  # files may have waited for it to be mended
        later = {self.inbox.url + key for key in keys if key in self.scanner.waiting}
        self._with_retries(
            self._events.acknowledge, [e for e in events if later.isdisjoint(e.urls)]
        )
        return len(events)

    def _check(self) -> None:
        for place in (self.inbox, self.outbox, self._events):
            if place:
                self._with_retries(place.check)
        for risk in self._with_retries(self._durability_risks):
            log.warning("redis.not_durable", extra={"risk": risk})
        places = {"folder": self.inbox.url, "to": self.outbox.url}
        log.info("watch.ready", extra=places | {"records": self.versions.redis_key})

    def _durability_risks(self) -> list[str]:
        with redis_errors(self._ledger.settings.redis_url):
            return durability_risks(self._ledger.redis)

    def _await_outputs(self, keys: list[str]) -> bool:
        well, kind = True, outbox_kind(self.versions)
        while keys:
            some, keys = keys[-200:], keys[:-200]
            snapshots = self._with_retries(self.versions.read_many, some)
            jobs = {t.job: k for k, (t, _) in zip(some, snapshots, strict=True) if t and t.job}
            for record in filter(None, self._with_retries(self._ledger.records, list(jobs))):
                if record.info.deliveries[kind].status in ("waiting", "pending"):
                    keys.append(jobs[record.info.id])
                else:
                    well &= record.info.status == "succeeded"
            if keys and keys[-1] in some:
                self._pause(TICK)
        return well

    def _keep_delivering(self) -> None:
        while True:
            self.deliver()
            self._pause(TICK)

    def _keep_listening(self) -> None:
        while True:
            self.take_events()

    def _pause(self, seconds: float) -> None:
        if self._with_retries.stop.wait(seconds):
            raise Stopped

    @contextlib.contextmanager
    def _beside(self, loops: list[Callable[[], None]]) -> Iterator[None]:
        """A loop that fails ends the watcher, which would otherwise look well and do nothing."""
        failures: list[Exception] = []

        def guard(loop: Callable[[], None]) -> None:
            try:
                loop()
            except Exception as error:
                if not self._with_retries.stop.is_set():
                    failures.append(error)
                self.stop()

        threads = [threading.Thread(target=guard, args=[loop], daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.stop()
            self._intake_threads.shutdown(cancel_futures=True)
            self._delivery_threads.shutdown(cancel_futures=True)
            if failures:
                raise failures[0]


def _resolved(address: str, field: str) -> str:
    if address.startswith("s3://"):
        return address
    if not address or "://" in address:
        raise InvalidSpec(f"{field}: must be a folder or s3://bucket/prefix/", field)
    return str(Path(address).expanduser().resolve())
