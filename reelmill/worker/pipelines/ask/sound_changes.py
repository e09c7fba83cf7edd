"""Where the voices, the room or the microphone change for good.

A stretch is a few consecutive clips, modelled as a Gaussian of their cepstra. The sound is new if
hardly any stretch after a time is like one before it. So turns in a conversation are no change,
since its voices come back.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reelmill.worker.media.messages import STEP_SECONDS
from reelmill.worker.pipelines.ask.cepstra import Cepstra

STRETCH_CLIPS = 3  # 4.6 s of speech; one begins with every clip
MIN_SIDE = 7  # stretches on each side of a change, 14 s of speech
MIN_APART = 10  # stretches between two changes, 15 s of speech
# So many stretches on each side are compared: a twelfth of all, from 90 s to 5 min of speech.
REACH_SHARE = 1 / 12
MIN_REACH = 60
MAX_REACH = 200
RETURNING_SHARE = 0.03  # of the compared stretches may be like the other side's by chance
VARIANCE_FLOOR = 0.02
MIN_USUAL_DIVERGENCE = 1.2  # nats; repeated or synthetic sound has less than any speech
SAME_CONTRAST = 1.5  # up to which there is no evidence
SOUND_WEIGHT = 30.0  # nats for each unit of contrast above that
MAX_EVIDENCE = 100.0


class _Stretches(NamedTuple):
    starts: np.ndarray  # seconds, in order
    ends: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def part(self, rows: slice) -> _Stretches:
        return _Stretches(*(column[rows] for column in self))


def sound_evidence(cepstra: Cepstra) -> dict[float, float]:
    """In nats by time, with one entry for each change."""
    stretches = _stretches(cepstra)
    count = len(stretches.starts)
    reach = int(np.clip(count * REACH_SHARE, MIN_REACH, MAX_REACH))
    contrasts = np.zeros(count)
    abruptness = np.zeros(count)
    for first in range(0, count, reach):  # in blocks, so that no matrix grows with the recording
        offset = max(first - reach, 0)
        block = _Block(stretches.part(slice(offset, first + 2 * reach)), reach)
        for index in range(first, min(first + reach, count)):
            contrasts[index], abruptness[index] = block.compare_sides(index - offset)

    found = {}
    for index in (contrasts > SAME_CONTRAST).nonzero()[0]:
        if contrasts[index] == contrasts[_around(index, MIN_APART)].max():
            # The contrast is nearly as high a clip or two from the change.
            near = _around(index, STRETCH_CLIPS)
            time = stretches.starts[near][abruptness[near].argmax()]
            evidence = min(SOUND_WEIGHT * (contrasts[index] - SAME_CONTRAST), MAX_EVIDENCE)
            found[round(float(time), 2)] = float(evidence)
    return found


def _around(index: int, reach: int) -> slice:
    return slice(max(index - reach, 0), index + reach + 1)


def _stretches(cepstra: Cepstra) -> _Stretches:
    """Those of all channels together. Each has the clips of one channel."""
    rows = np.arange(len(cepstra.spans) - STRETCH_CLIPS + 1)[:, None] + np.arange(STRETCH_CLIPS)
    rows = rows[cepstra.channels[rows[:, 0]] == cepstra.channels[rows[:, -1]]]
    rows = rows[cepstra.spans[rows[:, 0], 0].argsort(kind="stable")]
    means = cepstra.means[rows].astype(np.float32)
    variances = cepstra.variances[rows].mean(1, np.float32) + means.var(1) + VARIANCE_FLOOR
    starts = cepstra.spans[rows[:, 0], 0]
    return _Stretches(starts, cepstra.spans[rows[:, -1], 1], means.mean(1), variances)


class _Block:
    """Consecutive stretches, and the divergence between each two."""

    def __init__(self, stretches: _Stretches, reach: int) -> None:
        self._reach = reach
        self._ends = stretches.ends
        self._divergences = _divergences(stretches.means, stretches.variances)
        self._precedes = stretches.ends[:, None] < stretches.starts + STEP_SECONDS / 2
        apart = self._precedes | self._precedes.T
        self._nearest = np.where(apart, self._divergences, np.inf).min(1)

    def compare_sides(self, index: int) -> tuple[float, float]:
        """The contrast at this stretch's start, and its divergence from the stretch before it.

        The contrast is how far the most alike stretches of the two sides diverge, as a multiple
        of how far a stretch here usually diverges from the one most like it.
        """
        first = max(index - self._reach, 0)
        before = first + self._precedes[first:index, index].nonzero()[0]
        after = slice(index, index + self._reach)
        across = self._divergences[before, after]
        if min(across.shape) < MIN_SIDE:
            return 0, 0
        closest = np.quantile(np.concatenate([across.min(0), across.min(1)]), RETURNING_SHARE)
        usual = max(np.median(self._nearest[first : after.stop]), MIN_USUAL_DIVERGENCE)
        return float(closest / usual), float(across[self._ends[before].argmax(), 0])


def _divergences(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Kullback-Leibler, summed over both directions, between each two diagonal Gaussians."""
    precisions = 1 / variances
    one_way = precisions @ (variances + means**2).T - 2 * (precisions * means) @ means.T
    one_way += (precisions * means**2 - 1).sum(1, keepdims=True)
    return np.asarray(one_way + one_way.T) / 2
