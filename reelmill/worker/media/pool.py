"""The worker's pool of decoder processes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, Protocol

from reelmill.tasks.errors import JobError, TransientError
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec
from reelmill.worker.activity import reading_slot, wait_for_slot
from reelmill.worker.hardware import Hardware
from reelmill.worker.media.connection import Buffer, Connection, start_process
from reelmill.worker.media.messages import (
    MIN_NVDEC_BYTES,
    DecodeFailure,
    DecodeRequest,
    End,
    Frames,
    Limits,
    StreamReport,
    slot_after,
)
from reelmill.worker.media.nvdec_pool import NvdecError, NvdecPool

log = logging.getLogger(__name__)

TURN_SECONDS = 2.0  # a longer request lets another start beside it, so short files never starve
LONG_REQUESTS = 16  # how many may do so

_MODULE = "reelmill.worker.media.decoder_process"


class DecodeJob(Protocol):
    """What decoding needs of an attempt."""

    spec: JobSpec
    path: Path

    def timing(self, stage: str) -> contextlib.AbstractContextManager[None]: ...


class DecoderPool:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self._limits = Limits(settings.max_input_seconds, settings.max_pixels, settings.max_streams)
        self._stall_seconds = settings.decoder_stall_seconds
        self._size = hardware.decoders
        self._turns = asyncio.Semaphore(hardware.decoders)
        self._processes = asyncio.Semaphore(hardware.decoders + LONG_REQUESTS)
        self._idle: list[_Decoder] = []
        self._exiting: set[asyncio.Future[int]] = set()
        self._spare_buffers: list[Buffer] = []
        self._nvdec = NvdecPool(hardware.gpu_decoders, self._stall_seconds)
        self._requests = 0  # running, or waiting for a process

    @property
    def free(self) -> int:
        """How many more requests could start at once."""
        return max(self._size - self._requests, 0)

    def request(self, job: DecodeJob, what: Any, **options: Any) -> DecodeRequest:
        spec = job.spec
        # A second thread is quicker, but can double the CPU time that a frame takes.
        threads = 2 if 2 * self._requests <= self._size else 1
        track = None if spec.audio_track == "all" else spec.audio_track  # see tracks.py
        return DecodeRequest(
            what, os.fsencode(job.path), self._limits, spec.start or 0.0, spec.end or math.inf,
            track, spec.channels == "split", threads=threads, vad=spec.vad, **options,
        )  # fmt: skip

    async def read(self, job: DecodeJob, what: Any, **options: Any) -> AsyncGenerator[Any, None]:
        """The replies to a `DecodeRequest`. Closing this early kills the process.

        A `SoundChunk`'s samples lie in the shared buffer, and last until the next reply is asked
        for.
        """
        async with self._slot(), contextlib.aclosing(self._read(job, what, **options)) as replies:
            async for reply in replies:
                yield reply

    async def read_frames(
        self, job: DecodeJob, **options: Any
    ) -> AsyncGenerator[Frames | End, None]:
        """As `read`, but on the GPU where that pays. If it fails there, a CPU decoder goes on."""
        request = self.request(job, "frames", **options)
        async with self._slot():
            if await self._should_use_nvdec(job, request):
                try:
                    async with contextlib.aclosing(self._nvdec.read(request)) as replies:
                        while isinstance(reply := await _timed(job, replies), Frames):
                            yield reply
                            last = reply.times[-1]
                            options["first_slot"] = slot_after(last, request.start, request.fps)
                    yield reply
                    return
                except NvdecError as error:
                    log.info("nvdec.fell_back", extra={"reason": str(error)})
            async with contextlib.aclosing(self._read(job, "frames", **options)) as replies:
                async for reply in replies:
                    yield reply

    async def _read(self, job: DecodeJob, what: Any, **options: Any) -> AsyncGenerator[Any, None]:
        """A process that has served other files and hits one of its limits may owe that to them.

        So the request goes on in a new process before the file is blamed.
        """
        given = 0
        for fresh in (False, True):
            async with self._decoder(fresh) as decoder:
                was_used = decoder.used
                decoder.send(self.request(job, what, **options))
                received = 0
                while True:
                    with job.timing("decode"):
                        reply = await decoder.receive(self._stall_seconds)
                    if isinstance(reply, End | StreamReport | DecodeFailure):
                        break
                    received += 1
                    if received > given:
                        given = received
                        yield reply
            if not (decoder.hit_limit and was_used):
                break
            log.warning("decoder.replaced", extra={"reason": "it hit a limit"})
        if isinstance(reply, DecodeFailure):
            error = TransientError if reply.code == "internal_error" else JobError
            raise error(reply.code, reply.message)
        yield reply

    async def _should_use_nvdec(self, job: DecodeJob, request: DecodeRequest) -> bool:
        """Without `skip_repeats` every frame goes to the GPU, which is then the limit."""
        if not (request.skip_repeats and self._nvdec.has_room):
            return False
        if job.path.stat().st_size < MIN_NVDEC_BYTES:
            return False
        is_worthwhile, _ = [reply async for reply in self._read(job, "nvdec")]
        return bool(is_worthwhile) and self._nvdec.has_room

    async def close(self) -> None:
        await self._nvdec.close()
        while self._idle:
            self._kill(self._idle.pop())
        await asyncio.gather(*self._exiting)
        while self._spare_buffers:
            self._spare_buffers.pop().file.close()

    def _kill(self, decoder: _Decoder) -> None:
        decoder.kill()
        exiting = asyncio.ensure_future(decoder.process.wait())
        self._exiting.add(exiting)
        exiting.add_done_callback(self._exiting.discard)
        exiting.add_done_callback(lambda _: self._spare_buffers.append(decoder.buffer))

    def _take_buffer(self) -> Buffer:
        """Buffers outlive their processes, since the GPU front end page-locks each."""
        return self._spare_buffers.pop() if self._spare_buffers else Buffer.create()

    def _take_idle(self) -> _Decoder | None:
        while self._idle:
            decoder = self._idle.pop()
            if decoder.process.returncode is None:
                return decoder
            self._kill(decoder)
        return None

    @contextlib.asynccontextmanager
    async def _decoder(self, fresh: bool) -> AsyncGenerator[_Decoder, None]:
        """The process goes back to the pool only if the block ends normally."""
        await wait_for_slot(self._turns)
        with contextlib.ExitStack() as turn, contextlib.ExitStack() as unless_reused:
            turn.callback(self._turns.release)
            idle = None if fresh else self._take_idle()
            decoder = idle or await _Decoder.start(self._take_buffer())
            unless_reused.callback(self._kill, decoder)
            await decoder.ready()
            timer = asyncio.get_running_loop().call_later(TURN_SECONDS, turn.close)
            turn.callback(timer.cancel)
            yield decoder
            if len(self._idle) < self._size and not decoder.hit_limit:
                decoder.release_buffer()
                self._idle.append(decoder)
                unless_reused.pop_all()

    @contextlib.asynccontextmanager
    async def _slot(self) -> AsyncGenerator[None, None]:
        """A request keeps its slot when it changes decoders, so it never waits for one midway."""
        self._requests += 1
        try:
            async with reading_slot(self._processes):
                yield
        finally:
            self._requests -= 1


async def _timed(job: DecodeJob, replies: AsyncGenerator[Any, None]) -> Any:
    with job.timing("decode"):
        return await anext(replies)


class _Decoder(Connection):
    """The connection to one decoder process."""

    def __init__(self, process: Any, buffer: Buffer) -> None:
        super().__init__(process.stdout, process.stdin, buffer)
        self.process = process
        self.used = False
        self.hit_limit = False

    @classmethod
    async def start(cls, buffer: Buffer) -> _Decoder:
        return cls(await start_process(_MODULE, buffer.file.fileno()), buffer)

    async def ready(self) -> None:
        if not self.used and not await self.process.stdout.read(1):
            raise RuntimeError("a decoder could not start")

    def send(self, request: DecodeRequest) -> None:
        self.used = True
        super().send(request)

    async def receive(self, stall_seconds: float) -> Any:
        try:
            reply = await super().receive(stall_seconds)
        except EOFError:
            message = (
                f"The decoder crashed with status {await self.process.wait()}. The file may "
                "be damaged, or the worker short of memory: export it again, or retry the job."
            )
            raise TransientError("unreadable_media", message) from None
        except TimeoutError:
            message = (
                f"The decoder hung on this file for {stall_seconds:g} s. Export it again, or raise "
                "REELMILL_DECODER_STALL_SECONDS on the workers if their storage is slow."
            )
            raise JobError("unreadable_media", message) from None
        self.hit_limit = isinstance(reply, DecodeFailure) and reply.hit_process_limit
        return reply

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        self.process.stdin.close()
