"""Turns audio samples in memory into a file that a worker can read."""

from __future__ import annotations

import io
import struct
from typing import Any, BinaryIO

from reelmill.tasks.errors import InvalidSpec

MAX_CHANNELS = 16


def as_wav(samples: Any, rate: int | None) -> BinaryIO:
    """NumPy or torch samples, mono or with channels along either axis, as a float32 WAV."""
    import numpy as np

    if rate is None or not 1000 <= rate <= 768_000:
        raise InvalidSpec("sample_rate: samples need their rate, 1,000 to 768,000", "sample_rate")
    if hasattr(samples, "detach"):  # a torch tensor
        samples = samples.detach().cpu()
        samples = (samples.float() if samples.is_floating_point() else samples).numpy()
    array = np.asarray(samples)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not array.size:
        shape = list(array.shape)
        raise InvalidSpec(f"input: {array.dtype} of shape {shape} is not audio samples", "input")
    if array.dtype.kind != "f":  # scale integers to [-1, 1)
        limits = np.iinfo(array.dtype)
        half = (limits.max - limits.min + 1) / 2
        array = (array - (limits.min + half)) / half
    frames = array.reshape(len(array), -1)
    frames = frames.T if frames.shape[0] < frames.shape[1] else frames
    channels = frames.shape[1]
    if channels > MAX_CHANNELS:
        raise InvalidSpec(f"input: has {channels} channels; the limit is {MAX_CHANNELS}", "input")
    data = frames.astype("<f4").tobytes()
    size = min(len(data), 0xFFFFFFFF)  # the largest size means "until the file ends"
    rate = int(rate)
    header = struct.pack(
        "<4sI4s4sIHHIIHH4sI", b"RIFF", min(size + 36, 0xFFFFFFFF), b"WAVE",
        b"fmt ", 16, 3, channels, rate, rate * channels * 4, channels * 4, 32, b"data", size,
    )  # fmt: skip
    return io.BytesIO(header + data)
