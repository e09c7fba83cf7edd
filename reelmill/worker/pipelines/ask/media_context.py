"""All that does not depend on the question: the words, and the pruned picture.

Each part comes from memory if it is there, and goes into memory if not.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
import numpy as np

from reelmill.tasks.errors import JobError
from reelmill.worker.media.messages import Contents, End, Frames, slot_after
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.media.text import short_pieces
from reelmill.worker.models.protocol import PruningOptions
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.pipelines.ask.windows import Line, Span
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.media_cache import RecordingCache
from reelmill.worker.pipelines.transcribe.transcriber import Transcriber

SPAN_FRAMES = 64
MAX_PICTURE_BYTES = 1 << 30


class MediaResources(msgspec.Struct):
    """What all of a worker's questions share."""

    models: LoadedModels
    decoders: DecoderPool
    transcriber: Transcriber
    spans: asyncio.Semaphore


class MediaContext:
    def __init__(
        self,
        resources: MediaResources,
        attempt: Attempt,
        cache: RecordingCache,
        pruning: PruningOptions,
    ) -> None:
        self._resources, self._attempt, self._cache = resources, attempt, cache
        self._model, self._pruning, self._fps = (
            resources.models.vision_model(attempt.spec),
            pruning,
            attempt.spec.fps or 1.0,
        )
        self.contents = Contents()
        self.timed = True
        self.pictures: list[np.ndarray] = []

    async def identify(self) -> Contents:
        facts = ["contents", self._attempt.spec.audio_track]
        if (known := await self._cache.get(facts, "all", dict)) is None:
            found, _ = [m async for m in self._resources.decoders.read(self._attempt, "contents")]
            await self._cache.put(facts, "all", known := vars(found))
        self.contents = Contents(**known)
        if not (self.contents.sound or self.contents.picture or self.contents.text):
            raise JobError("unreadable_media", "The file holds neither sound, picture nor text.")
        self.timed = not self.contents.still
        return self.contents

    async def lines(self) -> list[Line]:
        if self.contents.text:
            lines = await self._read()
        elif self.contents.sound:
            lines = await self._hear()
        else:
            return []
        with self._attempt.timing("tokenize"):
            counts = await asyncio.to_thread(self._model.count, [f" {text}" for *_, text in lines])
        return [Line(*line, count + 1) for line, count in zip(lines, counts, strict=True)]

    async def _read(self) -> list[tuple[float, float, str]]:
        *chunks, end = [m async for m in self._resources.decoders.read(self._attempt, "text")]
        self.timed = chunks[0].timed
        self._reach(end.seconds, end.warnings)
        return sorted((line for chunk in chunks for line in chunk.lines), key=lambda line: line[0])

    async def _hear(self) -> list[tuple[float, float, str]]:
        transcript = await self._resources.transcriber.transcript_for_question(
            self._attempt, self._cache, share=0.2
        )
        self._reach(transcript.seconds, transcript.warnings)
        return [
            (s.start, s.end, text if s.channel is None else f"Channel {s.channel}: {text}")
            for s in transcript.segments
            for text in short_pieces(s.text)
        ]

    async def foreseen_tokens(self, allowed: int) -> int:
        """The fewest tokens that the picture can leave, known before any frame is decoded.

        Gives 0 without looking when the header's length is within what is `allowed`.
        """
        spec, rate, cells = self._attempt.spec, self._pruning.rate, self._model.cells
        per_frame = cells * max(0 if rate == "auto" else 1 - rate, 1 / SPAN_FRAMES)
        seconds = min(self.contents.seconds or math.inf, spec.end or math.inf) - (spec.start or 0)
        if (
            not self.contents.picture
            or self.contents.still
            or seconds * self._fps * per_frame <= allowed
        ):
            return 0
        frames, _ = [
            m async for m in self._resources.decoders.read(self._attempt, "count", fps=self._fps)
        ]
        return int(frames * per_frame) - frames // SPAN_FRAMES  # each span rounds down

    async def spans(self) -> AsyncGenerator[Span, None]:
        """Decoding takes up where memory ends, so a crashed job or a damaged item costs little."""
        if not self.contents.picture:
            return
        spec, slot = self._attempt.spec, 0
        facts = ["picture", self._model.revision, spec.start, spec.end, self._fps, *self._pruning]
        numbers = itertools.count()
        while "frames" not in spec.artifacts:
            if (span := await self._cache.get(facts, str(next(numbers)), Span)) is None:
                numbers = itertools.count(next(numbers) - 1)
                break
            yield self._counted(span)
            if span.last:
                return
            slot = slot_after(span.times[-1], spec.start or 0, self._fps) if span.times else slot
        async with contextlib.aclosing(self._see(slot)) as seen:
            async for span in seen:
                await self._cache.put(facts, str(next(numbers)), span)
                yield self._counted(span)

    async def _see(self, slot: int) -> AsyncGenerator[Span, None]:
        """While one span is encoded, the next is decoded."""
        wanted = "frames" in self._attempt.spec.artifacts
        options = {
            "fps": self._fps,
            "first_slot": slot,
            "side": self._model.side,
            "pictures": wanted,
        }
        messages = self._resources.decoders.read(self._attempt, "frames", **options)
        tasks: list[asyncio.Task[Span]] = []
        try:
            # A child first, then room for a span: taken the other way round they could deadlock.
            rest = [await anext(messages)]
            while rest:
                await self._resources.spans.acquire()
                try:
                    pixels, times, end = await self._gather(rest, messages)
                except BaseException:
                    self._resources.spans.release()
                    raise
                tasks.append(asyncio.create_task(self._encode(pixels, times, end)))
                tasks[-1].add_done_callback(lambda _: self._resources.spans.release())
                del pixels
                while len(tasks) > bool(rest):
                    yield await tasks[0]
                    del tasks[0]
        finally:
            for task in tasks:
                task.cancel()
            await messages.aclose()

    async def _gather(
        self, rest: list[Any], messages: AsyncGenerator[Any, None]
    ) -> tuple[np.ndarray, list[float], End | None]:
        """One span's frames. `rest` holds the message in hand, and is left empty at the end."""
        pixels = np.empty((SPAN_FRAMES, self._model.side, self._model.side, 3), np.uint8)
        times: list[float] = []
        while isinstance(chunk := rest[0], Frames) and len(times) < SPAN_FRAMES:
            take = min(SPAN_FRAMES - len(times), len(chunk.times))
            pixels[len(times) : len(times) + take] = chunk.pixels[:take]
            times += chunk.times[:take]
            self._keep_pictures(chunk.pictures)
            left = Frames(chunk.pixels[take:], chunk.times[take:], [])
            rest[0] = left if left.times else await anext(messages)
        return pixels[: len(times)], times, rest.pop() if isinstance(rest[0], End) else None

    async def _encode(self, pixels: np.ndarray, times: list[float], end: End | None) -> Span:
        span = Span(times, last=bool(end))
        if end:
            span.seconds, span.warnings = end.seconds, end.warnings
        if times:
            with self._attempt.timing("encode"):
                span.embeds, span.mask, encoded = await self._model.encode(pixels, self._pruning)
            self._attempt.result.usage.visual_tokens_encoded += encoded
        return span

    def _keep_pictures(self, pictures: list[np.ndarray]) -> None:
        self.pictures += pictures
        if pictures and len(self.pictures) * pictures[0].nbytes > MAX_PICTURE_BYTES:
            message = "The `frames` artifact would pass 1 GiB: lower `fps` or choose a span."
            raise JobError("too_large", message)

    def _counted(self, span: Span) -> Span:
        usage = self._attempt.result.usage
        usage.frames_sampled += len(span.times)
        usage.visual_tokens += len(span.times) * self._model.cells
        usage.visual_tokens_kept += self._model.kept_tokens(span.mask) if span.times else 0
        if not self._model.gives_embeds:  # the engine encodes them for every question
            usage.visual_tokens_encoded = usage.visual_tokens
        self._reach(span.seconds, span.warnings)
        return span

    def _reach(self, seconds: float | None, warnings: list[str]) -> None:
        result = self._attempt.result
        if seconds is not None:
            result.duration = max(result.duration or 0, seconds)
        self._attempt.warn(*warnings)
