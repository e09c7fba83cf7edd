"""Divides a recording into chapters. The model writes their titles and summaries, and no time."""

from __future__ import annotations

import asyncio
import bisect
import itertools
import re
from collections.abc import Sequence

from reelmill.tasks.formats.clock import clock
from reelmill.tasks.result import Chapter, Segment
from reelmill.worker.models.protocol import Frame
from reelmill.worker.pipelines.ask import prompts
from reelmill.worker.pipelines.ask.ask_context import AskContext
from reelmill.worker.pipelines.ask.boundaries import PictureChanges, find_boundaries
from reelmill.worker.pipelines.ask.media_context import TextLine
from reelmill.worker.pipelines.ask.notes import NoteWriter
from reelmill.worker.pipelines.ask.sound_changes import sound_evidence
from reelmill.worker.pipelines.ask.views import View
from reelmill.worker.pipelines.ask.windows import Window, text_windows
from reelmill.worker.pipelines.concurrency import numbered

MAX_SAMPLED_VIEWS = 200  # of the whole video, so that the shortest chapter has at least one
FRAMES_PER_WINDOW = 4
TITLE_TOKENS = 32
TITLE_CHARACTERS = 60  # of its summary, for a chapter that the model gave no title
# A label, list number or time range before a title, and a remark after a quoted or bold one.
_AROUND_TITLE = re.compile(r'^(?:[\s*#-]|Title:|\d\.\s|\[[\d:\s-]+\])+|(?<=["*]) - .*')


class ChapterWriter:
    def __init__(self, context: AskContext) -> None:
        self._lines = context.text.lines
        self._cepstra = context.text.cepstra
        self._video = context.video
        self._reader = context.reader
        self._writer = context.writer
        self._limiter = context.limiter
        self._notes = NoteWriter(context, question="")
        self._changes = PictureChanges()
        self._sample: list[View] = []
        self._sample_seconds = 1.0

    async def add_views(self, views: Sequence[View]) -> None:
        await asyncio.to_thread(self._changes.add, views)
        self._sample = self._longest_per_interval([*self._sample, *views])
        while len(self._sample) > MAX_SAMPLED_VIEWS:
            self._sample_seconds *= 2
            self._sample = self._longest_per_interval(self._sample)

    async def write(self, start: float, end: float) -> list[Chapter]:
        """Empty if the recording has neither words nor a picture."""
        if not (self._lines or self._sample):
            return []
        picture = await asyncio.to_thread(self._changes.evidence)
        sound = await asyncio.to_thread(sound_evidence, self._cepstra) if self._cepstra else {}
        times = await asyncio.to_thread(find_boundaries, self._lines, picture, sound, start, end)
        lines: list[list[TextLine]] = [[] for _ in times[1:]]
        for line in self._lines:
            lines[bisect.bisect(times[1:-1], (line.start + line.end) / 2)].append(line)
        windows = list(map(self._windows, times, times[1:], lines))
        notes = await self._limiter.map(self._notes.on_window, numbered(itertools.chain(*windows)))
        remaining = iter(notes)
        summaries = []
        for each in windows:
            parts = list(itertools.islice(remaining, len(each)))
            summaries += await self._notes.merge_to_fit(parts, budget=0)
        return await self._limiter.map(self._with_title, numbered(summaries))

    def _longest_per_interval(self, views: list[View]) -> list[View]:
        intervals = itertools.groupby(views, lambda view: view.start // self._sample_seconds)
        return [max(group, key=lambda view: view.seconds) for _, group in intervals]

    def _windows(self, start: float, end: float, lines: list[TextLine]) -> list[Window]:
        """A chapter's lines and some of its frames, in as many windows as they need."""
        frame_budget = self._reader.budget // 2 if self._video else 0
        windows = text_windows(lines, self._reader.budget - frame_budget, start, end)
        for window in windows:
            window.frames = self._frames(window.start, window.end, frame_budget)
        return windows

    def _frames(self, start: float, end: float, budget: int) -> list[Frame]:
        """Evenly spaced among the sampled views."""
        views = [view for view in self._sample if view.start < end and start < view.end]
        if not (self._video and views):
            return []
        fitting = budget // self._video.model.frame_tokens(views[-1].frame)
        count = min(len(views), FRAMES_PER_WINDOW, fitting)
        return [views[int((each + 0.5) * len(views) / count)].frame for each in range(count)]

    async def _with_title(self, numbered_summary: tuple[int, Segment]) -> Chapter:
        _, summary = numbered_summary
        prompt = prompts.write_title(summary.text)
        completion = await self._writer.write([], None, prompt, TITLE_TOKENS)
        reply = self._writer.model.text_of(completion.ids) + "\u2026" * completion.cut_off
        title = _title_in(reply) or summary.text[:TITLE_CHARACTERS]
        return Chapter(summary.start, summary.end, title, summary.text)


def _title_in(reply: str) -> str:
    """Its first line, unless that only announces the title."""
    lines = (_AROUND_TITLE.sub("", line).strip(' "*#.') for line in reply.splitlines())
    return next((line for line in lines if line.strip("\u2026") and not line.endswith(":")), "")


def as_text(chapters: Sequence[Chapter]) -> str:
    """A line for each, as video sites take them."""
    return "\n".join(f"{clock(chapter.start)} {chapter.title}" for chapter in chapters)
