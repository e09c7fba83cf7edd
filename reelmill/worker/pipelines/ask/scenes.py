"""Keeps the few frames of a long video that are least like each other, for its final answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reelmill.worker.models.protocol import Shot

SCENES = 6


class Scenes:
    """A note can mention a brief event and still lose it among the others. Its picture cannot."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self.shots: list[Shot] = []
        self._looks: list[np.ndarray] = []

    def consider(self, shots: Sequence[Shot]) -> None:
        """Call in order of time. Of the two most alike, the later one goes."""
        for shot in shots:
            if 2 * len(shot.embeds) < self._cells:  # too little of the frame to stand alone
                continue
            self.shots.append(shot)
            self._looks.append(shot.embeds.float().numpy().mean(0))
            if len(self.shots) > SCENES:
                looks = np.stack(self._looks)
                apart = np.linalg.norm(looks[:, None] - looks, axis=-1)
                apart[np.triu_indices(len(looks))] = np.inf
                later = int(apart.min(1).argmin())
                del self.shots[later], self._looks[later]
