"""How much a worker does at once. These bounds are what caps its memory."""

from __future__ import annotations

import os
from dataclasses import dataclass

from reelmill.tasks.settings import Settings


@dataclass(frozen=True)
class Hardware:
    device: str  # cpu or cuda
    dtype: str
    jobs: int  # in flight
    decoders: int  # children that may start on a file at once
    speech_windows: int  # of all jobs, between the decoder and the engine's answer; 2 MiB each
    ask_windows: int  # the same for questions; up to 32 MiB each
    spans: int  # of decoded frames that wait for the encoder; 48 MiB each
    speech_batch: int  # clips in one pass of the encoder
    frame_batch: int  # frames in one pass of the encoder

    @classmethod
    def of(cls, settings: Settings, cuda: bool) -> Hardware:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        decoders = settings.decoders or min(cores or 1, 32)
        dtype = {"auto": "bfloat16" if cuda else "float32"}.get(settings.dtype, settings.dtype)
        if cuda:
            return cls("cuda", dtype, 256, decoders, 512, 32, decoders + 4, 32, 64)
        return cls("cpu", dtype, 16, decoders, 16, 4, 3, 2, 2)
