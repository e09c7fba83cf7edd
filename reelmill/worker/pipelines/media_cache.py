"""What is known about a recording whatever the question: its transcript and pruned embeddings.

It lies in the store under memory/<tenant and content>/<model and options>/, so every worker has
it and no other tenant does. The store's listing is its only index.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import time
from typing import Any, TypeVar

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.records import cache_pointer_key
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.store import Store
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.stored_items import ITEM_VERSION, ItemStore, digest

T = TypeVar("T")

ROOT = "memory/"
SWEEP_SECONDS = 600.0


class MediaCache:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.store, self.cap, self._seconds = store, settings.memory_bytes, settings.memory_seconds
        self._namespace = settings.namespace
        self._swept_at = -float("inf")
        self.size = 0  # as of the last sweep, and what this worker has added since

    async def of(self, attempt: Attempt) -> RecordingCache:
        folder = f"{ROOT}{digest(self._namespace, attempt.record.tenant, attempt.content)}/"
        if self.cap:
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(self._mark_used, attempt.id, folder)
        return RecordingCache(self, folder)

    def sweep_if_due(self) -> bool:
        overdue = time.monotonic() - self._swept_at > min(SWEEP_SECONDS, self._seconds / 2)
        if overdue or self.size > self.cap:
            self.sweep()
        return False

    def sweep(self) -> None:
        """Forget what has expired, and then the longest unused until the rest fits the cap."""
        self._swept_at = time.monotonic()
        sizes: collections.Counter[str] = collections.Counter()
        used: dict[str, float] = collections.defaultdict(float)
        for entry in self.store.entries(ROOT):
            folder = f"{ROOT}{entry.key.split('/')[1]}/"
            sizes[folder] += entry.size
            used[folder] = max(used[folder], entry.modified)
        self.size = sizes.total()
        for folder in sorted(used, key=used.__getitem__):
            if self.size > self.cap or used[folder] < time.time() - self._seconds:
                self.store.delete(folder)
                self.size -= sizes[folder]

    def _mark_used(self, job_id: str, folder: str) -> None:
        self.store.put(cache_pointer_key(job_id), folder.encode())
        self.store.put(f"{folder}used", b"", replace=True)


class RecordingCache:
    """One recording's memory. `facts` are all that an item depends on besides the content."""

    def __init__(self, cache: MediaCache, folder: str) -> None:
        self._cache, self._items = cache, ItemStore(cache.store, folder)
        self._added = 0

    async def get(self, facts: list[Any], name: str, kind: type[T]) -> T | None:
        if not self._cache.cap:
            return None
        return await self._items.get(f"{digest(ITEM_VERSION, facts)}/{name}", kind)

    async def put(self, facts: list[Any], name: str, item: Any) -> None:
        if self._added < self._cache.cap:
            added = await self._items.put(f"{digest(ITEM_VERSION, facts)}/{name}", item)
            self._added += added
            self._cache.size += added
