"""An inbox in a local or mounted folder."""

from __future__ import annotations

import itertools
import logging
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from reelmill.ingest.inbox import Drop
from reelmill.tasks.errors import InvalidSpec, Unavailable
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService, Staged
from reelmill.tasks.storage.listing import as_prefix, is_hidden

log = logging.getLogger(__name__)
PAGE = 1000


class FolderInbox:
    """Links are not followed: whoever may drop a file could otherwise name any of the server's."""

    def __init__(self, root: Path, settle_seconds: float) -> None:
        self._root, self._settle_seconds = root, settle_seconds
        self.url = as_prefix(str(root))
        self._first_seen: dict[str, tuple[str, float]] = {}
        self._passed_over: set[str] = set()

    def check(self) -> None:
        try:
            os.scandir(self._root).close()
        except OSError as error:
            raise InvalidSpec(f"FOLDER: {self._root}: {error.strerror}", "FOLDER") from None

    def pages(self, folder: str, with_retries: Retrier) -> Iterator[dict[str, str]]:
        files = self._walk(folder)
        while page := dict(itertools.islice(files, PAGE)):
            yield page

    def _walk(self, top: str) -> Iterator[tuple[str, str]]:
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                names = sorted(path.name for path in (self._root / folder).iterdir())
            except OSError as error:
                self._pass_over(folder, str(error.strerror))
                continue
            for key in (folder + name for name in names if not is_hidden(name)):
                try:
                    status = (self._root / key).lstat()
                except FileNotFoundError:
                    continue
                except OSError as error:
                    self._pass_over(key, str(error.strerror))
                    continue
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{key}/")
                elif stat.S_ISREG(status.st_mode):
                    yield key, _mark(status)
                else:
                    self._pass_over(key, "it is a link or a special file")

    def _pass_over(self, key: str, why: str) -> None:
        if key not in self._passed_over:
            self._passed_over.add(key)
            log.warning("watch.passed_over", extra={"key": key, "reason": why})

    def look(self, key: str) -> Drop | None:
        path = self._root / key
        try:
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and path.resolve() == path:
                return Drop(key, _mark(status), _mark(status))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise Unavailable(f"{path} cannot be read: {error.strerror}") from error
        self._first_seen.pop(key, None)
        return None

    def unsettled(self, drop: Drop) -> float:
        """Judged by our own clock: a file's time may be a camera's, or another machine's."""
        now = time.monotonic()
        mark, since = self._first_seen.get(drop.key, ("", now))
        if mark != drop.mark:
            since = now
        if (left := self._settle_seconds - (now - since)) > 0:
            self._first_seen[drop.key] = drop.mark, since
            return left
        self._first_seen.pop(drop.key, None)
        return 0

    def read(self, key: str, limit: int) -> bytes | None:
        path = self._root / key
        try:
            if path.is_symlink():
                raise PermissionError(0, "it is a link, and links are not followed")
            if not path.is_file():
                return None
            with path.open("rb") as file:
                return file.read(limit)
        except PermissionError:
            raise
        except OSError as error:
            raise Unavailable(f"{path} cannot be read: {error.strerror}") from error

    def stage(self, drop: Drop, service: JobService) -> Staged | None:
        staged = service.stage(str(self._root / drop.key))
        if self.look(drop.key) == drop:
            return staged
        service.discard(staged)
        return None


def _mark(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"
