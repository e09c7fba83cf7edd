"""The worker's end of the protocol that `decoder_process.py` describes."""

from __future__ import annotations

import asyncio
import mmap
import os
import sys
import tempfile
from typing import IO, Any, NamedTuple

from reelmill import codec
from reelmill.worker.media.messages import DecodeRequest, SoundChunk
from reelmill.worker.media.shared_buffer import BUFFER_BYTES, LENGTH, read_reply

TICK_SECONDS = 0.5

_MAIN = """\
import sys; sys.path[:] = sys.argv[4:]
from reelmill.tasks.processes.child_process import die_with_parent; die_with_parent()
import importlib; importlib.import_module(sys.argv[1]).serve(*map(int, sys.argv[2:4]))"""
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each chunk's memory back to the system, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


async def start_process(module: str, descriptor: int) -> Any:
    """It calls the module's `serve` with the inherited descriptor and this process's id."""
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", _MAIN, module, str(descriptor), str(os.getpid()), *sys.path,
        stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE,
        pass_fds=[descriptor], env=os.environ | _ENVIRONMENT,
    )  # fmt: skip


class Buffer(NamedTuple):
    file: IO[bytes]
    memory: mmap.mmap

    @classmethod
    def create(cls) -> Buffer:
        """It has no name, so nothing is left behind however the worker ends."""
        anonymous = os.memfd_create("reelmill") if hasattr(os, "memfd_create") else None
        file = os.fdopen(anonymous, "r+b") if anonymous else tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(BUFFER_BYTES)
        return cls(file, mmap.mmap(file.fileno(), 0))


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, buffer: Buffer
    ) -> None:
        self.buffer = buffer
        self._reader = reader
        self._writer = writer
        self._holds_buffer = False

    def send(self, request: DecodeRequest) -> None:
        encoded = codec.encode(request)
        self._writer.write(LENGTH.pack(len(encoded)) + encoded)

    async def receive(self, stall_seconds: float) -> Any:
        """Raises `EOFError` if the decoder is gone, and `TimeoutError` if it hangs."""
        self.release_buffer()
        reply = read_reply(self.buffer.memory, await self._frame_count(stall_seconds))
        self._holds_buffer = True
        if not isinstance(reply, SoundChunk):
            self.release_buffer()
        return reply

    def release_buffer(self) -> None:
        if self._holds_buffer:
            self._holds_buffer = False
            self._writer.write(b"\0")

    async def _frame_count(self, stall_seconds: float) -> int:
        # Silence is counted in ticks, so time that this worker spent frozen is not held against
        # the decoder.
        silent = 0.0
        while silent < stall_seconds:
            try:
                async with asyncio.timeout(TICK_SECONDS):
                    (count,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            except TimeoutError:
                silent += TICK_SECONDS
                continue
            if count:
                return int(count)
            silent = 0.0
        raise TimeoutError
