"""How much a worker does at once. These bounds are what caps its memory."""

from __future__ import annotations

import os
from dataclasses import dataclass

from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.settings import Settings


def decoders_for(settings: Settings, cuda: bool, workers: int = 1) -> int:
    """Beside a GPU the worker is busy, and a decoder waits for it about a third of the time."""
    linux = hasattr(os, "sched_getaffinity")
    cores = max((len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1) // workers, 1)
    return settings.decoders or min(cores * 3 // 2 if cuda else cores, 32)


@dataclass(frozen=True)
class Hardware:
    device: str  # cpu or cuda
    dtype: str
    wide_dtype: str  # for a model that overflows in float16
    jobs: int  # in flight
    decoders: int  # processes that may start on a file at once
    speech_windows: int  # of all jobs, between the decoder and the engine's answer; 2 MiB each
    ask_windows: int  # the same for questions; up to 32 MiB each, or 100 on the native route
    spans: int  # of decoded frames that wait for the encoder; 48 MiB each
    speech_batch: int  # clips in one pass of the encoder
    frame_batch: int  # frames in one pass of the encoder
    runs_kernels: bool = False  # our Triton kernels, and so the GPU front end
    gpu_decoders: int = 0  # videos that NVDEC may decode at once

    @property
    def readers(self) -> int:
        """Jobs that fetch or decode at once: a few beyond the decoders, so that none idles."""
        return self.decoders + (8 if self.device == "cuda" else 2)

    @classmethod
    def of(
        cls, settings: Settings, cuda: bool, has_bfloat16: bool = True, has_triton: bool = True
    ) -> Hardware:
        decoders = decoders_for(settings, cuda)
        # An engine and its encoder must agree, so vLLM's argument counts as the setting.
        dtype = str(settings.vllm_overrides.get("dtype", settings.dtype))
        half = "bfloat16" if has_bfloat16 else "float16"
        aliases = {"auto": half if cuda else "float32", "half": "float16", "float": "float32"}
        dtypes = aliases.get(dtype, dtype), "bfloat16" if cuda and has_bfloat16 else "float32"
        if dtypes[0] not in ("float32", "float16", half):
            raise InvalidSettings(f"the dtype {dtype} cannot be used here: try {half} or float32")
        if cuda:
            return cls(
                "cuda", *dtypes, jobs=384, decoders=decoders, speech_windows=640, ask_windows=32,
                spans=decoders + 4, speech_batch=32, frame_batch=64, runs_kernels=has_triton,
                gpu_decoders=settings.gpu_decoders,
            )  # fmt: skip
        return cls(
            "cpu", *dtypes, jobs=16, decoders=decoders, speech_windows=16, ask_windows=4,
            spans=3, speech_batch=2, frame_batch=2,
        )  # fmt: skip
