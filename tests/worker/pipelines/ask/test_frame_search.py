"""The search's own logic. A frame's score is a number in its embedding."""

import asyncio

import numpy as np
import pytest
import torch

from reelmill.worker.models.protocol import Frame
from reelmill.worker.pipelines.ask.frame_search import FrameSearch, SeenMatch
from reelmill.worker.pipelines.ask.views import View
from reelmill.worker.pipelines.concurrency import WindowLimiter


class Column:
    has_keywords = True

    def __init__(self, column, blank_score=0):
        self.column = column
        self.blank_score = blank_score
        self.calls = 0

    async def of_blank_frames(self):
        return self.blank_score

    async def of(self, frame):
        self.calls += 1
        return float(frame.embeds[self.column])


def view(start, score, seconds=1, shade=0, answer=0):
    thumbnail = np.full((4, 4, 3), shade, np.uint8)
    frame = Frame(start, torch.tensor([score, answer]))
    return View(start, start + seconds, frame, True, thumbnail)


def search(views, with_answer=False):
    question = Column(0)

    async def run():
        found = FrameSearch(question, WindowLimiter(4), fps=1)
        for first in range(0, len(views), 64):
            await found.add(views[first : first + 64])
        await found.refine()
        held = sum(entry.frame is not None for entry in found._entries)
        return (await found.matches_with(Column(1)) if with_answer else found.matches()), held

    matches, held = asyncio.run(run())
    return [(match.start, match.end) for match in matches], question.calls, held


def test_in_two_hours_of_motion_few_frames_are_scored_or_held_and_the_edges_are_exact():
    views = [view(second, 9 if 5758 <= second < 5767 else -1) for second in range(7200)]
    times, calls, held = search(views)
    assert times == [(5758, 5767)]
    assert calls < 7200 / 3 and held < 80


def test_a_cut_of_one_second_between_two_probes_is_found():
    views = [view(second, -1) for second in range(20)]
    views[10] = view(10, 8, shade=200)
    assert search(views)[0] == [(10, 11)]


def test_each_occurrence_is_a_match_and_the_best_comes_first():
    scores = [0, 8, 0, 10, 2]
    views = [view(30 * number, score, 30) for number, score in enumerate(scores)]
    assert search(views)[0] == [(90, 120), (30, 60)]


def test_nothing_matches_if_every_frame_makes_the_question_less_likely():
    views = [view(30 * number, -1 - number, 30, answer=9) for number in range(3)]
    assert search(views, with_answer=True)[0] == []


def test_the_answer_chooses_among_slides_that_all_match_the_question():
    views = [view(30 * number, 5, 30, answer=6 * (number == 1)) for number in range(3)]
    assert search(views)[0] == [(0, 90)]
    assert search(views, with_answer=True)[0] == [(30, 60)]


@pytest.mark.parametrize(
    ("score", "blank_score", "expected"), [(5, 1, True), (5, 4, False), (2, -3, False)]
)
def test_a_certain_match_leads_both_no_frame_and_a_blank_one(score, blank_score, expected):
    found = FrameSearch(Column(0, blank_score), WindowLimiter(4), fps=1)
    assert asyncio.run(found.is_certain(SeenMatch(0, 1, None, score))) == expected
