"""Keeps the few frames of a long video that are least like each other, for its final answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reelmill.worker.models.protocol import Frame

SCENES = 6


class Scenes:
    """A note can mention a brief event and still lose it among the others. Its picture cannot."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self.frames: list[Frame] = []
        self._looks: list[np.ndarray] = []

    def consider(self, frames: Sequence[Frame]) -> None:
        """Call in order of time. Of the two most alike, the later one goes."""
        for frame in frames:
            if 2 * len(frame.embeds) < self._cells:  # too little of the frame to stand alone
                continue
            self.frames.append(frame)
            self._looks.append(frame.embeds.float().numpy().mean(0))
            if len(self.frames) > SCENES:
                looks = np.stack(self._looks)
                apart = np.linalg.norm(looks[:, None] - looks, axis=-1)
                apart[np.triu_indices(len(looks))] = np.inf
                later = int(apart.min(1).argmin())
                del self.frames[later], self._looks[later]
