"""Cuts one channel into windows of speech: long silences dropped, windows full, cuts in pauses."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from reelmill.worker.media.messages import (
    STEP,
    STEP_SECONDS,
    WINDOW_STEPS,
    DecodeRequest,
    Samples,
    SpeechWindow,
)
from reelmill.worker.media.pauses import best_cut
from reelmill.worker.media.timeline import Backend

SURE = 0.5  # probability of speech
LIKELY = 0.3
SURE_STEPS = 3  # so many sure steps in a row are speech; fewer are a click
MARGIN = 25  # steps kept on each side of speech, 0.8 s: soft words at its edges survive
QUIET = 0.05  # a step 26 dB below the window's median speech is a pause

# The columns of a table with one row for each step. A front end measures the first three.
PROBABILITY, LOUDNESS, PEAK, TIME = range(4)


class WindowCutter:
    """Decides from the steps' measurements alone, so the samples can stay on the device."""

    def __init__(
        self, request: DecodeRequest, backend: Backend, channel: int | None, claimed: float | None
    ) -> None:
        self._request = request
        self._backend = backend
        self._channel = channel
        self._claimed = claimed
        self._count = 0  # steps so far
        self._before = np.zeros(0)  # probabilities of the steps that precede the undecided ones
        self._undecided = np.zeros((0, 4))  # speech may yet follow within the margin
        self._undecided_samples = backend.silence(1, 0)[0]
        self._kept = np.zeros((0, 4))  # near speech, and not yet in a window
        self._kept_samples = self._undecided_samples

    def add(self, samples: Samples, measured: np.ndarray) -> Iterator[SpeechWindow]:
        """`measured` is `[steps, 3]`. Only a recording's last step may be short."""
        numbers = self._count + np.arange(len(measured))
        steps = np.column_stack([measured, self._request.start + numbers * STEP_SECONDS])
        self._count += len(steps)
        self._undecided = np.concatenate([self._undecided, steps])
        self._undecided_samples = self._backend.join([self._undecided_samples, samples])
        self._keep_near_speech(len(self._undecided) - MARGIN - SURE_STEPS)
        yield from self._full_windows()

    def finish(self) -> Iterator[SpeechWindow]:
        self._keep_near_speech(len(self._undecided))
        yield from self._full_windows()
        yield from self._take_window(len(self._kept))

    def _keep_near_speech(self, count: int) -> None:
        """Decides about the first `count` undecided steps."""
        if count <= 0:
            return
        probabilities = np.concatenate([self._before, self._undecided[:, PROBABILITY]])
        speech = _count_around(probabilities >= SURE, SURE_STEPS // 2) == SURE_STEPS
        keep = _count_around(speech, MARGIN)[len(self._before) :][:count] > 0
        bounded = np.concatenate([[False], keep, [False]])
        runs = (bounded[1:] != bounded[:-1]).nonzero()[0].reshape(-1, 2) * STEP
        pieces = [self._undecided_samples[start:stop] for start, stop in runs.tolist()]
        self._kept_samples = self._backend.join([self._kept_samples, *pieces])
        self._kept = np.concatenate([self._kept, self._undecided[:count].compress(keep, 0)])
        self._before = probabilities[: len(self._before) + count][-MARGIN - SURE_STEPS :]
        self._undecided = self._undecided[count:]
        self._undecided_samples = self._undecided_samples[count * STEP :]

    def _full_windows(self) -> Iterator[SpeechWindow]:
        while len(self._kept) > WINDOW_STEPS:
            steps = self._kept[: WINDOW_STEPS + 1]
            cut = best_cut(
                _voiced(steps), steps[:, LOUDNESS], WINDOW_STEPS // 2, WINDOW_STEPS, WINDOW_STEPS
            )
            yield from self._take_window(cut)

    def _take_window(self, count: int) -> Iterator[SpeechWindow]:
        steps = self._kept[:count]
        samples = self._kept_samples[: count * STEP]
        self._kept = self._kept[count:]
        self._kept_samples = self._kept_samples[count * STEP :]
        if not count or steps[:, PROBABILITY].max() < SURE:  # only the last window's margin
            return
        peak = float(steps[:, PEAK].max())
        if peak and not 0.1 <= peak <= 1.5:  # models expect an ordinary level
            samples = samples * (0.5 / peak)
        times = steps[:, TIME].copy()
        progress = float(self._request.progress(times[-1], self._claimed))
        loudness = steps[:, LOUDNESS].copy()
        yield SpeechWindow(samples, times, _voiced(steps), loudness, self._channel, progress)


def _count_around(flags: np.ndarray, reach: int) -> np.ndarray:
    """How many flags are set within `reach` of each place."""
    size = 2 * reach + 1
    totals = np.concatenate([np.zeros(reach + 1, bool), flags, np.zeros(reach, bool)]).cumsum()
    return np.asarray(totals[size:] - totals[:-size])


def _voiced(steps: np.ndarray) -> np.ndarray:
    """The detector holds on through short pauses, so a near-silent step counts as one too."""
    likely = steps[:, PROBABILITY] >= LIKELY
    speech_loudness = steps[:, LOUDNESS][likely]
    if not len(speech_loudness):
        return likely
    middle = len(speech_loudness) // 2
    speech_loudness.partition(middle)
    median = speech_loudness[middle]
    return np.asarray(likely & (steps[:, LOUDNESS] >= QUIET * median))
