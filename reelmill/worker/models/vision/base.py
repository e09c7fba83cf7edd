"""The base class of all vision models' adapters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reelmill.worker.models.adapter import LanguageAdapter
from reelmill.worker.models.protocol import EncodedFrames, Frame, PruningOptions


class VisionAdapter(LanguageAdapter):
    role = "vision"
    side: int  # of a frame, in pixels
    _blank_frames: Sequence[Frame] = ()

    async def encode(
        self, frames: np.ndarray, pruning: PruningOptions, holds: Sequence[int] = ()
    ) -> EncodedFrames:
        raise NotImplementedError

    async def blank_frames(self) -> Sequence[Frame]:
        if not self._blank_frames:
            noise = np.random.default_rng(0).integers(0, 256, (self.side, self.side, 3), np.uint8)
            pixels = np.stack([np.full_like(noise, 128), noise])
            encoded = await self.encode(pixels, PruningOptions(0, "embeddings"))
            self._blank_frames = [Frame(0, embeds) for embeds in encoded.embeds.chunk(len(pixels))]
        return self._blank_frames

    def frame_times_sentence(self, times: Sequence[float]) -> str:
        """For a model whose prompt has no time labels. Empty if frame n is at second n."""
        if all(abs(time - number) < 0.25 for number, time in enumerate(times)):
            return ""
        return f"The frames are from {', '.join(f'{time:.1f}' for time in times)} seconds.\n"
