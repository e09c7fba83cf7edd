"""Groups words that have their own times into segments of sentence size."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import STEP_SECONDS, SpeechWindow
from reelmill.worker.models.protocol import Phrase
from reelmill.worker.pipelines.transcribe.coverage import UNCOVERED_SECONDS
from reelmill.worker.pipelines.transcribe.segments import (
    CLAUSE_END,
    LONG_SECONDS,
    LONGEST_SECONDS,
    SENTENCE_END,
)

SHORTEST_PAUSE = 0.2  # seconds between words


def segments_of_words(words: Sequence[Phrase], window: SpeechWindow) -> list[Segment]:
    """No segment spans a gap in which a retry could still find words."""
    if not words:
        return []
    starts, ends, texts = zip(*words, strict=True)
    begins = _in_recording(window, np.array(starts))
    stops = _in_recording(window, np.array(ends) - 1e-4) + 1e-4  # an end belongs to the step before
    stops = np.maximum(np.minimum(stops, np.append(begins[1:], np.inf)), begins)
    cuts = {0, len(words)}
    cuts.update((np.flatnonzero(begins[1:] - stops[:-1] >= UNCOVERED_SECONDS - 0.1) + 1).tolist())
    cuts.update(
        number
        for number, text in enumerate(texts, 1)
        if not text[-1].isalpha() and SENTENCE_END.search(text)
    )
    return [
        Segment(
            round(float(begins[first]), 3),
            round(float(stops[end - 1]), 3),
            "".join(texts[first:end]).strip(),
            window.channel,
        )
        for sentence in itertools.pairwise(sorted(cuts))
        for first, end in _split_if_long(*sentence, begins, stops, texts)
    ]


def _in_recording(window: SpeechWindow, seconds: np.ndarray) -> np.ndarray:
    steps = np.minimum((seconds / STEP_SECONDS).astype(int), len(window.times) - 1)
    return np.asarray(window.times[steps] + seconds - steps * STEP_SECONDS)


def _split_if_long(
    first: int, end: int, begins: np.ndarray, stops: np.ndarray, texts: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """Cuts the words from `first` to `end` at a long pause or a comma, near the middle."""
    seconds = stops[end - 1] - begins[first]
    if seconds > LONG_SECONDS and end - first > 1:
        gaps = begins[first + 1 : end] - stops[first : end - 1]
        clauses = np.array([bool(CLAUSE_END.search(text[-3:])) for text in texts[first : end - 1]])
        off_centre = np.abs(begins[first + 1 : end] - begins[first] - seconds / 2) / seconds
        best = int((gaps + 0.5 * clauses - 1.5 * off_centre).argmax())
        if gaps[best] >= SHORTEST_PAUSE or clauses[best] or seconds > LONGEST_SECONDS:
            yield from _split_if_long(first, first + best + 1, begins, stops, texts)
            yield from _split_if_long(first + best + 1, end, begins, stops, texts)
            return
    yield first, end
