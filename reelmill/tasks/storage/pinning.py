"""Pins an input to the version that is there when its job is accepted."""

from __future__ import annotations

import hashlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

from reelmill.tasks.errors import InvalidSpec, Unavailable
from reelmill.tasks.ledger.records import Source
from reelmill.tasks.redaction import public_url
from reelmill.tasks.spec import UPLOAD


def is_path(address: str) -> bool:
    on_the_web = address.lower().startswith(("http://", "https://"))
    return not (on_the_web or address.startswith((UPLOAD, "s3://")))


def printable(path: str | os.PathLike[str]) -> str:
    """A file name need not be UTF-8, but everything that we store is."""
    return os.fsencode(path).decode(errors="backslashreplace")


def file_stamp(path: Path) -> str:
    return stamp_of(path.stat())


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def file_version(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def pin_file(path: Path, max_bytes: int) -> Source:
    """A file that cannot be read here stays unpinned: the worker reads it, or says why not."""
    path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - it leaves "~nobody" alone
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            stamp = file_stamp(path)
            return Source(printable(path), path.as_uri(), file_version(path), stamp)
    except OSError:
        pass
    return Source(printable(path), path.as_uri())


def pin_object(url: str) -> Source:
    """An object that cannot be reached now stays unpinned, so an outage refuses no job."""
    from reelmill.tasks.storage import s3

    bucket, key = s3.split_url(url)
    try:
        with s3.s3_errors(url):
            head = s3.s3_client().head_object(Bucket=bucket, Key=key)
    except Unavailable:
        return Source(url, url)
    if head.get("VersionId") not in (None, "null"):
        return Source(url, url, head["VersionId"])
    return Source(url, url, s3.unversioned(head["ETag"], head["LastModified"]), head["ETag"])


def pin_url(url: str) -> Source:
    return Source(public_url(url), url)


class MeasuredStream:
    """Hashes a stream as it is read, and refuses it past a limit."""

    def __init__(self, stream: BinaryIO, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes
        self._hash = hashlib.sha256()
        self.size = 0

    def read(self, size: int = -1) -> bytes:
        chunk = self._stream.read(size)
        if not isinstance(chunk, bytes | bytearray):
            raise InvalidSpec("input: open the file in binary mode", "input")
        self.size += len(chunk)
        if self.size > self._max_bytes:
            raise InvalidSpec(
                f"input: is larger than the limit of {self._max_bytes} bytes", "input"
            )
        self._hash.update(chunk)
        return chunk

    @property
    def version(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"
