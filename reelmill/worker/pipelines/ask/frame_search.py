"""Finds the stretches of a video that match a question: coarsely, and then view by view.

Every view leaves its times and score, but only the views around the best probes keep their frames.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reelmill.worker.models.protocol import Frame
from reelmill.worker.pipelines.ask import thumbnails
from reelmill.worker.pipelines.ask.relevance import Relevance
from reelmill.worker.pipelines.ask.views import View
from reelmill.worker.pipelines.concurrency import WindowLimiter, numbered

PROBE_SECONDS = 4.0  # at most, between probes of a picture that keeps changing
CUT_DISTANCE = 25.0  # levels of 255 between thumbnails
BEST_PROBES = 8  # that keep their frames
REFINED_PROBES = 3  # around which every view is scored
MAX_NEIGHBOURS = 4  # unscored views that are kept on each side of a probe
CERTAIN_LEAD = 3.5  # nats over a blank frame; what a video lacks seldom gets more
PEAK_SHARE = 0.7  # of the best score, that a match needs


class SeenMatch(NamedTuple):
    start: float
    end: float
    frame: Frame  # its best
    score: float


@dataclass(eq=False)
class _Entry:
    start: float
    end: float
    frame: Frame | None
    is_probe: bool
    score: float | None = None


class FrameSearch:
    def __init__(self, question: Relevance, limiter: WindowLimiter, fps: float) -> None:
        self._question = question
        self._limiter = limiter
        self._settled_seconds = 1.5 / fps  # a view that lasts longer was sampled twice
        self._entries: list[_Entry] = []
        self._with_frames: set[int] = set()  # indices of entries
        self._best: list[int] = []  # the same, best first
        self._last_probe: View | None = None
        self._previous: View | None = None

    async def add(self, views: Sequence[View]) -> None:
        """The coarse pass. Call it in order of time."""
        first = len(self._entries)
        for view in views:
            self._entries.append(_Entry(view.start, view.end, view.frame, self._is_probe(view)))
            self._previous = view
            if self._entries[-1].is_probe:
                self._last_probe = view
        added = range(first, len(self._entries))
        probes = [index for index in added if self._entries[index].is_probe]
        await self._score(probes)
        self._best = sorted(self._best + probes, key=self._rank)[:BEST_PROBES]

        latest = range(len(self._entries))[-MAX_NEIGHBOURS:]  # the next probe may need them
        wanted = {*latest, *(each for index in self._best for each in self._around(index))}
        for index in {*self._with_frames, *added} - wanted:
            self._entries[index].frame = None
        self._with_frames = wanted

    async def refine(self) -> None:
        """The second look, once all views are added."""
        around = {each for index in self._best[:REFINED_PROBES] for each in self._around(index)}
        unscored = [index for index in sorted(around) if self._entries[index].score is None]
        await self._score(unscored)
        self._best = sorted(self._best + unscored, key=self._rank)

    def matches(self) -> list[SeenMatch]:
        """The runs of views that match the question, best first."""
        return self._runs(self._scores(), self._best)

    async def matches_with(self, answer: Relevance) -> list[SeenMatch]:
        """The same, where the views that also show the answer count for more."""
        scores = self._scores()
        candidates = [index for index in self._best[:BEST_PROBES] if scores[index] >= 0]
        if not (answer.has_keywords and candidates):
            return self.matches()
        gains = await self._relevance(answer, candidates)
        for index, gain in zip(candidates, gains, strict=True):
            for each in range(index, self._next_scored(index)):
                scores[each] += max(gain, 0)
        return self._runs(scores, sorted(self._best, key=lambda index: -scores[index]))

    async def is_certain(self, match: SeenMatch) -> bool:
        """Any picture makes some words likelier than no picture does, so a score needs a lead."""
        if match.score < CERTAIN_LEAD:
            return False
        return match.score - await self._question.of_blank_frames() >= CERTAIN_LEAD

    def _is_probe(self, view: View) -> bool:
        previous = self._previous
        probe = self._last_probe
        if previous is None or probe is None or view.start - probe.start >= PROBE_SECONDS:
            return True
        if max(view.seconds, previous.seconds) > self._settled_seconds:
            return True
        if view.is_whole and not previous.is_whole:
            return True
        if view.thumbnail is None or probe.thumbnail is None:
            return False
        return thumbnails.distance(view.thumbnail, probe.thumbnail) > CUT_DISTANCE

    def _rank(self, index: int) -> tuple[float, float]:
        """Without keywords all scores are 0, and the longest views come first."""
        entry = self._entries[index]
        return -(entry.score or 0), entry.start - entry.end

    def _around(self, probe: int) -> list[int]:
        """A probe, and the views between it and the probes on each side."""
        indices = [probe]
        for step in (-1, 1):
            index = probe + step
            while 0 <= index < len(self._entries) and abs(index - probe) <= MAX_NEIGHBOURS:
                if self._entries[index].is_probe:
                    break
                indices.append(index)
                index += step
        return indices

    def _next_scored(self, index: int) -> int:
        later = range(index + 1, len(self._entries))
        return next((each for each in later if self._entries[each].score is not None), later.stop)

    def _frame(self, index: int) -> Frame:
        frame = self._entries[index].frame
        assert frame is not None
        return frame

    async def _relevance(self, relevance: Relevance, indices: list[int]) -> list[float]:
        frames = numbered(map(self._frame, indices))
        return await self._limiter.map(lambda pair: relevance.of(pair[1]), frames)

    async def _score(self, indices: list[int]) -> None:
        scores = await self._relevance(self._question, indices)
        for index, score in zip(indices, scores, strict=True):
            self._entries[index].score = score

    def _scores(self) -> list[float]:
        """A view that was not scored has the score of the one before it."""
        scores: list[float] = []
        for entry in self._entries:
            scores.append(scores[-1] if entry.score is None else entry.score)
        return scores

    def _runs(self, scores: list[float], best_first: list[int]) -> list[SeenMatch]:
        if (peak := max(scores, default=0)) <= 0:
            return []
        cutoff = max(PEAK_SHARE * peak, (peak + min(scores)) / 2)
        found: dict[int, SeenMatch] = {}  # by first view
        for index in best_first:
            if scores[index] < cutoff:
                continue
            first = last = index
            while first and scores[first - 1] >= cutoff:
                first -= 1
            while last + 1 < len(scores) and scores[last + 1] >= cutoff:
                last += 1
            times = self._entries[first].start, self._entries[last].end
            found.setdefault(first, SeenMatch(*times, self._frame(index), scores[index]))
        return list(found.values())
