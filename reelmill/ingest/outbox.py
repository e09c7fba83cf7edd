"""Where outputs go. A file is replaced only if it is still the one that the writer saw."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from botocore.exceptions import ClientError

from reelmill.tasks.errors import InvalidSpec, Unavailable
from reelmill.tasks.formats.file_formats import ERROR_EXTENSION
from reelmill.tasks.storage import listing
from reelmill.tasks.storage.folder import FolderStore
from reelmill.tasks.storage.pinning import printable
from reelmill.tasks.storage.s3 import s3_client, s3_errors, split_url, status_of

LOCK_SECONDS = 5


class Outbox(Protocol):
    """Methods raise `Unavailable` in an outage."""

    url: str  # ends in a slash

    def check(self) -> None:
        """Raises `InvalidSpec` when the address is wrong."""

    def can_name(self, key: str) -> bool:
        """Whether this input's key, with any extension of ours, is a valid name here."""

    def tags(self, key: str, extensions: Sequence[str]) -> dict[str, str]:
        """For each of these outputs that exists, something that changes when it is replaced."""

    def put(self, name: str, data: bytes, media_type: str, tag: str | None) -> bool:
        """False when the file no longer has this tag. None stands for no file."""

    def delete(self, name: str, tag: str) -> bool: ...


class S3Outbox:
    def __init__(self, url: str) -> None:
        self.url = listing.as_prefix(url)
        self._bucket, self._prefix = split_url(self.url)

    def check(self) -> None:
        listing.check_listable(self.url, "--to")

    def can_name(self, key: str) -> bool:
        return len(self._at(key + ERROR_EXTENSION)["Key"].encode()) <= 1024

    def tags(self, key: str, extensions: Sequence[str]) -> dict[str, str]:
        url = f"{self.url}{printable(key)}."
        found, token = listing.list_page(url, Delimiter="/")
        while token:
            page, token = listing.list_page(url, Delimiter="/", ContinuationToken=token)
            found += page
        return {f".{item.key}": item.etag for item in found if f".{item.key}" in extensions}

    def put(self, name: str, data: bytes, media_type: str, tag: str | None) -> bool:
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        if media_type.startswith("text/"):
            media_type += "; charset=utf-8"
        with self._unless_changed():
            s3_client().put_object(**self._at(name), Body=data, ContentType=media_type, **condition)
            return True
        return False

    def delete(self, name: str, tag: str) -> bool:
        with self._unless_changed():
            try:
                s3_client().delete_object(**self._at(name), IfMatch=tag)
            except ClientError as error:
                if status_of(error) != 501:  # a server without conditional deletes
                    raise
                s3_client().delete_object(**self._at(name))
            return True
        return False

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + printable(name)}

    @contextlib.contextmanager
    def _unless_changed(self) -> Iterator[None]:
        with s3_errors(self.url):
            try:
                yield
            except ClientError as error:
                if status_of(error) not in (404, 409, 412):
                    raise


class FolderOutbox:
    def __init__(self, root: Path) -> None:
        self._root, self._store = root, FolderStore(root)
        self.url = listing.as_prefix(str(root))

    def check(self) -> None:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidSpec(f"--to: {self._root}: {error.strerror}", "--to") from None
        if not os.access(self._root, os.W_OK):
            raise InvalidSpec(f"--to: {self._root} cannot be written", "--to")

    def can_name(self, key: str) -> bool:
        parts = os.fsencode(key + ERROR_EXTENSION).split(b"/")
        return "\0" not in key and all(0 < len(part) <= 255 for part in parts)

    def tags(self, key: str, extensions: Sequence[str]) -> dict[str, str]:
        with self._disk():
            return {each: tag for each in extensions if (tag := self._tag(key + each))}

    def put(self, name: str, data: bytes, media_type: str, tag: str | None) -> bool:
        with self._locked(name):
            return self._tag(name) == tag and self._store.put(name, data, replace=True)

    def delete(self, name: str, tag: str) -> bool:
        with self._locked(name):
            if same := self._tag(name) == tag:
                self._store.delete(name)
            return same

    def _tag(self, name: str) -> str | None:
        try:
            status = (self._root / name).lstat()
        except FileNotFoundError:
            return None
        return f"{status.st_ino}:{status.st_mtime_ns}"

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        """Makes the comparison and the write one step, where the file system can lock a folder."""
        folder, deadline = (self._root / name).parent, time.monotonic() + LOCK_SECONDS
        with self._disk(), contextlib.ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            while _is_held(descriptor):
                if time.monotonic() > deadline:
                    raise Unavailable(f"another process holds the lock on {folder}")
                time.sleep(0.005)
            yield

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"{self._root} cannot be written: {error.strerror}") from error


def _is_held(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
