"""Samples a video's frames. Slot k is the time `start + k / fps`.

Each slot takes the first frame at or after it, and a frame's time is its own timestamp.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from reelmill.tasks.errors import JobError
from reelmill.worker.media import images, nvdec
from reelmill.worker.media.container import Media
from reelmill.worker.media.messages import SLOT_TOLERANCE, DecodeRequest, End, Frames, slot_after
from reelmill.worker.media.picture import FrameRenderer
from reelmill.worker.media.repeats import RepeatDetector

MESSAGE_BYTES = 6 << 20  # frames are sent once they take this much
MESSAGE_FRAMES = 64  # or are this many
MAX_DEFERRED_BYTES = 64 << 20  # of packets whose decoding a later keyframe may make unnecessary
ARTIFACT_SIDE = 1024  # pixels, at most, for the `frames` artifact

# Codecs whose keyframes depend on no earlier frame. In GIF and APNG, for example, they do.
_INDEPENDENT_KEYFRAMES = {"h264", "hevc", "vp8", "vp9", "libdav1d", "mpeg2video", "mjpeg", "prores"}


def read_frames(media: Media) -> Iterator[Frames | End]:
    request = media.request
    stream = media.picture()
    still = is_still(media)
    if not still:
        media.refuse_overlong(stream)
    sampler = _FrameSampler(media, stream)
    renderer = FrameRenderer(stream.sample_aspect_ratio)
    yield from _rendered(itertools.islice(sampler, 1 if still else None), renderer, request)
    whole_file = not request.start and not request.first_slot and math.isinf(request.end)
    if whole_file and not sampler.count:
        message = "No frame of the picture can be decoded. Copy or export the file again."
        raise JobError("unreadable_media", message)
    end = End(None) if still else media.end("picture", sampler.end_time)
    if not still and _is_picture_format(media) and not images.needs_pillow(media):
        end.warnings.append(
            f"The file's frames have no times, so {stream.guessed_rate} a second were assumed. "
            "Raise `fps` to see more of them."
        )
    yield end


def _rendered(
    sampled: Iterator[tuple[float, Any]], renderer: FrameRenderer, request: DecodeRequest
) -> Iterator[Frames]:
    detector = RepeatDetector(renderer)
    squares: list[np.ndarray] = []
    times: list[float] = []
    thumbnails: list[np.ndarray] = []
    repeats: list[bool] = []

    def message() -> Frames:
        pixels = np.array(squares, np.uint8).reshape(-1, request.side, request.side, 3)
        return Frames(pixels, times, thumbnails, repeats)

    for time, decoded in sampled:
        frame = nvdec.to_host(decoded)
        times.append(round(max(time, 0), 3))
        repeats.append(request.skip_repeats and detector.is_repeat(frame))
        if not repeats[-1]:
            squares.append(renderer.square(frame, request.side))
        if request.pictures:
            thumbnails.append(renderer.thumbnail(frame, ARTIFACT_SIDE))
        size = sum(array.nbytes for array in squares + thumbnails)
        if size >= MESSAGE_BYTES or len(times) == MESSAGE_FRAMES:
            yield message()
            squares = []
            times = []
            thumbnails = []
            repeats = []
    if times:
        yield message()


def is_still(media: Media) -> bool:
    if images.needs_pillow(media):
        return not images.is_animated(media)
    return _is_picture_format(media) and not images.is_sequence(media)


def _is_picture_format(media: Media) -> bool:
    return media.format.endswith("_pipe") or media.format in ("image2", "mjpeg")


def count_frames(media: Media) -> int:
    """How many frames would be sampled, from the packets' timestamps. Decodes no video."""
    request = media.request
    slots = set()
    if images.needs_pillow(media):
        times: Iterator[float | None] = (time for time, _, _ in images.timed_frames(media))
    else:
        streams = media.recordings(media.picture())
        times = (time for stream in streams for time, _ in media.packets(stream))
    for time in times:
        if time is not None and request.start <= time < request.end:
            media.check_length(time)
            slots.add(slot_after(time, request.start, request.fps))
    return len(slots)


def _check_picture(media: Media, stream: Any) -> None:
    limit = media.request.limits.pixels
    decoder = stream.codec_context
    if media.oversize or (decoder and decoder.width * decoder.height > limit):
        raise images.too_many_pixels(limit)


class _FrameSampler:
    """Iterates over the sampled frames with their times, and decodes only what they depend on.

    Packets are deferred until one reaches the next slot. If a keyframe comes first, the deferred
    ones are dropped. All times are in seconds.

    Store no generator or bound method on this object. The reference cycle would keep the decoder
    and its threads alive until the garbage collector runs.
    """

    def __init__(self, media: Media, stream: Any) -> None:
        self.count = 0  # of the frames sampled so far
        self.end_time: float | None = None  # how far the stream has been read
        self._media = media
        self._stream = stream
        self._request = media.request
        self._slot = self._request.first_slot  # the next to fill
        self._frame_interval = 1 / float(stream.guessed_rate or 25)
        self._last_decoded_time = -self._frame_interval
        # After a skip to a keyframe, earlier frames of an open GOP lack their reference frames.
        self._valid_from = -math.inf
        self._frame_before_start: Any = None

    @property
    def _slot_time(self) -> float:
        return self._request.start + self._slot / self._request.fps - SLOT_TOLERANCE

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        request = self._request
        for time, end, frame in self._timed_frames():
            self._advance_end(end)
            if time < self._valid_from:
                continue
            if time < self._slot_time:
                self._frame_before_start = frame if not self._slot else None
                continue
            if time >= min(self._slot_time + 1 / request.fps, request.end):
                yield from self._frame_shown_at_start()
            if time >= request.end:
                return
            self._frame_before_start = None
            self._slot = slot_after(time, request.start, request.fps)
            self.count += 1
            yield time, frame
        if self.end_time and self.end_time > request.start:
            yield from self._frame_shown_at_start()

    def _timed_frames(self) -> Iterator[tuple[float, float, Any]]:
        """Each decoded frame, after the times at which it appears and ends."""
        if images.needs_pillow(self._media):
            for time, end, image in images.timed_frames(self._media):
                yield time, end, images.to_frame(image)
            return
        for stream in self._media.recordings(self._stream):
            _check_picture(self._media, stream)
            self._stream = stream
            for frame in self._decoded_frames():
                time = self._last_decoded_time = self._time_of(frame)
                yield time, time + self._frame_interval, frame

    def _time_of(self, frame: Any) -> float:
        if frame.pts is None:
            return self._last_decoded_time + self._frame_interval
        return frame.pts * float(self._stream.time_base) - self._media.origin

    def _frame_shown_at_start(self) -> Iterator[tuple[float, Any]]:
        """For a first slot without a frame: a screen recording may show one frame for minutes."""
        if self._frame_before_start is not None:
            self.count += 1
            yield self._request.start, self._frame_before_start

    def _decoded_frames(self) -> Iterator[Any]:
        media = self._media
        decoder = self._stream.codec_context
        deferred: list[tuple[float | None, Any]] = []
        deferred_bytes = 0
        latest_time = -math.inf  # of any packet so far
        has_display_times = media.container.format.name != "avi"  # AVI's follow decoding order
        for number, (time, packet) in enumerate(media.packets(self._stream)):
            if not number:
                decoder.options = {"max_pixels": str(self._request.limits.pixels)}
                decoder.thread_type = "AUTO"
                decoder.thread_count = self._request.threads
            time_known = time is not None and has_display_times
            if (
                packet.is_keyframe
                and deferred
                and time_known
                and self._may_skip_to(time or 0, latest_time)
            ):
                decoder.flush_buffers()
                deferred = []
                deferred_bytes = 0
                self._valid_from = (time or 0) - SLOT_TOLERANCE
            deferred.append((time, packet))
            deferred_bytes += packet.size
            if time is not None:
                latest_time = max(latest_time, time)
                duration = float(packet.duration * packet.time_base) if packet.duration else 0
                self._advance_end(time + duration)
            slot_reached = latest_time >= self._slot_time
            if not time_known or slot_reached or deferred_bytes > MAX_DEFERRED_BYTES:
                yield from self._decode(deferred, skip_unreferenced=time_known)
                deferred = []
                deferred_bytes = 0
        if not self._slot or latest_time >= self._slot_time:
            yield from self._decode(deferred, skip_unreferenced=False)
        yield from media.decoded(self._stream, None, self._last_decoded_time)

    def _may_skip_to(self, keyframe_time: float, latest_time: float) -> bool:
        """Whether no sampled frame depends on the packets before this keyframe."""
        needs_frame_before_start = not self._slot and keyframe_time > self._slot_time
        return (
            latest_time < self._slot_time
            and not needs_frame_before_start
            and self._stream.codec_context.name in _INDEPENDENT_KEYFRAMES
        )

    def _decode(
        self, packets: list[tuple[float | None, Any]], skip_unreferenced: bool
    ) -> Iterator[Any]:
        """H.264 can skip frames that lie before the next slot and that no other frame refers to."""
        decoder = self._stream.codec_context
        for time, packet in packets:
            if decoder.name == "h264":
                unsampled = self._slot and time is not None and time < self._slot_time
                decoder.skip_frame = "NONREF" if skip_unreferenced and unsampled else "DEFAULT"
            yield from self._media.decoded(self._stream, packet, time or self._last_decoded_time)

    def _advance_end(self, time: float) -> None:
        """Raises `too_large` once the stream is longer than the limit."""
        self.end_time = min(max(self.end_time or 0, time), self._request.end)
        self._media.check_length(self.end_time)
