"""Tells whoever wrote a broken `reelmill.toml`, who may see the outbox but not our log."""

from __future__ import annotations

import logging
import threading

import msgspec

from reelmill.ingest.folder_options import NAMES, FolderOptions, folder_of
from reelmill.ingest.inbox import Inbox
from reelmill.ingest.options_file import BrokenOptions
from reelmill.ingest.outbox import Outbox
from reelmill.ingest.versions import FORMAT_VERSION, State, VersionRecord, Versions
from reelmill.tasks.errors import Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION
from reelmill.tasks.retry import Retrier
from reelmill.tasks.storage.pinning import printable

log = logging.getLogger(__name__)


class OptionsErrors:
    def __init__(
        self, inbox: Inbox, outbox: Outbox, versions: Versions, with_retries: Retrier
    ) -> None:
        self._inbox, self._outbox, self._versions = inbox, outbox, versions
        self._with_retries, self._writing = with_retries, threading.Lock()
        self.standing: dict[str, str] = {}  # an options file's key -> what is wrong with it

    def check(self, key: str, options: FolderOptions) -> None:
        """Write or take back the complaint about an options file that is new, changed or gone."""
        snapshot, drop = self._with_retries(self._versions.read, key), self._inbox.look(key)
        if drop is None and snapshot.taken is None and key not in self.standing:
            return
        found = options.of(folder_of(key))
        if isinstance(found, BrokenOptions):
            self.make(found)
            if found.name != key:
                return  # one further up is broken, so this one has not been read
        else:
            self._take_back(key)
        state: State = "failed" if isinstance(found, BrokenOptions) else "passed"
        mark = drop.mark if drop else ""
        self._with_retries(
            self._versions.swap, key, snapshot, VersionRecord(FORMAT_VERSION, mark, mark, "", state)
        )

    def make(self, broken: BrokenOptions) -> None:
        """Once, however many files wait for it."""
        with self._writing:
            if self.standing.get(broken.name) != (message := printable(str(broken))):
                self._write(broken, message)

    def _write(self, broken: BrokenOptions, message: str) -> None:
        log.error("watch.broken_options", extra={"reason": f"{message}; files below it wait"})
        error = {"code": "invalid_options", "message": message, "line": broken.line}
        data = msgspec.json.encode({"status": "failed", "error": error}) + b"\n"
        name, tag = self._report_of(broken.name)
        if self._outbox.can_name(broken.name):
            self._outbox.put(name, data, "application/json", tag)
        self.standing[broken.name] = message

    def _take_back(self, key: str) -> None:
        name, tag = self._report_of(key)
        if tag and not self._outbox.delete(name, tag):
            raise Unavailable(f"another watcher is writing {name}")
        self.standing.pop(key, None)

    def _report_of(self, key: str) -> tuple[str, str | None]:
        stem = folder_of(key) + NAMES[0]
        tags = self._outbox.tags(stem, [ERROR_EXTENSION]) if self._outbox.can_name(key) else {}
        return stem + ERROR_EXTENSION, tags.get(ERROR_EXTENSION)
