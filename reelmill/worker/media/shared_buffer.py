"""A reply in the memory that a decoder process shares with the worker.

The buffer holds the codec's frames, each after its length and on a 64-byte boundary.
"""

from __future__ import annotations

import mmap
import struct
from typing import Any

from reelmill import codec

BUFFER_BYTES = 16 << 20
LENGTH = struct.Struct("<I")
ALIGNMENT = 64


def write_reply(buffer: mmap.mmap, reply: Any) -> int:
    """Gives the number of frames."""
    frames = codec.encode_frames(reply)
    start = ALIGNMENT
    for frame in (memoryview(each) for each in frames):
        LENGTH.pack_into(buffer, start - LENGTH.size, frame.nbytes)
        buffer[start : start + frame.nbytes] = frame
        start = _next_start(start, frame.nbytes)
    return len(frames)


def read_reply(buffer: mmap.mmap, frame_count: int, copy: bool) -> Any:
    """Without `copy`, its arrays are views that the decoder's next reply overwrites."""
    frames: list[Any] = []
    start = ALIGNMENT
    for _ in range(frame_count):
        (length,) = LENGTH.unpack_from(buffer, start - LENGTH.size)
        frame = memoryview(buffer)[start : start + length]
        frames.append(bytearray(frame) if copy else frame)
        start = _next_start(start, length)
    return codec.decode_frames(frames)


def _next_start(start: int, length: int) -> int:
    return start + (length + LENGTH.size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
