"""A reply in the memory that a decoder process shares with the worker.

The buffer holds the codec's frames, each after its length and on a 64-byte boundary. Decoded sound
is not copied into a frame: the decoder writes it straight into the buffer, after `SOUND_OFFSET`.
"""

from __future__ import annotations

import mmap
import struct
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reelmill import codec
from reelmill.worker.media.messages import SoundChunk

BUFFER_BYTES = 24 << 20
SOUND_OFFSET = 4096
LENGTH = struct.Struct("<I")
ALIGNMENT = 64


@dataclass(frozen=True)
class SharedSound:
    """Where float32 samples lie in a buffer, one channel after another."""

    channels: int
    length: int
    stride: int  # samples from one channel to the next
    buffer: mmap.mmap | None = None  # filled in on the worker's side


def sound_area(buffer: mmap.mmap) -> np.ndarray:
    return np.frombuffer(buffer, np.float32, offset=SOUND_OFFSET)


def write_reply(buffer: mmap.mmap, reply: Any) -> int:
    """Gives the number of frames. A `SoundChunk`'s samples must lie in `sound_area` already."""
    if isinstance(reply, SoundChunk):
        channels, length = reply.samples.shape
        stride = reply.samples.strides[0] // reply.samples.itemsize
        reply = replace(reply, samples=(channels, length, stride))
    frames = codec.encode_frames(reply)
    start = ALIGNMENT
    for frame in (memoryview(each) for each in frames):
        LENGTH.pack_into(buffer, start - LENGTH.size, frame.nbytes)
        buffer[start : start + frame.nbytes] = frame
        start = _next_start(start, frame.nbytes)
    return len(frames)


def read_reply(buffer: mmap.mmap, frame_count: int) -> Any:
    """A `SoundChunk` has a `SharedSound` for its samples. Any other reply owns its memory."""
    frames = []
    start = ALIGNMENT
    for _ in range(frame_count):
        (length,) = LENGTH.unpack_from(buffer, start - LENGTH.size)
        frames.append(bytearray(memoryview(buffer)[start : start + length]))
        start = _next_start(start, length)
    reply = codec.decode_frames(frames)
    if isinstance(reply, SoundChunk):
        channels, length, stride = reply.samples
        return replace(reply, samples=SharedSound(channels, length, stride, buffer))
    return reply


def _next_start(start: int, length: int) -> int:
    return start + (length + LENGTH.size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
