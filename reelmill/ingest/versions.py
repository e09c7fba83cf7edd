"""Which version of each file was last taken up. A record outlives its job."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from importlib import resources
from typing import Literal, NamedTuple

import msgspec

from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.ledger.connection import redis_errors
from reelmill.tasks.ledger.ledger import Ledger

FORMAT_VERSION = 1

State = Literal[
    "noted",  # a job is owed; any watcher may submit it
    "submitted",
    "succeeded",  # and its outputs are written
    "failed",  # and its .error.json is written
    "passed",  # needs no job
]


class VersionRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    mark: str  # what a listing shows of this version
    version: str
    turn: (
        str  # drawn anew for each version, so that one that comes back is told from its first stay
    )
    state: State
    job: str | None = None


class VersionSnapshot(NamedTuple):
    taken: VersionRecord | None
    stored: str  # as Redis holds it


class Versions:
    """The records of one pair of folders, which all watchers of that pair share."""

    def __init__(self, ledger: Ledger, inbox_url: str, outbox_url: str) -> None:
        self.id = hashlib.sha256(os.fsencode(f"{inbox_url}\0{outbox_url}")).hexdigest()[:16]
        self.redis_key = f"{ledger.prefix}watch:{self.id}"
        self._redis, self._url = ledger.redis, ledger.settings.redis_url
        script = resources.files(__package__) / "lua" / "swap.lua"
        self._swap = self._redis.register_script(script.read_text())

    def read(self, key: str) -> VersionSnapshot:
        return self.read_many([key])[0]

    def read_many(self, keys: Sequence[str]) -> list[VersionSnapshot]:
        if not keys:
            return []
        with redis_errors(self._url):
            texts = self._redis.hmget(self.redis_key, [os.fsencode(key) for key in keys])
        return [
            VersionSnapshot(_decode(str(text)), str(text)) if text else VersionSnapshot(None, "")
            for text in texts
        ]

    def swap(self, key: str, read: VersionSnapshot, taken: VersionRecord) -> VersionSnapshot | None:
        """None when another watcher has changed the record since it was read."""
        text = msgspec.json.encode(taken).decode()
        with redis_errors(self._url):
            swapped = self._swap([self.redis_key], [os.fsencode(key), read.stored, text])
        return VersionSnapshot(taken, text) if swapped else None


_DECODER = msgspec.json.Decoder(VersionRecord)


def _decode(text: str) -> VersionRecord:
    try:
        taken = _DECODER.decode(text)
    except msgspec.ValidationError:
        taken = None
    if taken is None or taken.format > FORMAT_VERSION:
        raise InvalidSettings(
            "a newer release of Reelmill has watched this folder: upgrade this one"
        )
    return taken
