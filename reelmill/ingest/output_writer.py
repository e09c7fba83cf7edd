"""Writes the outputs of ended jobs. They come from the ledger's outbox, so none expires first."""

from __future__ import annotations

import logging
import os
from concurrent.futures import Executor
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from reelmill.ingest.inbox import Inbox
from reelmill.ingest.intake import outbox_kind
from reelmill.ingest.outbox import Outbox
from reelmill.ingest.versions import State, Versions
from reelmill.tasks.errors import InvalidSettings, JobNotFound, Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION, FORMATS, FileFormat
from reelmill.tasks.ledger.records import JobRecord
from reelmill.tasks.result import Status
from reelmill.tasks.retry import Retrier, Stopped
from reelmill.tasks.service import JobService

log = logging.getLogger(__name__)
AT_ONCE = 16
LONGEST_BACK_OFF = 30.0
_ERROR = FORMATS["json"]._replace(extension=ERROR_EXTENSION)
_EXTENSIONS = [format.extension for format in (*FORMATS.values(), _ERROR)]


class OutputWriter:
    def __init__(
        self,
        service: JobService,
        inbox: Inbox,
        outbox: Outbox,
        versions: Versions,
        with_retries: Retrier,
    ) -> None:
        self._service, self._ledger, self._inbox, self._outbox = (
            service,
            service.ledger,
            inbox,
            outbox,
        )
        self._versions, self._kind, self._with_retries = (
            versions,
            outbox_kind(versions),
            with_retries,
        )

    def deliver_due(self, threads: Executor) -> int:
        """One round. Gives how many jobs it took."""
        hold = self._ledger.settings.lease_seconds
        due = self._with_retries(self._ledger.due_deliveries, self._kind, hold, AT_ONCE)
        return len(list(threads.map(self._deliver, due)))

    def _deliver(self, record: JobRecord) -> None:
        if record.info.deliveries[self._kind].status != "pending":
            return
        key = os.fsdecode(unquote_to_bytes(record.definition.replies[self._kind]["key"]))
        try:
            self._bring_up_to_date(key, record)
        except JobNotFound:
            return
        except (Stopped, InvalidSettings):
            raise
        except Exception as error:  # one damaged result must not end the watcher
            tries = record.info.deliveries[self._kind].tries
            delay = min(0.5 * 2 ** min(tries, 9), LONGEST_BACK_OFF)
            facts, unforeseen = {"key": key, "reason": error}, not isinstance(error, Unavailable)
            log.warning("watch.outputs_delayed", extra=facts, exc_info=unforeseen and not tries)
            self._with_retries(
                self._ledger.record_delivery, record, self._kind, "pending", delay, str(error)
            )
        else:
            self._with_retries(self._ledger.record_delivery, record, self._kind, "delivered")

    def _bring_up_to_date(self, key: str, record: JobRecord) -> None:
        if not self._is_current(key, record) or self._input_has_moved_on(key, record):
            # An earlier try may have been cut off after it wrote something.
            if not record.info.deliveries[self._kind].tries:
                return
        elif self._write(key, record) and self._mark_written(key, record):
            return
        elif self._is_current(key, record):
            raise Unavailable("another watcher is writing the same outputs")
        # We were overtaken while we wrote, and may have left a file that the newer result lacks.
        newest = self._current_job(key)
        if newest and newest.info.status.final and not self._input_has_moved_on(key, newest):
            written = self._write(key, newest)
            if not written or not self._is_current(key, newest):
                raise Unavailable("another watcher is writing the same outputs")

    def _write(self, key: str, record: JobRecord) -> bool:
        """Tags are read before the record is, so a write cannot land on a newer result's file."""
        result, formats = self._service.result_of(record), _formats_of(record)
        tags = self._outbox.tags(key, _EXTENSIONS)
        for extension in tags.keys() - {format.extension for format in formats}:
            if not (
                self._is_current(key, record)
                and self._outbox.delete(key + extension, tags[extension])
            ):
                return False
        return all(
            self._is_current(key, record)
            and self._outbox.put(key + extension, render(result), media_type, tags.get(extension))
            for extension, media_type, render in formats
        )

    def _mark_written(self, key: str, record: JobRecord) -> bool:
        state: State = "succeeded" if record.info.status is Status.SUCCEEDED else "failed"
        while (snapshot := self._with_retries(self._versions.read, key)).taken:
            if not self._is_current(key, record) or snapshot.taken.turn != self._turn(record):
                break
            written = replace(snapshot.taken, state=state, job=record.info.id)
            if self._with_retries(self._versions.swap, key, snapshot, written):
                facts = {"key": key, "job": record.info.id, "status": record.info.status}
                log.info("watch.written", extra=facts)
                return True
        return False

    def _is_current(self, key: str, record: JobRecord) -> bool:
        """Neither has a newer version been seen, nor has the job been retried."""
        taken = self._with_retries(self._versions.read, key).taken
        if taken is None or taken.turn != self._turn(record):
            return False
        (now,) = self._with_retries(self._ledger.records, [record.info.id])
        return now is not None and now.info.status.final and now.ending == record.ending

    def _current_job(self, key: str) -> JobRecord | None:
        taken = self._with_retries(self._versions.read, key).taken
        return (
            self._with_retries(self._ledger.records, [taken.job])[0]
            if taken and taken.job
            else None
        )

    def _input_has_moved_on(self, key: str, record: JobRecord) -> bool:
        """A job that failed because its file was overwritten is no news: another will follow."""
        if record.info.error is None or record.info.error.code != "input_changed":
            return False
        taken, drop = self._with_retries(self._versions.read, key).taken, self._inbox.look(key)
        return bool(taken and drop and drop.version != taken.version)

    def _turn(self, record: JobRecord) -> str:
        return str(record.definition.replies[self._kind]["turn"])


def _formats_of(record: JobRecord) -> list[FileFormat]:
    """The JSON comes last, so whoever sees it finds the others."""
    if record.info.status is not Status.SUCCEEDED:
        return [_ERROR]
    transcript = ["srt", "vtt", "text"] if record.info.task == "transcribe" else []
    return [FORMATS[name] for name in ("msgpack", *transcript, "json")]
