"""Finds the files that need a job, by listing the inbox or from the keys that events name."""

from __future__ import annotations

import functools
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

from reelmill.ingest.destination import Destination
from reelmill.ingest.folder_options import FolderOptions, folder_of, is_options_file
from reelmill.ingest.inbox import Inbox
from reelmill.ingest.options_errors import OptionsErrors
from reelmill.ingest.options_file import InvalidOptionsFile
from reelmill.ingest.submitter import Submitter
from reelmill.ingest.versions import VersionRecord, VersionRecords
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.storage.entry import Entry
from reelmill.tasks.storage.ignored_files import is_hidden_or_partial, is_sidecar
from reelmill.tasks.storage.store import as_prefix

log = logging.getLogger(__name__)

MIN_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 30.0
KEYS_PER_ROUND = 1000  # options files are read again for each round


class Failure(NamedTuple):
    since: float  # by `time.monotonic`
    error: Unavailable  # the latest


class Scanner:
    """Thread-safe."""

    def __init__(
        self,
        service: JobService,
        inbox: Inbox,
        destination: Destination,
        versions: VersionRecords,
        defaults: dict[str, Any],
        with_retries: Retrier,
        threads: Executor,
        own_folders: Sequence[str],
    ) -> None:
        """`own_folders` are addresses that Reelmill writes to. They may lie inside the inbox."""
        self._inbox = inbox
        self._destination = destination
        self._versions = versions
        self._defaults = defaults
        self._with_retries = with_retries
        self._threads = threads
        self._excluded_prefixes = tuple(
            as_prefix(url) for url in own_folders if url.startswith(inbox.url) and url != inbox.url
        )
        self._submitter = Submitter(service, inbox, versions, with_retries)
        self._waiting_lock = threading.Lock()
        self.options_errors = OptionsErrors(inbox, destination, versions, with_retries)
        self.invalid_names: set[str] = set()  # keys whose outputs the destination cannot hold
        self.waiting: dict[str, float] = {}  # key -> when to process it again
        self.failures: dict[str, Failure] = {}  # keys that cannot be read or stored for now

    def scan(self, folder: str = "") -> None:
        """An unchanged file costs its line of the listing, and no other request."""
        for _ in self.scan_pages(folder):
            pass

    def scan_pages(self, folder: str = "") -> Iterator[list[str]]:
        """`scan`, which yields after each page the keys whose outputs are still to be written."""
        self.process(list(self.options_errors.reported))  # a deleted one is in no listing
        for page in self._inbox.store.pages(folder, self._with_retries):
            entries = [entry for entry in page if self.is_candidate(entry.key)]
            snapshots = self._with_retries(self._versions.read_many, [each.key for each in entries])
            changed = []
            running = []
            for entry, (record, _) in zip(entries, snapshots, strict=True):
                if _needs_processing(entry, record):
                    changed.append(entry.key)
                elif record and record.state == "submitted":
                    running.append(entry.key)
            self.process(key for key in changed if key not in self.waiting)
            yield changed + running

    def is_candidate(self, key: str) -> bool:
        """Whether the key may be a recording or an options file, judged by its name."""
        if is_hidden_or_partial(key) or (self._inbox.url + key).startswith(self._excluded_prefixes):
            return False
        if is_options_file(key):
            return True
        # The JSON output of `a.error` would be the error file of `a`.
        if is_sidecar(key, "ask") or key.endswith(".error"):
            return False
        if self._destination.can_hold_outputs_of(key):
            return True
        if key not in self.invalid_names:
            self.invalid_names.add(key)
            reason = "its outputs cannot have this name; rename it"
            log.error("watch.passed_over", extra={"key": key, "reason": reason})
        return False

    def process(self, keys: Iterable[str]) -> None:
        """Submit each new recording, and check each options file. Unready keys go to `waiting`."""
        options = FolderOptions(self._inbox, self._defaults)
        list(self._threads.map(functools.partial(self._process_or_wait, options), keys))

    def process_waiting(self) -> None:
        """Process the waiting keys that are due."""
        now = time.monotonic()
        with self._waiting_lock:
            due = [key for key, when in self.waiting.items() if when <= now]
        for first in range(0, len(due), KEYS_PER_ROUND):
            self.process(due[first : first + KEYS_PER_ROUND])

    def _process_or_wait(self, options: FolderOptions, key: str) -> None:
        try:
            delay = self._process_one(options, key)
            self.failures.pop(key, None)
        except Unavailable as error:
            delay = self._record_failure(key, error)
        with self._waiting_lock:
            if delay:
                self.waiting[key] = time.monotonic() + delay
            else:
                self.waiting.pop(key, None)

    def _process_one(self, options: FolderOptions, key: str) -> float:
        """Returns 0 when the key is dealt with, else the seconds until it should be tried again."""
        if is_options_file(key):
            self.options_errors.check(key, options)
            return 0
        fields = options.of(folder_of(key))
        if isinstance(fields, InvalidOptionsFile):
            self.options_errors.report(fields)
            return 0
        return self._submitter.submit_if_new(key, fields)

    def _record_failure(self, key: str, error: Unavailable) -> float:
        """Returns the seconds until the next try: a quarter of the time since the first failure."""
        now = time.monotonic()
        earlier = self.failures.get(key)
        if earlier is None:
            log.warning("watch.input_delayed", extra={"key": key, "reason": error})
        since = earlier.since if earlier else now
        self.failures[key] = Failure(since, error)
        return min(max((now - since) / 4, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)


def _needs_processing(entry: Entry, record: VersionRecord | None) -> bool:
    if record is None or record.fingerprint != entry.fingerprint or record.state == "noted":
        return True
    return record.state == "failed" and is_options_file(entry.key)
