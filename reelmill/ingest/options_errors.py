"""Reports an invalid `reelmill.toml` in the destination, since its author may not see our log."""

from __future__ import annotations

import logging
import threading

import msgspec

from reelmill.ingest.destination import Destination
from reelmill.ingest.folder_options import OPTIONS_FILE_NAMES, FolderOptions, folder_of
from reelmill.ingest.inbox import Inbox
from reelmill.ingest.options_file import InvalidOptionsFile
from reelmill.ingest.versions import FORMAT_VERSION, VersionRecord, VersionRecords
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION
from reelmill.tasks.retry import Retrier
from reelmill.tasks.storage.pinning import printable

log = logging.getLogger(__name__)


class OptionsErrors:
    def __init__(
        self,
        inbox: Inbox,
        destination: Destination,
        versions: VersionRecords,
        with_retries: Retrier,
    ) -> None:
        self._inbox = inbox
        self._destination = destination
        self._versions = versions
        self._with_retries = with_retries
        self._lock = threading.Lock()
        self.reported: dict[str, str] = {}  # an options file's key -> what is wrong with it

    def check(self, key: str, options: FolderOptions) -> None:
        """Write or remove the error file of an options file that is new, changed or gone."""
        snapshot = self._with_retries(self._versions.read, key)
        entry = self._inbox.stat(key)
        if entry is None and snapshot.record is None and key not in self.reported:
            return
        outcome = options.of(folder_of(key))
        if isinstance(outcome, InvalidOptionsFile):
            self.report(outcome)
            if outcome.key != key:
                return  # one further up is invalid, so this one has not been read
        else:
            self._remove_error_file(key)
        fingerprint = entry.fingerprint if entry else ""
        record = VersionRecord(
            format=FORMAT_VERSION,
            fingerprint=fingerprint,
            version=fingerprint,
            token="",
            state="failed" if isinstance(outcome, InvalidOptionsFile) else "passed",
        )
        self._with_retries(self._versions.compare_and_swap, key, snapshot, record)

    def report(self, error: InvalidOptionsFile) -> None:
        """Log the error and write its file, once, however many recordings wait for it."""
        message = printable(str(error))
        with self._lock:
            if self.reported.get(error.key) != message:
                self._write_error_file(error, message)
                self.reported[error.key] = message

    def _write_error_file(self, error: InvalidOptionsFile, message: str) -> None:
        log.error("watch.broken_options", extra={"reason": f"{message}; files below it wait"})
        details = {"code": "invalid_options", "message": message, "line": error.line}
        data = msgspec.json.encode({"status": "failed", "error": details}) + b"\n"
        if self._destination.can_hold_outputs_of(error.key):
            name, etag = self._error_file(error.key)
            self._destination.store.put_if_match(name, data, "application/json", etag)

    def _remove_error_file(self, key: str) -> None:
        if self._destination.can_hold_outputs_of(key):
            name, etag = self._error_file(key)
            if etag and not self._destination.store.delete_if_match(name, etag):
                raise Unavailable(f"another watcher is writing {name}")
        self.reported.pop(key, None)

    def _error_file(self, key: str) -> tuple[str, str | None]:
        """Its name, which is the same for each spelling of the options file, and its etag."""
        stem = folder_of(key) + OPTIONS_FILE_NAMES[0]
        etags = self._destination.store.etags(stem, [ERROR_EXTENSION])
        return stem + ERROR_EXTENSION, etags.get(ERROR_EXTENSION)
