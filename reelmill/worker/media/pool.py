"""The worker's side of its decoder children."""

from __future__ import annotations

import asyncio
import contextlib
import math
import mmap
import os
import sys
import tempfile
from collections.abc import AsyncGenerator
from typing import Any

from reelmill import codec
from reelmill.tasks.errors import JobError, TransientError
from reelmill.tasks.settings import Settings
from reelmill.worker.hardware import Hardware
from reelmill.worker.media.messages import LENGTH, DecodeFailure, DecodeRequest, End, Limits
from reelmill.worker.pipelines.attempt import Attempt

BUFFER_BYTES = 16 << 20
TURN_SECONDS = 2.0  # a longer reading lets another start beside it, so short files never starve
LONG_READINGS = 16  # how many may do so

_MAIN = """\
import sys; sys.path[:] = sys.argv[3:]
from reelmill.tasks.processes.child_process import die_with_parent; die_with_parent()
from reelmill.worker.media.child import serve; serve(*map(int, sys.argv[1:3]))"""


class DecoderPool:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self._limits = Limits(settings.max_input_seconds, settings.max_pixels, settings.max_streams)
        self._stall, self._count = settings.decoder_stall_seconds, hardware.decoders
        self._turns = asyncio.Semaphore(hardware.decoders)
        self._places = asyncio.Semaphore(hardware.decoders + LONG_READINGS)
        self._idle: list[_Child] = []
        self._busy = 0

    async def read(self, attempt: Attempt, what: Any, **options: Any) -> AsyncGenerator[Any, None]:
        """The child's messages up to and including `End`. Closing this early kills the child."""
        spec = attempt.spec
        async with self._child() as child:
            # A second thread is quicker, but can double the CPU time that a frame takes.
            threads = 2 if 2 * self._busy <= self._count else 1
            request = DecodeRequest(
                what, os.fsencode(attempt.path), self._limits, spec.start or 0.0,
                spec.end or math.inf, spec.audio_track, spec.channels == "split", threads=threads,
                **options,
            )  # fmt: skip
            child.send(request)
            while True:
                with attempt.timing("decode"):
                    message = await child.receive(self._stall)
                if isinstance(message, End | DecodeFailure):
                    break
                yield message
        if isinstance(message, DecodeFailure):
            raise JobError(message.code, message.message)
        yield message

    @contextlib.asynccontextmanager
    async def _child(self) -> AsyncGenerator[_Child, None]:
        async with self._places:
            await self._turns.acquire()
            turn = [self._turns]

            def end_turn() -> None:
                if turn:
                    turn.pop().release()

            child = timer = None
            self._busy += 1
            try:
                self._idle = [each for each in self._idle if each.process.returncode is None]
                child = self._idle.pop() if self._idle else await _Child.start()
                await child.ready()
                timer = asyncio.get_running_loop().call_later(TURN_SECONDS, end_turn)
                yield child
                if len(self._idle) < self._count:
                    self._idle.append(child)
                    child = None
            finally:
                self._busy -= 1
                end_turn()
                if timer:
                    timer.cancel()
                if child:
                    child.kill()

    async def close(self) -> None:
        while self._idle:
            child = self._idle.pop()
            child.kill()
            await child.process.wait()


class _Child:
    def __init__(self, process: Any, buffer: mmap.mmap) -> None:
        self.process, self._buffer = process, buffer
        self._greeted = False

    @classmethod
    async def start(cls) -> _Child:
        # The buffer has no name, so nothing is left behind however the worker ends.
        anonymous = os.memfd_create("reelmill") if hasattr(os, "memfd_create") else None
        with os.fdopen(anonymous, "r+b") if anonymous else tempfile.TemporaryFile() as file:
            file.truncate(BUFFER_BYTES)
            one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-c", _MAIN, str(file.fileno()), str(os.getpid()), *sys.path,
                stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE,
                pass_fds=[file.fileno()], env=os.environ | one_thread,
            )  # fmt: skip
            return cls(process, mmap.mmap(file.fileno(), 0))

    async def ready(self) -> None:
        if not self._greeted and not await self.process.stdout.read(1):
            raise RuntimeError("a decoder could not start")
        self._greeted = True

    def send(self, request: DecodeRequest) -> None:
        message = codec.encode(request)
        self.process.stdin.write(LENGTH.pack(len(message)) + message)

    async def receive(self, stall: float) -> Any:
        # Silence is counted in ticks, so the time that this worker spent frozen is not held
        # against the child.
        silent = 0.0
        while silent < stall:
            try:
                async with asyncio.timeout(0.5):
                    (length,) = LENGTH.unpack(await self.process.stdout.readexactly(LENGTH.size))
            except TimeoutError:
                silent += 0.5
                continue
            except asyncio.IncompleteReadError:
                status = await self.process.wait()
                raise TransientError(
                    "unreadable_media", f"The decoder crashed with status {status}."
                ) from None
            silent = 0.0
            if length:
                message = codec.decode(memoryview(self._buffer)[:length])
                self.process.stdin.write(b"\0")
                return message
        raise JobError("unreadable_media", f"The decoder hung on this file for {stall:g} s.")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        self.process.stdin.close()
