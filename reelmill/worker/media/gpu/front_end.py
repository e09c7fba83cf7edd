"""From a file to windows of speech that stay on the device."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

import torch

from reelmill.worker.batcher import Batcher, BatchItem
from reelmill.worker.hardware import Hardware
from reelmill.worker.media.gpu.chunks import ChunkReader
from reelmill.worker.media.gpu.resampler import DeviceBackend
from reelmill.worker.media.gpu.voice import Analysis, Excerpt, VoiceAnalyser
from reelmill.worker.media.messages import DecodeRequest, End, SpeechWindow, StreamReport
from reelmill.worker.media.pool import DecodeJob, DecoderPool
from reelmill.worker.media.read_ahead import read_ahead
from reelmill.worker.media.timeline import BLOCK, BlockBuffer, Timeline
from reelmill.worker.media.windows import WindowCutter

EXCERPT_BLOCKS = 16  # 131 s; the detector's LSTM takes as long for one excerpt as for a batch
BATCH_BLOCKS = 512  # of all channels
BATCH_INTERVAL = 0.02  # seconds
EXTRA_JOBS = 8  # that are in the front end beyond those with a decoder


class _Sound(NamedTuple):
    samples: Any  # [channels, samples] at 16 kHz
    claimed: float | None  # the length in the file's header


class GpuFrontEnd:
    def __init__(self, decoders: DecoderPool, hardware: Hardware) -> None:
        device = torch.device(hardware.device)
        self._decoders = decoders
        self._chunks = ChunkReader(decoders, device)
        self._backend = DeviceBackend(device)
        self._analyser = VoiceAnalyser(device)
        self._jobs = asyncio.Semaphore(hardware.decoders + EXTRA_JOBS)  # bounds the device's memory
        self._batcher: Batcher[Excerpt, Analysis] = Batcher(
            "front end",
            self._analyse,
            BATCH_BLOCKS,
            lambda excerpt: excerpt.blocks * excerpt.samples.shape[0],
            BATCH_INTERVAL,
        )
        # Compiles the kernels now, and not on the event loop during the first job.
        silence = self._backend.resampler(8000, 2).push(self._backend.silence(2, 800))
        self._analyser([Excerpt(silence, False, None)])

    async def read(self, job: DecodeJob) -> AsyncGenerator[SpeechWindow | End, None]:
        """The same replies as a decoder process gives to a `speech` request."""
        request = self._decoders.request(job, "sound")
        cutters: list[WindowCutter] = []
        state = None
        async with self._jobs, read_ahead(self._resampled(job, request)) as sounds:
            while isinstance(sound := await anext(sounds), _Sound):
                with job.timing("detect"):
                    excerpt = Excerpt(sound.samples, request.split, state)
                    rows, measured, state = await self._batcher.submit(excerpt)
                for number in range(len(cutters), len(measured)):
                    channel = number if request.split else None
                    cutters.append(WindowCutter(request, self._backend, channel, sound.claimed))
                windows = [
                    window
                    for number, cutter in enumerate(cutters)
                    for window in cutter.add(rows[number], measured[number])
                ]
                del rows, excerpt, sound  # `rows` is a view that holds the whole batch's memory
                for window in windows:
                    yield window
            for window in [window for cutter in cutters for window in cutter.finish()]:
                yield window
        yield sound

    async def close(self) -> None:
        await self._batcher.close()

    async def _resampled(
        self, job: DecodeJob, request: DecodeRequest
    ) -> AsyncGenerator[_Sound | End, None]:
        timeline = Timeline(request, self._backend)
        buffer = BlockBuffer(self._backend)
        claimed = None
        async with contextlib.aclosing(self._chunks.read(job)) as replies:
            async for reply in replies:
                if isinstance(reply, StreamReport):
                    pieces = timeline.finish()
                else:
                    pieces = timeline.add(reply)
                    claimed = reply.claimed
                for piece in pieces:
                    blocks = min(EXCERPT_BLOCKS, -(-2 * EXCERPT_BLOCKS // piece.shape[0]))
                    for samples in buffer.add(piece, blocks * BLOCK):
                        yield _Sound(samples, claimed)
        for samples in buffer.finish():
            yield _Sound(samples, claimed)
        assert isinstance(reply, StreamReport)
        yield reply.end("sound", request.start, timeline.reached)

    def _analyse(self, entries: list[BatchItem[Excerpt]]) -> None:
        alike = collections.defaultdict(list)
        for entry in entries:
            alike[entry.item.samples.shape[0], entry.item.split].append(entry)
        for group in alike.values():
            for entry, analysis in zip(group, self._analyser([e.item for e in group]), strict=True):
                entry.resolve(analysis)
