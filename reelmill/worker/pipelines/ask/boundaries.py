"""Where chapters begin, from changes of topic, slide, scene and sound, and from pauses.

All evidence is in nats. Dynamic programming finds the boundaries with the most, less a cost for
each. A chapter's words are scored as draws from a vocabulary of its own (a Dirichlet-multinomial),
so a boundary gains where the words on its two sides differ, and loses inside one topic.
"""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelmill.worker.pipelines.ask import thumbnails
from reelmill.worker.pipelines.ask.keywords import Keywords
from reelmill.worker.pipelines.ask.media_context import TextLine
from reelmill.worker.pipelines.ask.views import View

MAX_CHAPTERS = 40
MIN_CHAPTER_SECONDS = 8.0
MAX_CANDIDATES = 1000  # the search is quadratic in them
BOUNDARY_COST = 15.0
WORD_PRIOR = 0.5  # the count that every term has before a chapter begins
SCENE_SECONDS = 12.0  # the views this long before and after a cut are compared
MAX_COMPARED_VIEWS = 24  # on each side
SCENE_WEIGHT = 100.0  # for colours that have nothing in common
SLIDE_WEIGHT = 18.0
SLIDE_SECONDS = 5.0  # for which a slide's pixels stay, before and after it changes
MAX_INK = 0.4  # the share of a slide's pixels that are not of its main colour
SLIDE_ERASED = 0.01  # the share of pixels whose ink a new slide changes, as a bullet does not
PAUSE_WEIGHT = 2.0  # for each second
MAX_PAUSE_SECONDS = 5.0
SOUND_SECONDS = 2.5  # a change of sound counts for the lines and views that begin so near it


@dataclass
class _Look:
    start: float
    colours: np.ndarray
    is_new_slide: bool = False


class PictureChanges:
    """What a video's views say about boundaries. It keeps no pixels but the latest view's."""

    def __init__(self) -> None:
        self._looks: list[_Look] = []
        self._previous: np.ndarray | None = None
        self._changed_at: np.ndarray = np.zeros(())  # each pixel's last change, in seconds
        self._erased: list[tuple[_Look, np.ndarray]] = []  # by the latest views, and still so

    def add(self, views: Sequence[View]) -> None:
        for view in views:
            assert view.thumbnail is not None  # spans without any are encoded again for chapters
            look = _Look(view.start, thumbnails.colour_histogram(view.thumbnail))
            self._looks.append(look)
            if self._previous is not None:
                self._track_slides(look, self._previous, view.thumbnail)
            self._previous = view.thumbnail

    def _track_slides(self, look: _Look, before: np.ndarray, after: np.ndarray) -> None:
        """Pixel by pixel, so that a speaker who moves beside the slide does not matter."""
        changed = thumbnails.changed_pixels(before, after)
        paper = np.median(before, (0, 1)).astype(np.uint8)
        ink = thumbnails.changed_pixels(before, paper)
        erased = ink & changed & (ink.mean() < MAX_INK)
        was_still = look.start - self._changed_at >= SLIDE_SECONDS
        self._changed_at = np.where(changed, look.start, self._changed_at)
        self._erased = [
            (earlier, pixels & ~changed)
            for earlier, pixels in self._erased
            if look.start - earlier.start < SLIDE_SECONDS
        ]
        self._erased.append((look, erased & was_still))
        for each, pixels in self._erased:
            each.is_new_slide = pixels.mean() >= SLIDE_ERASED

    def evidence(self) -> dict[float, float]:
        """By time. A scene is new if none of its views is like any before, so a cutaway is not."""
        looks = self._looks
        starts = [look.start for look in looks]
        colours = np.array([look.colours for look in looks])
        found = {}
        for index, look in enumerate(looks[1:], 1):
            first = max(bisect.bisect_right(starts, look.start - SCENE_SECONDS) - 1, 0)
            last = bisect.bisect_left(starts, look.start + SCENE_SECONDS)
            before = _spaced(colours[first:index][::-1])
            overlap = np.minimum(before[:, None], _spaced(colours[index:last])).sum(-1).max()
            found[look.start] = max(SCENE_WEIGHT * (1 - overlap), SLIDE_WEIGHT * look.is_new_slide)
        return found


def _spaced(rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(len(rows) / MAX_COMPARED_VIEWS)]


def find_boundaries(
    lines: Sequence[TextLine],
    picture: dict[float, float],
    sound: dict[float, float],
    start: float,
    end: float,
) -> list[float]:
    """`start`, the start of each later chapter, and `end`."""
    evidence = collections.defaultdict(float, picture)
    spoken_until = start
    for line in lines:
        pause = min(max(line.start - spoken_until, 0), MAX_PAUSE_SECONDS)
        evidence[line.start] += PAUSE_WEIGHT * pause
        spoken_until = max(spoken_until, line.end)
    _add_sound(evidence, sound)
    inside = {time: weight for time, weight in evidence.items() if start < time < end}
    times = np.array([start, *_thinned(inside, (end - start) / MAX_CANDIDATES), end])
    gains = np.array([inside.get(time, 0) - BOUNDARY_COST for time in times.tolist()])
    words = _WordScores(lines, times)

    shortest = max(MIN_CHAPTER_SECONDS, (end - start) / MAX_CHAPTERS)
    best = np.full(len(times), -np.inf)  # of the chapters that end at each time
    best[0] = 0
    previous = np.zeros(len(times), int)
    for first in range(len(times) - 1):
        totals = best[first] + gains[first] + words.from_next_start()
        improves = (times - times[first] >= shortest) & (totals > best)
        best[improves] = totals[improves]
        previous[improves] = first
    chosen = [len(times) - 1]
    while chosen[0]:
        chosen.insert(0, int(previous[chosen[0]]))
    return [float(times[index]) for index in chosen]


def _add_sound(evidence: dict[float, float], sound: dict[float, float]) -> None:
    """A change of sound has no exact time, so it supports a line or a view nearby if it can."""
    times = sorted(evidence)
    for change, weight in sound.items():
        first = bisect.bisect_left(times, change - SOUND_SECONDS)
        last = bisect.bisect_right(times, change + SOUND_SECONDS)
        for time in times[first:last] or [change]:
            evidence[time] = evidence.get(time, 0) + max(weight - abs(time - change), 0)


def _thinned(evidence: dict[float, float], seconds: float) -> list[float]:
    """The strongest time in each interval of this length."""
    by_interval = {time // seconds: time for time in sorted(evidence, key=evidence.__getitem__)}
    return sorted(by_interval.values())


class _WordScores:
    """The log likelihood of the words of each possible chapter.

    Terms that occur once are left out. They are likelier in a shorter chapter, whatever its topic.
    """

    def __init__(self, lines: Sequence[TextLine], times: np.ndarray) -> None:
        keywords = Keywords(" ".join(line.text for line in lines[:: len(lines) // 200 + 1]))
        terms = [keywords.terms(line.text) for line in lines]
        totals = collections.Counter(itertools.chain(*terms))
        vocabulary: dict[str, int] = {}
        counts: collections.Counter[int] = collections.Counter()
        ids = []
        earlier = []  # how often each word's term came before it
        word_times = []
        for line, own in zip(lines, terms, strict=True):
            for term in (term for term in own if totals[term] > 1):
                ids.append(vocabulary.setdefault(term, len(vocabulary)))
                earlier.append(counts[ids[-1]])
                counts[ids[-1]] += 1
                word_times.append((line.start + line.end) / 2)
        self._ids = np.array(ids, int)
        self._earlier = np.array(earlier, int)
        self._edges = np.searchsorted(np.maximum.accumulate(word_times), times)
        self._edges[[0, -1]] = 0, len(ids)
        self._passed = np.zeros(len(vocabulary), int)  # each term's count before the next start
        self._first = 0

    def from_next_start(self) -> np.ndarray:
        """For chapters from the first time to every time; on the next call from the second."""
        begin, next_begin = self._edges[self._first : self._first + 2]
        ids = self._ids[begin:]
        seen = self._earlier[begin:] - self._passed[ids]
        total = np.arange(len(ids)) + WORD_PRIOR * len(self._passed)
        running = np.concatenate([[0], np.log((seen + WORD_PRIOR) / total).cumsum()])
        np.add.at(self._passed, self._ids[begin:next_begin], 1)
        self._first += 1
        return running[np.maximum(self._edges - begin, 0)]
