"""Turns one version of one file into exactly one job.

A watcher reads the file's record, *then* looks at the file, then swaps the record if nobody else
has. So a record only ever moves to a version that was there later, whatever order listings and
events arrive in, and no clock is trusted. The job's idempotency key comes from the record, so any
watcher may finish what a dead one began.
"""

from __future__ import annotations

import logging
import os
import secrets
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from reelmill.ingest.folder_options import FolderOptions, folder_of
from reelmill.ingest.inbox import Drop, Inbox
from reelmill.ingest.options_file import BrokenOptions
from reelmill.ingest.versions import FORMAT_VERSION, State, VersionRecord, Versions, VersionSnapshot
from reelmill.tasks.idempotency import accept_once
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.spec import JobSpec, parse_spec
from reelmill.tasks.storage.sidecars import is_sidecar

log = logging.getLogger(__name__)
AGAIN = 0.05  # seconds until a file that changed under us is looked at again


def outbox_kind(versions: Versions) -> str:
    return f"watch-{versions.id}"


class Intake:
    def __init__(
        self, service: JobService, inbox: Inbox, versions: Versions, with_retries: Retrier
    ) -> None:
        self._service, self._inbox, self._versions = service, inbox, versions
        self._with_retries = with_retries

    def offer(self, key: str, options: FolderOptions) -> float | BrokenOptions:
        """Gives 0 when the file is dealt with, else the seconds until it should be offered again.

        Raises `Unavailable` when the inbox or the store fails.
        """
        fields = options.of(folder_of(key))
        if isinstance(fields, BrokenOptions):
            return fields
        snapshot = self._with_retries(self._versions.read, key)
        if (drop := self._inbox.look(key)) is None:
            return 0
        if (taken := snapshot.taken) and taken.version == drop.version:
            return self._submit(drop, snapshot, _spec(fields)) if taken.state == "noted" else 0
        if seconds := self._inbox.unsettled(drop):
            return seconds
        spec = _spec(fields)
        state: State = "passed" if is_sidecar(key, spec.resolved_task) else "noted"
        fresh = VersionRecord(FORMAT_VERSION, drop.mark, drop.version, secrets.token_hex(8), state)
        if not (noted := self._with_retries(self._versions.swap, key, snapshot, fresh)):
            return AGAIN
        if taken and taken.job and taken.state == "submitted":  # nobody would get its result
            self._with_retries(self._service.ledger.cancel, taken.job)
        return self._submit(drop, noted, spec) if state == "noted" else 0

    def _submit(self, drop: Drop, noted: VersionSnapshot, spec: JobSpec) -> float:
        assert noted.taken
        if (staged := self._inbox.stage(drop, self._service)) is None:
            return AGAIN
        kind, turn = outbox_kind(self._versions), noted.taken.turn
        replies = {kind: {"key": quote(os.fsencode(drop.key)), "turn": turn}}
        once = f"{kind}-{turn}"
        job_id = self._with_retries(accept_once, self._service, once, spec, staged, replies=replies)
        submitted = replace(noted.taken, state="submitted", job=job_id)
        if self._with_retries(self._versions.swap, drop.key, noted, submitted):
            log.info("watch.submitted", extra={"key": drop.key, "job": job_id})
        return 0


def _spec(fields: dict[str, Any]) -> JobSpec:
    return parse_spec({**fields, "input": "any"})
