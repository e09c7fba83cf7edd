"""Reads a part of a stored object, so that a seek in a long video does not fetch all of it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.storage.folder import FolderStore
from reelmill.tasks.storage.store import Store

Reader = IO[bytes]


def size_of(store: Store, key: str) -> int | None:
    """None when there is no such object."""
    if isinstance(store, FolderStore):
        with _disk(store), contextlib.suppress(FileNotFoundError):
            return (store.root / key).stat().st_size
        return None
    from reelmill.tasks.storage import s3

    with s3.s3_errors(store.url):
        try:
            return int(s3.s3_client().head_object(**_object(store, key))["ContentLength"])
        except s3.ClientError as error:
            if s3.status_of(error) != 404:
                raise
    return None


def open_range(store: Store, key: str, part: range) -> Reader:
    """The reader starts at the part, and may go on beyond it."""
    if not part:
        return io.BytesIO()
    if isinstance(store, FolderStore):
        with _disk(store):
            file = (store.root / key).open("rb")
            file.seek(part.start)
            return file
    from reelmill.tasks.storage import s3

    with s3.s3_errors(store.url):
        span = f"bytes={part.start}-{part.stop - 1}"
        return s3.s3_client().get_object(**_object(store, key), Range=span)["Body"]


def _object(store: Any, key: str) -> dict[str, str]:
    return {"Bucket": store.bucket, "Key": store.prefix + key}


@contextlib.contextmanager
def _disk(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the folder {store.url} cannot be used: {error.strerror}") from error
