"""Selects the few frames of a long video that are least like each other.

They go into the final prompt, because a small model overlooks a brief event among many notes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reelmill.worker.models.protocol import Frame

MAX_FRAMES = 6


class DistinctFrames:
    def __init__(self, cells: int) -> None:
        """`cells` is the number of tokens in a whole frame."""
        self.frames: list[Frame] = []
        self._cells = cells
        self._mean_embeds: list[np.ndarray] = []  # one for each of `frames`

    def add(self, frames: Sequence[Frame]) -> None:
        """Call in order of time. Frames that kept under half of their tokens are skipped."""
        for frame in frames:
            if 2 * len(frame.embeds) < self._cells:
                continue
            self.frames.append(frame)
            self._mean_embeds.append(frame.embeds.float().numpy().mean(0))
            if len(self.frames) > MAX_FRAMES:
                self._drop_later_of_closest_pair()

    def _drop_later_of_closest_pair(self) -> None:
        means = np.stack(self._mean_embeds)
        distances = np.linalg.norm(means[:, None] - means, axis=-1)
        distances[np.triu_indices(len(means))] = np.inf
        later = int(distances.min(1).argmin())
        del self.frames[later]
        del self._mean_embeds[later]
