"""Where speech pauses."""

from __future__ import annotations

import numpy as np

from reelmill.worker.media.messages import STEP_SECONDS

SHORTEST_PAUSE_STEPS = 3  # shorter stops are part of a word
IDEAL_PAUSE_SECONDS = 0.8  # a longer pause is no better for a cut


def pauses(voiced: np.ndarray) -> list[tuple[int, int]]:
    """The first step and the end of each pause that has speech on both sides."""
    if not len(voiced):
        return []
    changes = ((voiced[1:] != voiced[:-1]).nonzero()[0] + 1).tolist()
    changes = changes if voiced[0] else changes[1:]  # so that the first is a stop
    pairs = zip(changes[::2], changes[1::2], strict=False)
    return [(stop, start) for stop, start in pairs if start - stop >= SHORTEST_PAUSE_STEPS]


def best_cut(voiced: np.ndarray, loudness: np.ndarray, first: int, last: int, ideal: int) -> int:
    """The middle of a long pause near `ideal`, or the quietest step if speech never pauses."""

    def score(pause: tuple[int, int]) -> float:
        seconds = min((pause[1] - pause[0]) * STEP_SECONDS, IDEAL_PAUSE_SECONDS)
        return seconds - 0.03 * abs(sum(pause) / 2 - ideal) * STEP_SECONDS

    bounded = np.concatenate([[True], voiced[first:last], [True]])
    if found := [(stop + first - 1, start + first - 1) for stop, start in pauses(bounded)]:
        return sum(max(found, key=score)) // 2
    return first + int(np.convolve(loudness, np.ones(3), "same")[first:last].argmin())
