"""Turns one version of one file into exactly one job.

A watcher reads the file's record, *then* stats the file, then replaces the record if nobody else
has. So a record only ever moves to a version that existed later, whatever order listings and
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

from reelmill.ingest.inbox import Inbox
from reelmill.ingest.options_file import spec_of
from reelmill.ingest.versions import (
    FORMAT_VERSION,
    VersionRecord,
    VersionRecords,
    VersionSnapshot,
    version_of,
)
from reelmill.tasks.idempotency import accept_once
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService
from reelmill.tasks.spec import JobSpec
from reelmill.tasks.storage.entry import Entry
from reelmill.tasks.storage.ignored_files import is_sidecar

log = logging.getLogger(__name__)

RECHECK_SECONDS = 0.05  # after a file or its record changed while we were submitting it


class Submitter:
    def __init__(
        self, service: JobService, inbox: Inbox, versions: VersionRecords, with_retries: Retrier
    ) -> None:
        self._service = service
        self._inbox = inbox
        self._versions = versions
        self._with_retries = with_retries

    def submit_if_new(self, key: str, options: dict[str, Any]) -> float:
        """Returns 0 when the file is dealt with, else the seconds until it should be tried again.

        Raises `Unavailable` when the inbox or the store fails.
        """
        snapshot = self._with_retries(self._versions.read, key)
        previous = snapshot.record
        if (entry := self._inbox.stat(key)) is None:
            return 0
        if previous and previous.version == version_of(entry):
            needs_job = previous.state == "noted"
            return self._submit(entry, snapshot, spec_of(options)) if needs_job else 0
        if seconds := self._inbox.seconds_until_settled(entry):
            return seconds

        spec = spec_of(options)
        record = VersionRecord(
            format=FORMAT_VERSION,
            fingerprint=entry.fingerprint,
            version=version_of(entry),
            token=secrets.token_hex(8),
            state="passed" if is_sidecar(key, spec.resolved_task) else "noted",
        )
        swapped = self._with_retries(self._versions.compare_and_swap, key, snapshot, record)
        if swapped is None:
            return RECHECK_SECONDS
        if previous and previous.job and previous.state == "submitted":
            self._with_retries(self._service.ledger.cancel, previous.job)  # its result is obsolete
        return self._submit(entry, swapped, spec) if record.state == "noted" else 0

    def _submit(self, entry: Entry, snapshot: VersionSnapshot, spec: JobSpec) -> float:
        record = snapshot.record
        assert record
        if (staged := self._inbox.stage(entry, self._service)) is None:
            return RECHECK_SECONDS
        kind = self._versions.delivery_kind
        replies = {kind: {"key": quote(os.fsencode(entry.key)), "turn": record.token}}
        idempotency_key = f"{kind}-{record.token}"
        job_id = self._with_retries(
            accept_once, self._service, idempotency_key, spec, staged, replies=replies
        )
        submitted = replace(record, state="submitted", job=job_id)
        if self._with_retries(self._versions.compare_and_swap, entry.key, snapshot, submitted):
            log.info("watch.submitted", extra={"key": entry.key, "job": job_id})
        return 0
