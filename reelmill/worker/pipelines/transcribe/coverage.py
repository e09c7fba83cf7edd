"""Compares where the voice detector found speech with where a model's words landed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reelmill.worker.media.messages import STEP_SECONDS, SpeechWindow
from reelmill.worker.media.pauses import pauses
from reelmill.worker.models.protocol import Hypothesis, Phrase

UNCOVERED_SECONDS = 1.5  # so much speech outside all phrases was skipped by the model
THIN = 0.4  # of the window's letters for each second of speech
PAUSE_REACH = 0.7  # seconds by which a phrase's edge may move into a pause


def without_thin_phrases(hypothesis: Hypothesis, window: SpeechWindow) -> Hypothesis:
    """A phrase is thin if it has far fewer letters for its speech than the window as a whole."""
    if hypothesis.timed_words:
        return hypothesis
    usual = len(hypothesis.text) / max(window.voiced.sum(), 1)

    def is_thin(phrase: Phrase) -> bool:
        voiced = window.voiced[_step(phrase.start) : _step(phrase.end)].sum()
        long_enough = voiced * STEP_SECONDS >= UNCOVERED_SECONDS + 1
        return bool(long_enough and len(phrase.text) / voiced < THIN * usual)

    return replace(hypothesis, phrases=[each for each in hypothesis.phrases if not is_thin(each)])


def uncovered_speech(hypothesis: Hypothesis, window: SpeechWindow) -> list[SpeechWindow]:
    """The stretches of speech that no phrase covers."""
    starts = [0.0, *(phrase.end for phrase in hypothesis.phrases)]
    ends = [*(phrase.start for phrase in hypothesis.phrases), window.seconds]
    # A word's own times are exact. A phrase's are rough, so its edges move into nearby pauses.
    reach = 0.0 if hypothesis.timed_words else PAUSE_REACH
    gaps = [
        (_step_in_pause(window, start, reach), _step_in_pause(window, end, reach))
        for start, end in zip(starts, ends, strict=True)
        if end - start + 2 * reach >= UNCOVERED_SECONDS
    ]
    return [
        window.part(first, last)
        for first, last in gaps
        if window.voiced[first:last].sum() * STEP_SECONDS >= UNCOVERED_SECONDS
    ]


def _step(seconds: float) -> int:
    return round(seconds / STEP_SECONDS)


def _step_in_pause(window: SpeechWindow, seconds: float, reach: float) -> int:
    """The middle of a pause or an end of the window within `reach`, or else the time's own step."""
    step = min(_step(seconds), len(window.times))
    if not reach:
        return step
    middles = np.array(
        [sum(pause) // 2 for pause in pauses(window.voiced)] + [0, len(window.times)]
    )
    nearest = int(middles[np.abs(middles - step).argmin()])
    return nearest if abs(nearest - step) * STEP_SECONDS < reach else step
