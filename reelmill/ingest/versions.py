"""A record in Redis, for each watched file, of its latest version and that version's job.

A record outlives its job, so a file does not run again when the job expires.
"""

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
from reelmill.tasks.storage.entry import Entry

FORMAT_VERSION = 1

State = Literal[
    "noted",  # needs a job, which any watcher may submit
    "submitted",
    "succeeded",  # and its outputs are written
    "failed",  # and its .error.json is written
    "passed",  # needs no job
]


class VersionRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    fingerprint: str = msgspec.field(name="mark")  # `Entry.fingerprint`, which a listing shows
    version: str  # see `version_of`
    # Random, and new at each change, so that a restored version differs from its first appearance.
    token: str = msgspec.field(name="turn")
    state: State
    job: str | None = None


class VersionSnapshot(NamedTuple):
    record: VersionRecord | None
    stored: str  # the JSON that Redis held, for `compare_and_swap`


class VersionRecords:
    """The records of one inbox and destination, which all watchers of that pair share."""

    def __init__(self, ledger: Ledger, inbox_url: str, destination_url: str) -> None:
        self.id = hashlib.sha256(os.fsencode(f"{inbox_url}\0{destination_url}")).hexdigest()[:16]
        self.redis_key = f"{ledger.prefix}watch:{self.id}"
        self.delivery_kind = f"watch-{self.id}"  # names this pair's outbox in the ledger
        self._redis = ledger.redis
        self._url = ledger.settings.redis_url
        script = resources.files(__package__) / "lua" / "compare_and_swap.lua"
        self._compare_and_swap = self._redis.register_script(script.read_text())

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

    def compare_and_swap(
        self, key: str, expected: VersionSnapshot, record: VersionRecord
    ) -> VersionSnapshot | None:
        """Store `record`. None if another watcher has changed it since `expected` was read."""
        text = msgspec.json.encode(record).decode()
        arguments: list[bytes | str] = [os.fsencode(key), expected.stored, text]
        with redis_errors(self._url):
            swapped = self._compare_and_swap([self.redis_key], arguments)
        return VersionSnapshot(record, text) if swapped else None


def version_of(entry: Entry) -> str:
    return entry.version_id or entry.fingerprint


_DECODER = msgspec.json.Decoder(VersionRecord)


def _decode(text: str) -> VersionRecord:
    try:
        record = _DECODER.decode(text)
    except msgspec.ValidationError:
        record = None
    if record is None or record.format > FORMAT_VERSION:
        raise InvalidSettings(
            "a newer release of Reelmill has watched this folder: upgrade this one"
        )
    return record
