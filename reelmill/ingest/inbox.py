"""Where recordings are dropped. Nothing here can change or delete one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from reelmill.tasks.ledger.records import Source
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService, Staged


class Drop(NamedTuple):
    """A file as it is right now."""

    key: str
    mark: str  # what a listing shows of this version
    version: str
    source: Source | None = None  # of an object; a local file is pinned when it is staged


class Inbox(Protocol):
    """Keys are relative and use slashes. Methods raise `Unavailable` in an outage."""

    url: str  # ends in a slash

    def check(self) -> None:
        """Raises `InvalidSpec` when the address is wrong."""

    def pages(self, folder: str, with_retries: Retrier) -> Iterator[dict[str, str]]:
        """The key and mark of each file below `folder`, which is empty or ends in a slash."""

    def look(self, key: str) -> Drop | None:
        """None when it is gone, or is no file."""

    def unsettled(self, drop: Drop) -> float:
        """Seconds until the file counts as whole, if it does not change meanwhile."""

    def read(self, key: str, limit: int) -> bytes | None:
        """At most `limit` bytes. Raises `PermissionError` when we may not."""

    def stage(self, drop: Drop, service: JobService) -> Staged | None:
        """None when the file has changed since it was looked at."""
