"""A sound track as blocks of 16 kHz samples, in which position is time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from reelmill.worker.media.container import Media
from reelmill.worker.media.messages import RATE, STEP

BLOCK = 256 * STEP  # about 8 s
TOLERANCE = 0.1  # seconds by which stamps may stray from the samples before we follow them
WARM_UP = 1.0  # seconds that a decoder is given before a span starts


class Sound:
    """Iterating gives `[channels, BLOCK]` float32 blocks of the span; the last may be shorter."""

    def __init__(self, media: Media, stream: Any) -> None:
        self._media, self._stream = media, stream
        self.reached: float | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return _in_blocks(self._placed(self._resampled(self._frames())))

    def _frames(self) -> Iterator[tuple[float | None, Any]]:
        media, stream = self._media, self._stream
        tick, first, last = float(stream.time_base), media.request.start - WARM_UP, 0.0
        for time, packet in media.packets(stream):
            last = last if time is None else time
            if time is None or time + (packet.duration or 0) * tick >= first:
                for frame in media.decoded(stream, packet, last):
                    yield None if frame.pts is None else frame.pts * tick - media.origin, frame
        for frame in media.decoded(stream, None, last):
            yield None, frame

    def _resampled(
        self, frames: Iterator[tuple[float | None, Any]]
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Pieces with their start times. A gap or a change of format begins a new run."""
        run: _Run | None = None
        dropped_at = -math.inf
        for time, frame in frames:
            ahead = 0.0 if run is None or time is None else time - run.end
            if run is None or ahead > TOLERANCE or not run.takes(frame):
                start = (time or 0.0) if run is None else run.end + max(ahead, 0)
                yield from run.drain(last=True) if run else ()
                run = _Run(frame, start, run.layout if run else frame.layout)
            elif -5 * TOLERANCE < ahead < -TOLERANCE and run.end > dropped_at + 1:
                dropped_at = run.end  # the recorder's clock runs fast: shed a frame, as players do
                continue
            if run.add(frame) > 4:
                yield from run.drain(last=False)
        yield from run.drain(last=True) if run else ()

    def _placed(self, pieces: Iterator[tuple[float, np.ndarray]]) -> Iterator[np.ndarray]:
        """Fills gaps with silence and cuts to the span."""
        request = self._media.request
        position = round(request.start * RATE)
        stop = round(request.end * RATE) if math.isfinite(request.end) else 2**62
        for time, samples in pieces:
            first = round(time * RATE)
            self.reached = min(first + samples.shape[1], stop) / RATE
            self._media.check_length(self.reached)
            while (gap := min(first, stop) - position) > 0:
                yield np.zeros((len(samples), min(gap, BLOCK)), np.float32)
                position += min(gap, BLOCK)
            samples = samples[:, max(position - first, 0) : max(stop - first, 0)]
            yield samples
            position += samples.shape[1]
            if position >= stop:
                return


class _Run:
    """Unbroken frames of one format. Resampling some seconds at a time is cheaper."""

    def __init__(self, frame: Any, start: float, layout: Any) -> None:
        self.layout, self.end = layout, start
        self._format = _format_of(frame)
        self._start, self._given = start, 0
        self._waiting = av.AudioFifo()
        self._resampler = av.AudioResampler("flt", layout, RATE)

    def takes(self, frame: Any) -> bool:
        return _format_of(frame) == self._format

    def add(self, frame: Any) -> float:
        """Gives the seconds that are waiting."""
        frame.pts = None
        self._waiting.write(frame)
        self.end += frame.samples / frame.sample_rate
        return float(self._waiting.samples / frame.sample_rate)

    def drain(self, last: bool) -> Iterator[tuple[float, np.ndarray]]:
        frames = self._resampler.resample(self._waiting.read()) if self._waiting.samples else []
        for frame in frames + (self._resampler.resample(None) if last else []):
            samples = frame.to_ndarray().reshape(frame.samples, -1).T
            yield self._start + self._given / RATE, np.nan_to_num(samples, posinf=0, neginf=0)
            self._given += frame.samples


def _format_of(frame: Any) -> tuple[int, str, int]:
    return frame.sample_rate, frame.format.name, frame.layout.nb_channels


def _in_blocks(pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    rest = None
    for piece in pieces:
        rest = piece if rest is None else np.concatenate([rest, piece], axis=1)
        while rest.shape[1] >= BLOCK:
            yield rest[:, :BLOCK]
            rest = rest[:, BLOCK:]
    if rest is not None and rest.shape[1]:
        yield rest


def mixed(block: np.ndarray) -> np.ndarray:
    """The mean of the channels, after turning over any that would cancel the loudest."""
    if len(block) == 1:
        return block[0]
    products = block @ block.T
    energy = products.diagonal()
    loudest = energy.argmax()
    signs = np.where(products[loudest] < -0.5 * np.sqrt(energy * energy[loudest]), -1, 1)
    return (signs * signs[0] / len(block)).astype(np.float32) @ block
