"""Tells which sampled frames show nothing new, so that they are not scaled, sent or compared."""

from __future__ import annotations

from typing import Any

import numpy as np

from reelmill.worker.media.picture import FrameRenderer

SIDE = 128  # pixels of the copies that are compared; shrinking averages sensor noise away
TOLERANCE = 8  # levels of 255; less than what pruning counts as a visible change


class RepeatDetector:
    def __init__(self, renderer: FrameRenderer) -> None:
        self._renderer = renderer
        self._bounds: np.ndarray | None = None  # the lowest and highest values of a repeat

    def is_repeat(self, frame: Any) -> bool:
        """It compares with the last frame that was no repeat, so slow drift adds up."""
        small = self._renderer.averaged(frame, SIDE)
        if self._bounds is not None:
            # Each NumPy call gives up Python's global lock, which NVDEC's threads compete for.
            bounded = np.minimum(np.maximum(small, self._bounds[0]), self._bounds[1])
            if bounded.tobytes() == small.tobytes():
                return True
        wide = small.astype(np.int16)
        self._bounds = np.stack([wide - TOLERANCE, wide + TOLERANCE]).clip(0, 255).astype(np.uint8)
        return False
