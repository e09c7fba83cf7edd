"""Cuts frames and text into windows that each fit one request, by their real token count."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reelmill.worker.models.protocol import Frame, VisionModel
from reelmill.worker.pipelines.ask.frame_spans import FrameSpan
from reelmill.worker.pipelines.ask.media_context import InputText, TextLine

TIME_LABEL_INTERVAL = 30.0  # seconds of transcript between time labels
TIME_LABEL_TOKENS = 12


@dataclass
class Window:
    """The part of the input that one request to the model holds."""

    start: float  # seconds
    end: float
    frames: list[Frame] = field(default_factory=list)
    lines: list[TextLine] = field(default_factory=list)
    tokens: int = 0  # of its frames and lines together


async def cut_into_windows(
    spans: AsyncGenerator[FrameSpan, None],
    text: InputText,
    model: VisionModel,
    budget: int,
    start: float,
) -> AsyncGenerator[Window, None]:
    """Yields at least one window. Each has at most `budget` tokens; the first begins at `start`."""
    lines = _with_time_labels(text.lines) if text.timed else text.lines
    cutter = _WindowCutter(model, budget, start, lines)
    end = text.seconds or 0
    async with contextlib.aclosing(spans):
        async for span in spans:
            end = max(end, span.seconds or 0)
            for window in cutter.add(span):
                yield window
    for window in cutter.finish(end):
        yield window


class _WindowCutter:
    """Takes spans in order, interleaves the lines by time, and yields each window once it is full.

    The model gets each window without those before it. So a window opens with a whole frame, put
    together from the latest kept token of every cell. A frame that kept no token is left out.
    """

    def __init__(
        self, model: VisionModel, budget: int, start: float, lines: Iterable[TextLine]
    ) -> None:
        self._model = model
        self._budget = budget
        self._lines = collections.deque(lines)
        self._window = Window(start, start)
        # The latest whole frame: a span's embeddings, and which row of them each cell has.
        self._whole_frame: tuple[Any, np.ndarray] | None = None

    def add(self, span: FrameSpan) -> Iterator[Window]:
        if not span.times:
            return
        mask = np.asarray(span.mask)
        embeds_by_frame = span.embeds.split(mask.sum(1).tolist())
        for time, embeds, rows in zip(span.times, embeds_by_frame, _latest_rows(mask), strict=True):
            yield from self._add_lines(before=time)
            if not len(embeds):
                continue
            self._whole_frame = (span.embeds, rows)
            frame = Frame(time, embeds)
            tokens = self._model.frame_tokens(frame)
            if self._window.tokens + tokens > self._budget:
                yield self._cut(time)  # the next window opens with this frame, made whole
            else:
                self._window.frames.append(frame)
                self._window.tokens += tokens

    def finish(self, end: float) -> Iterator[Window]:
        yield from self._add_lines(before=math.inf)
        self._window.end = max(end, self._window.start)
        yield self._window

    def _add_lines(self, before: float) -> Iterator[Window]:
        while self._lines and self._lines[0].start < before:
            line = self._lines.popleft()
            if self._window.tokens and self._window.tokens + line.tokens > self._budget:
                yield self._cut(max(line.start, self._window.start))
            self._window.lines.append(line)
            self._window.tokens += line.tokens

    def _cut(self, time: float) -> Window:
        """Ends the current window at `time` and returns it."""
        full = self._window
        full.end = time
        self._window = Window(time, time)
        if self._whole_frame is not None:
            embeds, rows = self._whole_frame
            frame = Frame(time, embeds[rows])
            self._window.frames.append(frame)
            self._window.tokens = self._model.frame_tokens(frame)
        return full


def _with_time_labels(lines: list[TextLine]) -> list[TextLine]:
    """Marks the lines that get a time label in the prompt, and adds its tokens to theirs."""
    next_label_time = -1.0
    marked = []
    for line in lines:
        if line.start >= next_label_time:
            next_label_time = line.start + TIME_LABEL_INTERVAL
            line = line._replace(tokens=line.tokens + TIME_LABEL_TOKENS, has_time_label=True)
        marked.append(line)
    return marked


def _latest_rows(mask: np.ndarray) -> np.ndarray:
    """`[frames, cells]`: the row of a span's embeddings that holds each cell's latest kept token.

    Every cell has one, because a span's first frame is kept whole.
    """
    return np.maximum.accumulate(np.where(mask, mask.cumsum().reshape(mask.shape) - 1, 0))
