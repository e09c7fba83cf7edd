"""The processes that decode video on the GPU's decoders (NVDEC).

Each serves several files at once, in threads, since a CUDA context takes 0.5 GiB and contexts take
turns on the GPU. So a failure is never blamed on a file: the caller goes on with a CPU decoder.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import math
import socket
import time
from collections.abc import AsyncGenerator
from typing import Any

from reelmill.worker.media.connection import Buffer, Connection, start_process
from reelmill.worker.media.messages import DecodeFailure, DecodeRequest, End, Frames

log = logging.getLogger(__name__)

STREAMS_PER_PROCESS = 8  # more would wait for Python's global lock
RETRY_SECONDS = 600.0  # after a process could not start
_MODULE = "reelmill.worker.media.nvdec_process"


class NvdecError(Exception):
    pass


class NvdecPool:
    def __init__(self, streams: int, stall_seconds: float) -> None:
        self._streams = streams
        self._stall_seconds = stall_seconds
        self._processes = [_Process() for _ in range(math.ceil(streams / STREAMS_PER_PROCESS))]

    @property
    def has_room(self) -> bool:
        return self._with_room() is not None

    async def read(self, request: DecodeRequest) -> AsyncGenerator[Frames | End, None]:
        """Raises `NvdecError` whatever goes wrong."""
        if (process := self._with_room()) is None:
            raise NvdecError("all streams are in use")
        try:
            async with process.connection(self._stall_seconds) as connection:
                connection.send(dataclasses.replace(request, nvdec=True, threads=1))
                while isinstance(reply := await connection.receive(self._stall_seconds), Frames):
                    yield reply
        except (EOFError, OSError) as error:
            raise NvdecError(f"the process crashed or hung: {error!r}") from None
        if isinstance(reply, DecodeFailure):
            raise NvdecError(reply.message)
        yield reply

    async def close(self) -> None:
        await asyncio.gather(*(process.stop() for process in self._processes))

    def _with_room(self) -> _Process | None:
        """The first, so that the others start only when they are needed."""
        if sum(each.streams for each in self._processes) >= self._streams:
            return None
        may_start = all(time.monotonic() >= each.retry_at for each in self._processes)
        usable = (each for each in self._processes if may_start or each.is_running)
        return next((each for each in usable if each.streams < STREAMS_PER_PROCESS), None)


class _Process:
    """It starts when first needed, and again after it has ended."""

    def __init__(self) -> None:
        self.streams = 0
        self.retry_at = -math.inf
        self._process: Any = None
        self._control: socket.socket | None = None
        self._starting = asyncio.Lock()

    @property
    def is_running(self) -> bool:
        return self._control is not None and self._process.returncode is None

    @contextlib.asynccontextmanager
    async def connection(self, stall_seconds: float) -> AsyncGenerator[Connection, None]:
        """To a thread of its own, which ends when the connection closes."""
        self.streams += 1
        try:
            process, control = await self._started(stall_seconds)
            buffer = Buffer.create()
            ours, theirs = socket.socketpair()
            with ours, buffer.file, buffer.memory:
                with theirs:
                    socket.send_fds(control, [b"\0"], [theirs.fileno(), buffer.file.fileno()])
                reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
                with contextlib.closing(writer):
                    try:
                        yield Connection(reader, writer, buffer)
                    except TimeoutError:
                        await _kill(process)
                        raise
        finally:
            self.streams -= 1

    async def stop(self) -> None:
        if self._control:
            self._control.close()
            self._control = None
        if self._process:
            await _kill(self._process)

    async def _started(self, stall_seconds: float) -> tuple[Any, socket.socket]:
        async with self._starting:
            if time.monotonic() < self.retry_at:
                raise NvdecError("it cannot be used here")
            if not self.is_running:
                await self.stop()
                self._control = await self._start(stall_seconds)
            assert self._control
            return self._process, self._control

    async def _start(self, stall_seconds: float) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = await start_process(_MODULE, theirs.fileno())
            try:
                line = await asyncio.wait_for(self._process.stdout.readline(), stall_seconds)
            except TimeoutError:
                line = b"it hung"
            if line == b"\n":
                return ours.dup()
        await self.stop()
        self.retry_at = time.monotonic() + RETRY_SECONDS
        log.warning("nvdec.unavailable", extra={"reason": line.decode(errors="replace").strip()})
        raise NvdecError("it cannot be used here")


async def _kill(process: Any) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    process.stdin.close()
    await process.wait()
