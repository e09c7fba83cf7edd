"""A video model on the native route: the engine encodes and prunes, at one rate for all jobs.

As it stands this serves any model that vLLM does. A family adds what is known about it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from reelmill.kernels.evs import kept_count
from reelmill.tasks.errors import JobError
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec
from reelmill.worker.engines.gpu_split import GIB, Footprint
from reelmill.worker.engines.protocol import Clip, Generator, Prompt, Video
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.protocol import EncodedFrames, Frame, PruningOptions
from reelmill.worker.models.vision.base import Vision
from reelmill.worker.models.vision.chat import turn_around

MOST_FRAMES = 128  # in one window, which holds them as pixels
WORKING_BYTES = 3 * GIB  # for the engine's encoder, which takes a whole window at once
LATE = 88_888.8  # seconds; no time has a longer label


class NativeVideo(Vision):
    needs_vllm = True
    longest_window = 16384
    prunes: ClassVar[bool] = False  # whether vLLM has EVS for it
    labels_times: ClassVar[bool] = False  # whether its processor writes each frame's time
    placeholder: ClassVar[str | None] = None  # for a chat template that takes only text
    options: ClassVar[dict[str, Any]] = {}  # for its processor
    side, group = 448, 1  # `group` frames make one grid of tokens
    cells = 0  # tokens of a frame; measured where a family does not know

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        super().__init__(checkpoint, hardware, settings)
        self._rate = 0.0
        if self.prunes and settings.engine == "vllm":
            given = settings.vllm_overrides.get("video_pruning_rate", settings.native_prune)
            self._rate = float(given or 0)
        self.stop_ids = self.read_stop_ids()
        self._turns = {
            video: turn_around(checkpoint, self.vocabulary, video, self.placeholder)
            for video in (True, False)
        }

    def footprint(self) -> Footprint:
        weights = self.checkpoint.loaded_bytes(self.dtype.itemsize, "")
        return Footprint(self.name, 0, weights, self.window_bytes(), 16, WORKING_BYTES)

    def generator(self, cache: Path) -> Generator:
        video = Video(MOST_FRAMES, self.side, self._rate, self.options)
        return Generator(self.checkpoint.folder, self.engine_window, self.stop_ids, native=video)

    def start(self) -> None:
        """Measures what frames cost in a prompt, which also shows that the model takes video."""
        blank = torch.zeros(1, self.side**2 * 3, dtype=torch.uint8)
        frames = [Frame(LATE + number, blank) for number in range(64)]
        prompts = [self.prompt(frames[:count], 1, "") for count in (0, 1, 32, 64)]
        try:
            bare, one, some, more = map(self.engine.measure, prompts)
        except Exception as error:
            raise ModelError(f"{self.name} does not take a video: {error}") from None
        self.window = self.engine_window - (one - bare)  # the first frame is never pruned
        words = len(prompts[3].ids) - len(prompts[2].ids)
        self.cells = self.cells or math.ceil((more - some - words) / 32)
        most = max((more - some) / 32, (more - bare) / 64)
        self._frame_tokens = math.ceil(max(most, self.window / (MOST_FRAMES - self.group)))

    def pruning(self, spec: JobSpec) -> PruningOptions:
        if spec.prune not in (None, self._rate) or spec.prune_by == "pixels":
            raise JobError(
                "unsupported_option",
                f"This worker's {self.name} prunes embeddings at a rate of {self._rate:g} for all "
                "jobs: leave `prune` and `prune_by` out.",
            )
        if refused := sorted({"embeddings", "mask"} & set(spec.artifacts)):
            message = f"{self.name} has no `{refused[0]}` artifact: it stays inside the engine."
            raise JobError("unsupported_option", message)
        return PruningOptions(self._rate, "embeddings")

    def kept_tokens(self, mask: torch.Tensor) -> int:
        grids = math.ceil(len(mask) / self.group)
        kept = kept_count(grids, self.cells * self.group, self._rate)
        return min(kept, len(mask) * self.cells)

    async def encode(self, frames: np.ndarray, pruning: PruningOptions) -> EncodedFrames:
        """Each frame stays one row of pixels."""
        rows = torch.from_numpy(frames.reshape(len(frames), -1).copy())
        return EncodedFrames(rows, torch.ones(len(frames), 1, dtype=torch.bool), 0)

    def frame_tokens(self, frame: Frame) -> int:
        return self._frame_tokens

    def prompt(
        self, frames: Sequence[Frame], seconds: float | None, text: str, opening: str = ""
    ) -> Prompt:
        before, after = self._turns[bool(frames)]
        times = [frame.time for frame in frames]
        told = "" if self.labels_times or seconds is None else self.times_in_words(times)
        ids = self.vocabulary.lay_out([*before, told, text, *after, opening.lstrip()], 0).ids
        if not frames:
            return Prompt(ids)
        frames = [*frames, *[frames[-1]] * (-len(frames) % self.group)]
        pixels = np.concatenate([frame.embeds.numpy() for frame in frames])
        timing = self.timing([frame.time for frame in frames])
        return Prompt(ids, video=Clip(pixels.reshape(-1, self.side, self.side, 3), timing))

    def timing(self, times: list[float]) -> dict[str, Any]:
        """As frame numbers of a video with 1,000 frames a second, which gives any time exactly."""
        numbers = [round(1000 * time) for time in times]
        total = numbers[-1] + 1
        return {
            "fps": 1000.0,
            "frames_indices": numbers,
            "total_num_frames": total,
            "duration": total / 1000,
        }
