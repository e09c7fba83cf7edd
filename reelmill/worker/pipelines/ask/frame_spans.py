"""Decodes, encodes and prunes a video in spans of 64 sampled frames, and caches each span."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reelmill.worker.activity import wait_for_slot
from reelmill.worker.media.messages import End, slot_after
from reelmill.worker.pipelines.ask.media_context import PROGRESS_AFTER_TEXT, VideoContext
from reelmill.worker.pipelines.ask.thumbnails import thumbnails_of

SPAN_FRAMES = 64
FRAMES_PROGRESS_SHARE = 0.7  # of a job's progress, which runs from 0 to 1


class FrameSpan(msgspec.Struct):
    """Consecutive frames that were pruned together. It is cached, so field names are fixed."""

    times: list[float]  # of each frame, in seconds
    embeds: Any = None  # [kept tokens, width]
    mask: Any = None  # [frames, cells], True for each kept token
    last: bool = False  # whether the video ends with this span
    seconds: float | None = None  # the video's length, on the last span
    warnings: list[str] = []
    thumbnails: Any = None  # one for each frame that kept a token; earlier releases stored none


class SpanWithImages(NamedTuple):
    span: FrameSpan
    images: list[np.ndarray]  # its frames for the `frames` artifact; otherwise empty


class _Sample(NamedTuple):
    time: float
    pixels: np.ndarray  # a repeat has the very array of the sample before it
    image: np.ndarray | None


class _DecodedSpan(NamedTuple):
    samples: list[_Sample]
    end: End | None  # set on the last span


async def encode_frames(media: VideoContext) -> AsyncGenerator[SpanWithImages, None]:
    """Cached spans come first. Decoding starts at the first that is missing or unusable."""
    spec = media.attempt.spec
    key = ["picture", media.model.revision, spec.start, spec.end, media.fps, *media.pruning]
    number = 0
    first_slot = 0
    outdated = False
    if "frames" not in spec.artifacts:  # the cache holds no images
        while (span := await media.cache.get(key, str(number), FrameSpan)) is not None:
            if outdated := _is_outdated(span, media):
                break
            _record_usage(media, span)
            yield SpanWithImages(span, [])
            if span.last:
                return
            number += 1
            if span.times:
                first_slot = slot_after(span.times[-1], spec.start or 0, media.fps)
    async with contextlib.aclosing(_decode_and_encode(media, first_slot)) as spans:
        async for encoded in spans:
            await media.cache.put(key, str(number), encoded.span, replace=outdated)
            _record_usage(media, encoded.span)
            yield encoded
            number += 1


def _is_outdated(span: FrameSpan, media: VideoContext) -> bool:
    """A span of an earlier release serves unless it may hold an unreadable change.

    Chapters need the thumbnails that it lacks.
    """
    if span.thumbnails is not None or not span.times:
        return False
    has_partial_frame = bool((span.mask.any(1) & ~span.mask.all(1)).any())
    return media.attempt.spec.chapters or (media.pruning.by == "pixels" and has_partial_frame)


async def _decode_and_encode(
    media: VideoContext, first_slot: int
) -> AsyncGenerator[SpanWithImages, None]:
    """While one span is encoded, the next is decoded."""
    span_slots = media.resources.span_slots
    samples = _decode(media, first_slot)
    encoding: list[asyncio.Task[SpanWithImages]] = []
    try:
        # Get a decoder process before a span slot. In the other order, jobs could deadlock.
        upcoming: _Sample | End | None = await anext(samples)
        while upcoming is not None:
            await (span_slots.acquire() if encoding else wait_for_slot(span_slots))
            try:
                decoded, upcoming = await _read_span(upcoming, samples)
            except BaseException:
                span_slots.release()
                raise
            encoding.append(asyncio.create_task(_encode_span(media, decoded)))
            encoding[-1].add_done_callback(lambda _: span_slots.release())
            del decoded  # so that its pixels are freed as soon as they are encoded
            while len(encoding) > (0 if upcoming is None else 1):
                yield await encoding[0]
                del encoding[0]
    finally:
        for task in encoding:
            task.cancel()
        await samples.aclose()


async def _decode(media: VideoContext, first_slot: int) -> AsyncGenerator[_Sample | End, None]:
    messages = media.resources.decoders.read_frames(
        media.attempt,
        fps=media.fps,
        first_slot=first_slot,
        side=media.model.side,
        pictures="frames" in media.attempt.spec.artifacts,
        skip_repeats=media.pruning.rate == "auto",
    )
    async with contextlib.aclosing(messages):
        async for message in messages:
            if isinstance(message, End):
                yield message
                continue
            new_pixels = iter(message.pixels)
            images = iter(message.pictures)
            for time, repeats in zip(message.times, message.repeats, strict=True):
                if not repeats:
                    pixels = next(new_pixels)
                yield _Sample(time, pixels, next(images, None))


async def _read_span(
    upcoming: _Sample | End, rest: AsyncIterator[_Sample | End]
) -> tuple[_DecodedSpan, _Sample | None]:
    """Reads one span. Also returns the first sample of the next, if there is one."""
    samples: list[_Sample] = []
    while isinstance(upcoming, _Sample) and len(samples) < SPAN_FRAMES:
        samples.append(upcoming)
        upcoming = await anext(rest)
    if isinstance(upcoming, End):
        return _DecodedSpan(samples, upcoming), None
    return _DecodedSpan(samples, None), upcoming


async def _encode_span(media: VideoContext, decoded: _DecodedSpan) -> SpanWithImages:
    samples, end = decoded
    span = FrameSpan([sample.time for sample in samples])
    images = [sample.image for sample in samples if sample.image is not None]
    if end:
        span.last = True
        span.seconds = end.seconds
        span.warnings = end.warnings
    if not samples:
        return SpanWithImages(span, images)

    new = [n for n, each in enumerate(samples) if not n or each.pixels is not samples[n - 1].pixels]
    holds = np.diff(new, append=len(samples)).tolist()
    with media.attempt.timing("encode"):
        pixels = await asyncio.to_thread(np.stack, [samples[n].pixels for n in new])
        samples.clear()  # so that the pixels are held once
        frames = await media.model.encode(pixels, media.pruning, holds)
        kept = np.flatnonzero(frames.mask.any(1))
        span.thumbnails = await asyncio.to_thread(thumbnails_of, [pixels[n] for n in kept])
    span.embeds = frames.embeds
    span.mask = frames.mask.new_zeros(len(span.times), frames.mask.shape[1])
    span.mask[new] = frames.mask
    media.attempt.result.usage.visual_tokens_encoded += frames.encoded
    return SpanWithImages(span, images)


def _record_usage(media: VideoContext, span: FrameSpan) -> None:
    """Adds a span to the job's token counts, duration and progress."""
    model = media.model
    usage = media.attempt.result.usage
    usage.frames_sampled += len(span.times)
    usage.visual_tokens += len(span.times) * model.cells
    usage.visual_tokens_kept += model.kept_tokens(span.mask) if span.times else 0
    if not model.gives_embeds:  # the engine encodes the frames again for every question
        usage.visual_tokens_encoded = usage.visual_tokens
    media.record_stream_end(span.seconds, span.warnings)
    share_done = max(span.times, default=0) / media.expected_end
    media.attempt.advance(PROGRESS_AFTER_TEXT + FRAMES_PROGRESS_SHARE * share_done)
