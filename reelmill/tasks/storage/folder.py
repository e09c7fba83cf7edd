"""A store in a local or mounted folder."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.nonce import nonce
from reelmill.tasks.storage.entry import Entry


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def put(self, key: str, data: bytes, *, replace: bool = False) -> bool:
        return self._write(key, io.BytesIO(data), replace)

    def put_stream(self, key: str, stream: BinaryIO) -> None:
        self._write(key, stream, replace=True)

    def put_file(self, key: str, path: Path) -> None:
        """On the same file system this is a hard link, which costs no space."""
        target = self._path(key)
        with self._disk():
            self._make_folder(target.parent)
            try:
                os.link(path.resolve(), target)
                _sync(target.parent)
            except OSError:
                with path.open("rb") as stream:
                    self._write(key, stream, replace=True)
                shutil.copystat(path, target)

    def copy(self, source: str, key: str) -> bool:
        if found := self._path(source).is_file():
            self.put_file(key, self._path(source))
        return found

    def get(self, key: str) -> bytes | None:
        with self._disk(), contextlib.suppress(FileNotFoundError):
            return self._path(key).read_bytes()
        return None

    def size(self, key: str) -> int | None:
        with self._disk(), contextlib.suppress(FileNotFoundError):
            return self._path(key).stat().st_size
        return None

    def open_range(self, key: str, byte_range: range) -> BinaryIO:
        if not byte_range:
            return io.BytesIO()
        with self._disk():
            file = self._path(key).open("rb")
            file.seek(byte_range.start)
            return file

    def as_file(self, key: str, scratch: Path) -> Path | None:
        with self._disk():
            return self._path(key) if self._path(key).is_file() else None

    def delete(self, key: str) -> None:
        with self._disk(), contextlib.suppress(FileNotFoundError):
            if key.endswith("/"):
                shutil.rmtree(self._path(key))
            else:
                self._path(key).unlink()

    def entries(self, prefix: str) -> Iterator[Entry]:
        for folder, _, names in os.walk(self._path(prefix)):
            for path in (Path(folder, name) for name in names):
                with self._disk(), contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    yield Entry(
                        path.relative_to(self.root).as_posix(), status.st_size, status.st_mtime
                    )

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/") or not key.strip("./"):
            raise ValueError(f"the key {key!r} does not lie inside the store")
        return self.root / key

    def _write(self, key: str, stream: BinaryIO, replace: bool) -> bool:
        target = self._path(key)
        draft = target.with_name(f".{nonce()}.part")
        with self._disk():
            self._make_folder(target.parent)
            try:
                _fill(draft, stream)
                placed = _place(draft, target, replace)
            finally:
                draft.unlink(missing_ok=True)
            _sync(target.parent)
        return placed

    def _make_folder(self, folder: Path) -> None:
        try:
            folder.mkdir()
        except FileNotFoundError:
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
        except OSError:
            if folder.is_dir():
                return
            raise
        _sync(folder.parent)

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"the folder {self.root} cannot be used: {error.strerror}") from error


def _fill(draft: Path, stream: BinaryIO) -> None:
    """Without `open`, whose three more system calls each hand the interpreter to another thread."""
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        while chunk := memoryview(stream.read(1 << 20)):
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _place(draft: Path, target: Path, replace: bool) -> bool:
    if not replace:
        try:
            os.link(draft, target)  # fails if the target exists, in one step
            return True
        except OSError:  # it exists, or this file system has no hard links
            if target.exists():
                return False
    draft.replace(target)
    return True


def _sync(folder: Path) -> None:
    with contextlib.suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
