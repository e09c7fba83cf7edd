"""A job's decoded sound on the device, from one decoder process or from several at once."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import AsyncGenerator

import torch

from reelmill.worker.media.gpu.uploader import Uploader
from reelmill.worker.media.messages import SoundChunk, StreamReport
from reelmill.worker.media.pool import DecodeJob, DecoderPool
from reelmill.worker.media.read_ahead import read_ahead

MAX_PARTS = 16
SMALLEST_SHARED_BYTES = 1 << 20  # a smaller file is decoded before a second process would help


class ChunkReader:
    def __init__(self, decoders: DecoderPool, device: torch.device) -> None:
        self._decoders = decoders
        self._uploader = Uploader(device)

    async def read(self, job: DecodeJob) -> AsyncGenerator[SoundChunk | StreamReport, None]:
        """The chunks in the order of the file, and then one report for all processes."""
        count = await self._choose_parts(job)
        async with contextlib.AsyncExitStack() as stack:
            parts = [
                await stack.enter_async_context(read_ahead(self._read_part(job, part, count)))
                for part in range(count)
            ]
            reports = []
            for part in itertools.cycle(parts):
                while isinstance(reply := await anext(part), SoundChunk):
                    yield reply
                    if reply.ends_stripe:
                        break
                else:  # the file has no more stripes, so every process reports in turn
                    reports.append(reply)
                    if len(reports) == count:
                        break
        damage = sorted(time for report in reports for time in report.damage)
        yield dataclasses.replace(reports[0], damage=damage[:1] + damage[1:][-1:])

    def close(self) -> None:
        self._uploader.close()

    async def _choose_parts(self, job: DecodeJob) -> int:
        """Only processes that would otherwise be idle share a file."""
        with contextlib.suppress(FileNotFoundError):  # the decoder reports it
            if self._decoders.free > 1 and job.path.stat().st_size >= SMALLEST_SHARED_BYTES:
                useful, _ = [reply async for reply in self._decoders.read(job, "parts")]
                return max(min(int(useful), self._decoders.free, MAX_PARTS), 1)
        return 1

    async def _read_part(
        self, job: DecodeJob, part: int, parts: int
    ) -> AsyncGenerator[SoundChunk | StreamReport, None]:
        replies = self._decoders.read(job, "sound", part=part, parts=parts)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                if isinstance(reply, SoundChunk):
                    reply = dataclasses.replace(reply, samples=self._uploader.upload(reply.samples))
                yield reply
