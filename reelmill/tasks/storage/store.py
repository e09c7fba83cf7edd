"""Where bytes are kept: a folder or an S3 prefix, behind one protocol."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from reelmill.tasks.storage.entry import Entry
from reelmill.tasks.storage.folder import FolderStore


class Store(Protocol):
    """Keys are relative and use slashes. A write is whole or absent, and durable once it returns.

    Methods raise `Unavailable` in an outage or on a full disk.
    """

    url: str

    def put(self, key: str, data: bytes, *, replace: bool = False) -> bool:
        """False when the key exists and `replace` is off."""

    def put_stream(self, key: str, stream: BinaryIO) -> None:
        """Needs only `read`, and holds a bounded part of the stream in memory."""

    def put_file(self, key: str, path: Path) -> None: ...

    def copy(self, source: str, key: str) -> bool:
        """False when there is no such source."""

    def get(self, key: str) -> bytes | None: ...

    def size(self, key: str) -> int | None:
        """In bytes. None when there is no such key."""

    def open_range(self, key: str, byte_range: range) -> BinaryIO:
        """A stream that starts at the range and may go on beyond its end. The caller closes it."""

    def as_file(self, key: str, scratch: Path) -> Path | None:
        """The object as a local file: in place if it is one, else downloaded to `scratch`."""

    def delete(self, key: str) -> None:
        """A key that ends in a slash takes everything below it."""

    def entries(self, prefix: str) -> Iterator[Entry]:
        """Everything below a key that ends in a slash."""


def open_store(url: str) -> Store:
    if url.startswith("s3://"):
        from reelmill.tasks.storage.s3 import S3Store

        return S3Store(url)
    return FolderStore(Path(url).expanduser().absolute())
