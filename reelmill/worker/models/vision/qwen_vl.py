"""Qwen3-VL and Qwen2.5-VL, on the native route, which keeps their 3-D positions."""

from __future__ import annotations

import importlib.util
import math
from typing import Any, ClassVar

import numpy as np
import transformers

from reelmill.tasks.errors import JobError
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.protocol import PruningOptions
from reelmill.worker.models.vision.native import NativeVideo


class _QwenVl(NativeVideo):
    needs_vllm = False
    prunes = True
    options: ClassVar[dict[str, Any]] = {"do_resize": False, "do_sample_frames": False}

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        super().__init__(checkpoint, hardware, settings)
        if importlib.util.find_spec("torchvision") is None:
            raise ModelError(f"{self.name} needs torchvision: pip install torchvision")
        vision = self.config.vision_config
        self.group = vision.temporal_patch_size
        self.cells = (
            self.side // vision.patch_size // vision.spatial_merge_size
        ) ** 2 // self.group


class Qwen3Vl(_QwenVl):
    labels_times = True

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        """Each pair of frames gets its own marks, and transformers keeps the template's too.

        vLLM's EVS takes that outer mark for the first frame's. It then shifts all positions, or
        dies if the video comes so early that they pass the start. So with EVS the outer marks go.
        """
        super().__init__(checkpoint, hardware, settings)
        if self._rate and "replace_video_token" in vars(transformers.Qwen3VLProcessor):
            outer = (self.config.vision_start_token_id, self.config.vision_end_token_id)
            before, after = self._turns[True]
            self._turns[True] = [piece for piece in before if piece not in outer], after


class Qwen25Vl(_QwenVl):
    """Its positions tell the pace of the frames, but not where they start, nor any gaps."""

    overflows_in_float16 = True

    def pruning(self, spec: JobSpec) -> PruningOptions:
        pruning, seconds = super().pruning(spec), self.group / (spec.fps or 1)
        if pruning.rate and not math.isclose(seconds, round(seconds), rel_tol=0.02):
            raise JobError(
                "unsupported_option",
                f"When vLLM prunes for {self.name}, it counts whole seconds for each {self.group} "
                f"frames. So `fps` must be {self.group} over a whole number, such as 2, 1 or 0.5.",
            )
        return pruning

    def timing(self, times: list[float]) -> dict[str, Any]:
        steps = np.diff(times)
        seconds = self.group * float(np.median(steps[steps > 0]) if (steps > 0).any() else 1)
        if self._rate:  # vLLM would round 1.999 down
            seconds = max(round(seconds), 1)
        return {
            "fps": self.group / seconds,
            "frames_indices": list(range(len(times))),
            "total_num_frames": len(times),
            "duration": len(times) * seconds / self.group,
        }
