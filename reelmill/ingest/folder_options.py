"""The job options of a folder: the command line's, then each `reelmill.toml` on the way down."""

from __future__ import annotations

import threading
from typing import Any

from reelmill.ingest.inbox import Inbox
from reelmill.ingest.options_file import MAX_BYTES, BrokenOptions, read_options

# The first that exists counts. Phones and Notepad produce the other two.
NAMES = ("reelmill.toml", "Reelmill.toml", "reelmill.toml.txt")


def folder_of(key: str) -> str:
    return key[: key.rfind("/") + 1]


def is_options_file(key: str) -> bool:
    return key.rpartition("/")[2] in NAMES


class FolderOptions:
    """Reads each file once. Make it after the listing that it serves, and it is no older."""

    def __init__(self, inbox: Inbox, defaults: dict[str, Any]) -> None:
        self._inbox, self._defaults = inbox, defaults
        self._known: dict[str, dict[str, Any] | BrokenOptions] = {}
        self._reading = threading.Lock()

    def of(self, folder: str) -> dict[str, Any] | BrokenOptions:
        above = self.of(folder_of(folder[:-1])) if folder else self._defaults
        if isinstance(above, BrokenOptions):
            return above
        with self._reading:
            if folder not in self._known:
                self._known[folder] = self._read(folder, above)
            return self._known[folder]

    def _read(self, folder: str, above: dict[str, Any]) -> dict[str, Any] | BrokenOptions:
        for key in (folder + name for name in NAMES):
            try:
                if (data := self._inbox.read(key, MAX_BYTES + 1)) is not None:
                    return read_options(key, data, above)
            except PermissionError as error:
                return BrokenOptions(key, None, f"cannot be read: {error.strerror}")
            except BrokenOptions as error:
                return error
        return above
