"""`reelmill watch`: one loop lists the inbox, one reads S3 events, and one writes outputs."""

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

from reelmill.ingest.destination import Destination
from reelmill.ingest.events import LONG_POLL_SECONDS, EventQueue
from reelmill.ingest.folder_options import folder_of, is_options_file
from reelmill.ingest.inbox import open_inbox
from reelmill.ingest.output_writer import OutputWriter
from reelmill.ingest.scanner import Scanner
from reelmill.ingest.versions import VersionRecords
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.ledger.ledger import SCRIPT_BATCH_SIZE
from reelmill.tasks.retry import Retrier, Stopped
from reelmill.tasks.service import JobService

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
THREADS = 8  # for submitting, and as many for writing outputs


class Watcher:
    """Any number may serve the same two folders. It gives up after `outage_seconds` of outage."""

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
        self.inbox = open_inbox(_resolved(folder, "FOLDER"), settle_seconds)
        self.destination = Destination(_resolved(to, "--to"))
        store_url = _resolved(service.store.url, "REELMILL_STORE")
        _check_separate(self.inbox.url, self.destination.url, store_url)
        if events and not folder.startswith("s3://"):
            raise InvalidSpec("--events: is for a folder on S3", "--events")
        self._events = EventQueue(events) if events else None
        self._ledger = service.ledger
        self._outage_seconds = outage_seconds
        self._with_retries = Retrier(outage_seconds)
        self._submit_threads = ThreadPoolExecutor(THREADS, "submit")
        self._delivery_threads = ThreadPoolExecutor(THREADS, "delivery")
        self._folders_to_rescan: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.versions = VersionRecords(service.ledger, self.inbox.url, self.destination.url)
        home = str(service.ledger.settings.home_folder.resolve())
        self.scanner = Scanner(
            service,
            self.inbox,
            self.destination,
            self.versions,
            options,
            self._with_retries,
            self._submit_threads,
            own_folders=[self.destination.url, store_url, home],
        )
        self._output_writer = OutputWriter(
            service, self.inbox, self.destination, self.versions, self._with_retries
        )

    def run(self, interval: float) -> None:
        """Until `stop`. A listing starts `interval` seconds after the last one ended."""
        loops = [self._delivery_loop, self._sqs_loop] if self._events else [self._delivery_loop]
        with contextlib.suppress(Stopped):
            self._check_access()
            with self._in_background(loops):
                next_scan = 0.0
                while True:
                    if time.monotonic() >= next_scan:
                        self.scanner.scan()
                        next_scan = time.monotonic() + interval
                    while not self._folders_to_rescan.empty():
                        self.scanner.scan(self._folders_to_rescan.get())
                    self.scanner.process_waiting()
                    self._with_retries.sleep(min(POLL_SECONDS, interval))

    def run_once(self) -> bool:
        """Submit what is there and wait for its outputs. Returns False if any of it failed."""
        scanner = self.scanner
        with contextlib.suppress(Stopped):
            self._check_access()
            with self._in_background([self._delivery_loop]):
                keys = [key for page in scanner.scan_pages() for key in page]
                self._wait_until_submitted()
                succeeded = self._wait_for_outputs([k for k in keys if not is_options_file(k)])
                self.deliver()
                return succeeded and not (scanner.options_errors.reported or scanner.invalid_names)
        return False

    def stop(self) -> None:
        self._with_retries.stop.set()

    def deliver(self) -> None:
        """Write every output that is due."""
        while self._output_writer.deliver_due(self._delivery_threads):
            pass

    def process_events(self, wait_seconds: int = LONG_POLL_SECONDS) -> int:
        """One round, which waits this long for a message. Returns how many there were."""
        assert self._events
        prefix = self.inbox.url
        events = self._with_retries(self._events.receive, wait_seconds)
        urls = {url for event in events for url in event.urls if url.startswith(prefix)}
        keys = list(filter(self.scanner.is_candidate, (url.removeprefix(prefix) for url in urls)))
        self.scanner.process(keys)
        for key in filter(is_options_file, keys):
            self._folders_to_rescan.put(folder_of(key))  # files may have waited for it to be fixed
        waiting_urls = {prefix + key for key in keys if key in self.scanner.waiting}
        handled = [event for event in events if waiting_urls.isdisjoint(event.urls)]
        self._with_retries(self._events.acknowledge, handled)
        return len(events)

    def _check_access(self) -> None:
        self._with_retries(self.inbox.store.check, "FOLDER")
        self._with_retries(self.destination.store.check, "--to", writable=True)
        if self._events:
            self._with_retries(self._events.check)
        for risk in self._with_retries(self._ledger.durability_risks):
            log.warning("redis.not_durable", extra={"risk": risk})
        addresses = {"folder": self.inbox.url, "to": self.destination.url}
        log.info("watch.ready", extra=addresses | {"records": self.versions.redis_key})

    def _wait_until_submitted(self) -> None:
        while self.scanner.waiting:
            self._with_retries.sleep(POLL_SECONDS / 5)
            self.scanner.process_waiting()
            for failure in list(self.scanner.failures.values()):
                if time.monotonic() - failure.since > self._outage_seconds:
                    raise failure.error

    def _wait_for_outputs(self, keys: list[str]) -> bool:
        """Returns whether every job succeeded."""
        all_succeeded = True
        remaining = list(keys)
        while group := remaining[-SCRIPT_BATCH_SIZE:]:
            del remaining[-SCRIPT_BATCH_SIZE:]
            snapshots = self._with_retries(self.versions.read_many, group)
            key_of_job = {
                record.job: key
                for key, (record, _) in zip(group, snapshots, strict=True)
                if record and record.job
            }
            unwritten = []
            for job in filter(None, self._with_retries(self._ledger.records, list(key_of_job))):
                delivery = job.info.deliveries[self.versions.delivery_kind]
                if delivery.status in ("waiting", "pending"):
                    unwritten.append(key_of_job[job.info.id])
                else:
                    all_succeeded &= job.info.status == "succeeded"
            if unwritten:
                remaining += unwritten
                self._with_retries.sleep(POLL_SECONDS)
        return all_succeeded

    def _delivery_loop(self) -> None:
        while True:
            self.deliver()
            self._with_retries.sleep(POLL_SECONDS)

    def _sqs_loop(self) -> None:
        while True:
            self.process_events()

    @contextlib.contextmanager
    def _in_background(self, loops: list[Callable[[], None]]) -> Iterator[None]:
        """A loop that fails ends the watcher, which would otherwise look healthy and do nothing."""
        errors: list[Exception] = []

        def run(loop: Callable[[], None]) -> None:
            try:
                loop()
            except Exception as error:
                if not self._with_retries.stop.is_set():
                    errors.append(error)
                self.stop()

        for loop in loops:
            threading.Thread(target=run, args=[loop], daemon=True).start()
        try:
            yield
        finally:
            self.stop()
            self._submit_threads.shutdown(cancel_futures=True)
            self._delivery_threads.shutdown(cancel_futures=True)
            if errors:
                raise errors[0]


def _resolved(address: str, field: str) -> str:
    """An S3 address as it is, and a folder as an absolute path without symbolic links."""
    if address.startswith("s3://"):
        return address
    if not address or "://" in address:
        raise InvalidSpec(f"{field}: must be a folder or s3://bucket/prefix/", field)
    return str(Path(address).expanduser().resolve())


def _check_separate(inbox_url: str, destination_url: str, store_url: str) -> None:
    """Refuse an inbox whose files Reelmill itself could write."""
    if inbox_url.startswith(destination_url):
        problem = "must not be the watched folder or hold it, or outputs could replace inputs"
        raise InvalidSpec(f"--to: {problem}", "--to")
    if inbox_url == f"{store_url}/" or inbox_url.startswith(f"{store_url}/jobs/"):
        raise InvalidSpec("FOLDER: is REELMILL_STORE, which Reelmill writes to", "FOLDER")
