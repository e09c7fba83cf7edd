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
    supports_evs = True
    processor_options: ClassVar[dict[str, Any]] = {"do_resize": False, "do_sample_frames": False}

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        super().__init__(checkpoint, hardware, settings)
        if importlib.util.find_spec("torchvision") is None:
            raise ModelError(f"{self.name} needs torchvision: pip install torchvision")
        vision = self.config.vision_config
        self.temporal_patch = vision.temporal_patch_size
        grid = self.side // vision.patch_size // vision.spatial_merge_size
        self.cells = grid**2 // self.temporal_patch


class Qwen3Vl(_QwenVl):
    has_time_labels = True

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        """With EVS, removes the template's vision start and end tokens around the video.

        The processor adds such tokens for each pair of frames, and keeps the template's too. vLLM's
        EVS takes the outer start token for the first frame's. It then shifts all positions, or
        crashes if the video comes so early in the prompt that they become negative.
        """
        super().__init__(checkpoint, hardware, settings)
        if self._pruning_rate and "replace_video_token" in vars(transformers.Qwen3VLProcessor):
            outer = (self.config.vision_start_token_id, self.config.vision_end_token_id)
            prefix = [piece for piece in self._video_template.prefix if piece not in outer]
            self._video_template = self._video_template._replace(prefix=prefix)


class Qwen25Vl(_QwenVl):
    """Its positions encode the interval between frames, but not the first one's time or gaps."""

    overflows_in_float16 = True

    def pruning(self, spec: JobSpec) -> PruningOptions:
        pruning = super().pruning(spec)
        grid_seconds = self.temporal_patch / (spec.fps or 1)
        if pruning.rate and not math.isclose(grid_seconds, round(grid_seconds), rel_tol=0.02):
            raise JobError(
                "unsupported_option",
                f"When vLLM prunes for {self.name}, it counts whole seconds for each "
                f"{self.temporal_patch} frames. So `fps` must be {self.temporal_patch} over a "
                "whole number, such as 2, 1 or 0.5.",
            )
        return pruning

    def video_metadata(self, times: list[float]) -> dict[str, Any]:
        intervals = np.diff(times)
        intervals = intervals[intervals > 0]
        grid_seconds = self.temporal_patch * float(np.median(intervals) if len(intervals) else 1)
        if self._pruning_rate:  # vLLM would round 1.999 down
            grid_seconds = max(round(grid_seconds), 1)
        return {
            "fps": self.temporal_patch / grid_seconds,
            "frames_indices": list(range(len(times))),
            "total_num_frames": len(times),
            "duration": len(times) * grid_seconds / self.temporal_patch,
        }
