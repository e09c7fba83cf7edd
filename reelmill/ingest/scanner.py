"""Finds the files that need a job, by listing the inbox or from keys that events name."""

from __future__ import annotations

import functools
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

from reelmill.ingest.folder_options import FolderOptions, is_options_file
from reelmill.ingest.inbox import Inbox
from reelmill.ingest.intake import Intake
from reelmill.ingest.options_errors import OptionsErrors
from reelmill.ingest.options_file import BrokenOptions
from reelmill.ingest.outbox import Outbox
from reelmill.ingest.versions import VersionRecord, Versions
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.storage.listing import as_prefix, is_clutter
from reelmill.tasks.storage.sidecars import is_sidecar

log = logging.getLogger(__name__)
LONGEST_BACK_OFF = 30.0


class Scanner:
    """Safe to share between threads."""

    def __init__(
        self,
        service: JobService,
        inbox: Inbox,
        outbox: Outbox,
        versions: Versions,
        defaults: dict[str, Any],
        with_retries: Retrier,
        threads: Executor,
        ours: Sequence[str],
    ) -> None:
        """`ours` are addresses that we write to; they may lie inside the inbox."""
        self._inbox, self._outbox, self._versions = inbox, outbox, versions
        self._defaults, self._with_retries, self._threads = defaults, with_retries, threads
        self._ours = tuple(
            as_prefix(url) for url in ours if url.removeprefix(inbox.url) not in (url, "")
        )
        self._intake = Intake(service, inbox, versions, with_retries)
        self.options_errors = OptionsErrors(inbox, outbox, versions, with_retries)
        self.unnamable: set[str] = set()
        self.waiting: dict[str, float] = {}  # key -> when to offer it again
        self.troubled: dict[str, tuple[float, Unavailable]] = {}  # key -> since when, and why
        self._changing = threading.Lock()

    def scan(self, folder: str = "", unfinished: set[str] | None = None) -> None:
        """A file that is unchanged costs its line of the listing, and no other request.

        Adds to `unfinished` each file whose outputs were not written at that time.
        """
        self.offer(list(self.options_errors.standing))  # one that is gone is in no listing
        for page in self._inbox.pages(folder, self._with_retries):
            keys = [key for key in page if self.wants(key)]
            snapshots = self._with_retries(self._versions.read_many, keys)
            records = {key: snapshot.taken for key, snapshot in zip(keys, snapshots, strict=True)}
            new = {key: None for key in keys if _needs_a_look(key, page[key], records[key])}
            if unfinished is not None:
                unfinished.update(
                    new, (k for k, t in records.items() if t and t.state == "submitted")
                )
            self.offer(key for key in new if key not in self.waiting)

    def wants(self, key: str) -> bool:
        if is_clutter(key) or (self._inbox.url + key).startswith(self._ours):
            return False
        if is_options_file(key):
            return True
        # The JSON of `a.error` would be the error file of `a`.
        if is_sidecar(key, "ask") or key.endswith(".error"):
            return False
        if self._outbox.can_name(key):
            return True
        if key not in self.unnamable:
            self.unnamable.add(key)
            reason = "its outputs cannot have this name; rename it"
            log.error("watch.passed_over", extra={"key": key, "reason": reason})
        return False

    def offer(self, keys: Iterable[str]) -> None:
        options = FolderOptions(self._inbox, self._defaults)
        list(self._threads.map(functools.partial(self._offer, options), keys))

    def offer_due(self) -> None:
        now = time.monotonic()
        with self._changing:
            due = [key for key, when in self.waiting.items() if when <= now]
        for first in range(0, len(due), 1000):
            self.offer(due[first : first + 1000])

    def _offer(self, options: FolderOptions, key: str) -> None:
        try:
            seconds = self._try(options, key)
            self.troubled.pop(key, None)
        except Unavailable as error:
            if key not in self.troubled:
                log.warning("watch.input_delayed", extra={"key": key, "reason": error})
            since, _ = self.troubled.get(key, (time.monotonic(), error))
            self.troubled[key] = since, error
            seconds = min(max((time.monotonic() - since) / 4, 0.25), LONGEST_BACK_OFF)
        with self._changing:
            if seconds:
                self.waiting[key] = time.monotonic() + seconds
            else:
                self.waiting.pop(key, None)

    def _try(self, options: FolderOptions, key: str) -> float:
        if is_options_file(key):
            self.options_errors.check(key, options)
            return 0
        outcome = self._intake.offer(key, options)
        if isinstance(outcome, BrokenOptions):
            self.options_errors.make(outcome)
            return 0
        return outcome


def _needs_a_look(key: str, mark: str, taken: VersionRecord | None) -> bool:
    if taken is None or taken.mark != mark or taken.state == "noted":
        return True
    return taken.state == "failed" and is_options_file(key)
