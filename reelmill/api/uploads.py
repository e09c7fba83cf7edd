"""Reads a multipart form. Its `file` flows into the store as it arrives."""

from __future__ import annotations

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator, Callable
from typing import Any, BinaryIO, NamedTuple, cast

import multipart

from reelmill.api.errors import HttpError
from reelmill.api.request import MAX_SPEC_BYTES, Call
from reelmill.tasks.errors import InvalidSpec, Unavailable
from reelmill.tasks.service import Staged

FORM = "multipart/form-data"
MAX_PARTS = 64

Fields = dict[str, list[bytes]]


class Form(NamedTuple):
    fields: Fields
    file: Staged


@contextlib.asynccontextmanager
async def receiving(call: Call, preview: Callable[[Fields], object]) -> AsyncIterator[Form]:
    """`preview` sees the fields that precede the file, and raises to spare us storing it.

    Accept the job inside the block: the file is removed if the block refuses it.
    """
    parts, fields, staged, room = _Parts(call), Fields(), None, MAX_SPEC_BYTES
    try:
        while part := await parts.next():
            if part.name != "file":
                value = await parts.read(room + 1)
                if (room := room - len(value)) < 0:
                    reason = f"{part.name}: is too large; a recording goes in the part `file`"
                    raise HttpError(413, "too_large", reason, part.name)
                fields.setdefault(part.name, []).append(value)
            elif staged:
                raise InvalidSpec("file: a job takes one file", "file")
            else:
                await call.run(preview, fields)
                staged = await _store(call, parts, part.filename or "")
        if staged is None:
            raise InvalidSpec("file: the form has no part of this name", "file")
        yield Form(fields, staged)
    except Exception as error:
        # After `Unavailable` the job may exist. If it does not, a worker's sweep removes the file.
        if staged and not isinstance(error, Unavailable):
            await call.run(call.service.discard, staged, slow=True)
        raise


async def _store(call: Call, parts: _Parts, name: str) -> Staged:
    loop = asyncio.get_running_loop()
    file = cast(BinaryIO, _Blocking(parts, loop, call.app_state.settings.max_input_bytes))
    return await loop.run_in_executor(
        call.app_state.upload_threads, call.service.stage_stream, file, name
    )


class _Parts:
    def __init__(self, call: Call) -> None:
        self._events = self._parse(call)
        self._rest, self._inside = b"", False

    async def next(self) -> Any:
        """The next part's headers, or None. The part before it must have been read to its end."""
        part = await anext(self._events, None)
        self._inside = part is not None
        return part

    async def read(self, size: int) -> bytes:
        """Shorter than `size` only at the part's end."""
        data = io.BytesIO()  # unlike a join, it never holds the bytes twice
        while data.tell() < size and (self._rest or self._inside):
            if (chunk := self._rest or await anext(self._events)) is None:
                self._inside = False
            else:
                self._rest = chunk[data.write(chunk[: size - data.tell()]) :]
        return data.getvalue()

    @staticmethod
    async def _parse(call: Call) -> AsyncIterator[Any]:
        if call.media_type != FORM:
            reason = f"Content-Type: must be {FORM}"
            raise HttpError(415, "unsupported_media_type", reason, "Content-Type")
        _, options = multipart.parse_options_header(call.headers["content-type"])
        try:
            boundary = options.get("boundary", "")
            with multipart.PushMultipartParser(boundary, max_segment_count=MAX_PARTS) as parser:
                async for chunk in call.chunks():
                    for event in parser.parse(chunk):
                        yield event
        except multipart.MultipartError as error:
            raise HttpError(400, "malformed", f"the form is malformed: {error}") from None


class _Blocking:
    """The part as a file, for a thread. We read the socket only as fast as the store writes."""

    def __init__(self, parts: _Parts, loop: asyncio.AbstractEventLoop, limit: int) -> None:
        self._parts, self._loop, self._limit, self._size = parts, loop, limit, 0

    def read(self, size: int) -> bytes:
        chunk = asyncio.run_coroutine_threadsafe(self._parts.read(size), self._loop).result()
        self._size += len(chunk)
        if self._size > self._limit:
            reason = f"file: is larger than the limit of {self._limit} bytes"
            raise HttpError(413, "too_large", reason, "file")
        return chunk
