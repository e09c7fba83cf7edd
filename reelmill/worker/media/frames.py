"""A video's sampled frames: the first at or after each slot, timed by its own stamp."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from av.stream import Disposition

from reelmill.tasks.errors import JobError
from reelmill.worker.media.container import Media
from reelmill.worker.media.messages import SLOT_TOLERANCE, End, Frames, slot_after
from reelmill.worker.media.picture import FrameRenderer

CHUNK_BYTES = 6 << 20
MAX_WAITING_BYTES = 64 << 20  # of packets held back in the hope that a keyframe makes them needless
PICTURE_SIDE = 1024


def read_frames(media: Media) -> Iterator[Frames | End]:
    request, stream = media.request, media.picture()
    _check_picture(media, stream)
    if not media.still:
        media.refuse_overlong(stream)
    sampler, renderer = _Sampler(media, stream), FrameRenderer(stream.sample_aspect_ratio)
    squares: list[np.ndarray] = []
    times: list[float] = []
    pictures: list[np.ndarray] = []
    for time, frame in sampler:
        squares.append(renderer.square(frame, request.side))
        times.append(round(max(time, 0), 3))
        pictures += [renderer.fitted(frame, PICTURE_SIDE)] if request.pictures else []
        if sum(array.nbytes for array in squares + pictures) >= CHUNK_BYTES:
            yield Frames(np.stack(squares), times, pictures)
            squares, times, pictures = [], [], []
    if squares:
        yield Frames(np.stack(squares), times, pictures)
    if (
        not sampler.taken
        and not request.start
        and not request.first_slot
        and math.isinf(request.end)
    ):
        raise JobError("unreadable_media", "No frame of the picture can be decoded.")
    yield End(None) if media.still else media.end("picture", sampler.reached)


def count_frames(media: Media) -> int:
    """How many frames will be sampled, from the packets' stamps alone."""
    request, slots = media.request, set()
    for time, _ in media.packets(media.picture()):
        if time is not None and request.start <= time < request.end:
            media.check_length(time)
            slots.add(slot_after(time, request.start, request.fps))
    return len(slots)


def _check_picture(media: Media, stream: Any) -> None:
    limit, context = media.request.limits.pixels, stream.codec_context
    if media.oversize or (context and context.width * context.height > limit):
        raise JobError("too_large", f"The picture has more than the limit of {limit} pixels.")
    if stream.disposition & Disposition.dependent:
        raise JobError(
            "unreadable_media", "Tiled HEIF pictures cannot be read: convert it to JPEG."
        )


class _Sampler:
    """Decodes only what a sampled frame depends on.

    Packets wait until one of them is due. A keyframe makes all that are still waiting needless.
    """

    def __init__(self, media: Media, stream: Any) -> None:
        self._media, self._stream, self._request = media, stream, media.request
        self._slot = self._request.first_slot
        self._interval = 1 / float(stream.guessed_rate or 25)
        self._clock = -self._interval  # of the last decoded frame
        self._valid_from = -math.inf  # frames before a keyframe that we jumped to are not whole
        self._showing: Any = None  # the last frame before the span
        self.reached: float | None = None
        self.taken = 0

    @property
    def _due(self) -> float:
        return self._request.start + self._slot / self._request.fps - SLOT_TOLERANCE

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        for frame in self._frames():
            stamp = None if frame.pts is None else frame.pts * float(self._stream.time_base)
            time = self._clock + self._interval if stamp is None else stamp - self._media.origin
            self._clock = time
            self._reach(time + self._interval)
            if time < self._valid_from:
                continue
            if time < self._due:
                self._showing = frame if not self._slot else None
                continue
            if time >= min(self._due + 1 / self._request.fps, self._request.end):
                yield from self._held_frame()
            if time >= self._request.end:
                return
            self._showing, self._slot = (
                None,
                slot_after(time, self._request.start, self._request.fps),
            )
            self.taken += 1
            yield time, frame
            if self._media.still:
                return
        if self.reached and self.reached > self._request.start:
            yield from self._held_frame()

    def _held_frame(self) -> Iterator[tuple[float, Any]]:
        """A screen recording may show one frame for minutes, from before the span began."""
        if self._showing is not None:
            self.taken += 1
            yield self._request.start, self._showing

    def _frames(self) -> Iterator[Any]:
        media, context = self._media, self._stream.codec_context
        waiting: list[tuple[float | None, Any]] = []
        size, furthest = 0, -math.inf
        stamps_are_true = media.container.format.name != "avi"  # AVI stamps follow decoding order
        for number, (time, packet) in enumerate(media.packets(self._stream)):
            if not number:
                context.options = {"max_pixels": str(self._request.limits.pixels)}
                context.thread_type, context.thread_count = "AUTO", self._request.threads
            known = time is not None and stamps_are_true
            may_jump = known and furthest < self._due and (self._slot or (time or 0) <= self._due)
            if packet.is_keyframe and waiting and may_jump and context.name in _CLEAN_KEYFRAMES:
                context.flush_buffers()
                waiting, size, self._valid_from = [], 0, (time or 0) - SLOT_TOLERANCE
            waiting.append((time, packet))
            size += packet.size
            if time is not None:
                furthest = max(furthest, time)
                self._reach(
                    time + (float(packet.duration * packet.time_base) if packet.duration else 0)
                )
            if not known or furthest >= self._due or size > MAX_WAITING_BYTES:
                yield from self._decode(waiting, skimming=known)
                waiting, size = [], 0
        if not self._slot or furthest >= self._due:
            yield from self._decode(waiting, skimming=False)
        yield from media.decoded(self._stream, None, self._clock)

    def _decode(self, packets: list[tuple[float | None, Any]], skimming: bool) -> Iterator[Any]:
        context = self._stream.codec_context
        for time, packet in packets:
            if context.name == "h264":
                needless = skimming and self._slot and time is not None and time < self._due
                context.skip_frame = "NONREF" if needless else "DEFAULT"
            yield from self._media.decoded(self._stream, packet, time or self._clock)

    def _reach(self, time: float) -> None:
        self.reached = min(max(self.reached or 0, time), self._request.end)
        self._media.check_length(self.reached)


# Codecs whose keyframes need nothing that came before. GIF and APNG, for one, draw on a canvas.
_CLEAN_KEYFRAMES = {"h264", "hevc", "vp8", "vp9", "libdav1d", "mpeg2video", "mjpeg", "prores"}
