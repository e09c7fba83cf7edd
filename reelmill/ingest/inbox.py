"""The watched folder or S3 prefix. Its files are only read, never changed or deleted."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Protocol

from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.service import JobService, Staged, stem_of
from reelmill.tasks.storage.entry import Entry
from reelmill.tasks.storage.folder import FolderStore
from reelmill.tasks.storage.pinning import pin_entry
from reelmill.tasks.storage.s3 import S3Store
from reelmill.tasks.storage.store import Store, as_prefix

log = logging.getLogger(__name__)


class Inbox(Protocol):
    """A `Store`, plus the things in which a local file and an S3 object differ as inputs."""

    url: str  # ends in a slash
    store: Store

    def seconds_until_settled(self, entry: Entry) -> float:
        """How long the file must yet stay unchanged to count as completely written."""

    def stat(self, key: str) -> Entry | None:
        """`store.stat`, which also drops what is remembered about a file that is gone."""

    def stage(self, entry: Entry, service: JobService) -> Staged | None:
        """Pin the file as a job's input. None when it has changed since `entry` was read."""


def open_inbox(url: str, settle_seconds: float) -> Inbox:
    return S3Inbox(url) if url.startswith("s3://") else FolderInbox(Path(url), settle_seconds)


class S3Inbox:
    def __init__(self, url: str) -> None:
        self.url = as_prefix(url)
        self.store: Store = S3Store(url)

    def seconds_until_settled(self, entry: Entry) -> float:
        return 0  # an object appears atomically

    def stat(self, key: str) -> Entry | None:
        return self.store.stat(key)

    def stage(self, entry: Entry, service: JobService) -> Staged | None:
        return Staged(new_id(), pin_entry(self.url + entry.key, entry), stem_of(entry.key))


class FolderInbox:
    """Links are not followed: whoever may drop a file could otherwise name any of the server's."""

    def __init__(self, root: Path, settle_seconds: float) -> None:
        self.url = as_prefix(str(root))
        self.store: Store = FolderStore(root, list_hidden=False, on_skipped=self._warn_once)
        self._settle_seconds = settle_seconds
        # For each file that has not settled: its fingerprint, and when we first saw that.
        self._unsettled: dict[str, tuple[str, float]] = {}
        self._warned_about: set[str] = set()

    def seconds_until_settled(self, entry: Entry) -> float:
        """Judged by our own clock: a file's time may be a camera's, or another machine's."""
        now = time.monotonic()
        fingerprint, first_seen = self._unsettled.get(entry.key, ("", now))
        if fingerprint != entry.fingerprint:
            first_seen = now
        seconds_left = max(self._settle_seconds - (now - first_seen), 0)
        if seconds_left:
            self._unsettled[entry.key] = (entry.fingerprint, first_seen)
        else:
            self._unsettled.pop(entry.key, None)
        return seconds_left

    def stat(self, key: str) -> Entry | None:
        entry = self.store.stat(key)
        if entry is None:
            self._unsettled.pop(key, None)
        return entry

    def stage(self, entry: Entry, service: JobService) -> Staged | None:
        staged = service.stage(self.url + entry.key)
        if self.stat(entry.key) == entry:
            return staged
        service.discard(staged)
        return None

    def _warn_once(self, key: str, reason: str) -> None:
        if key not in self._warned_about:
            self._warned_about.add(key)
            log.warning("watch.passed_over", extra={"key": key, "reason": reason})
