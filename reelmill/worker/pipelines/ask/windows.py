"""Cuts a recording into windows that fit the model, by their real token count."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reelmill.worker.models.protocol import Frame, VisionModel


class Line(NamedTuple):
    start: float
    end: float
    text: str
    tokens: int  # in a prompt
    stamped: bool = False  # whether its time is written before it


class Span(msgspec.Struct):
    """Frames that were pruned together. This is also how memory keeps them."""

    times: list[float]
    embeds: Any = None  # [kept, width]
    mask: Any = None  # [frames, cells]
    last: bool = False
    seconds: float | None = None  # the video's length, on the last span
    warnings: list[str] = []


@dataclass
class Window:
    start: float
    end: float
    frames: list[Frame] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    tokens: int = 0


class Cutter:
    """Takes spans in order and gives each window once it is full.

    A window knows nothing of the picture before it. So it opens with a whole frame, put together
    from the latest kept token of every cell. A frame that kept nothing gets no time label.
    """

    def __init__(self, model: VisionModel, room: int, start: float, lines: Iterable[Line]) -> None:
        self._model, self._room = model, room
        self._lines = collections.deque(lines)
        self._window = Window(start, start)
        self._picture: tuple[Any, np.ndarray] | None = None  # a span's tokens; each cell's row

    def add(self, span: Span) -> Iterator[Window]:
        if not span.times:
            return
        mask = np.asarray(span.mask)
        counts, latest = mask.sum(1).tolist(), _latest_rows(mask)
        for time, embeds, rows in zip(span.times, span.embeds.split(counts), latest, strict=True):
            yield from self._add_lines(before=time)
            if not len(embeds):
                continue
            self._picture = span.embeds, rows
            frame = Frame(time, embeds)
            if self._window.tokens + (tokens := self._model.frame_tokens(frame)) > self._room:
                yield self._cut(time)
            else:
                self._window.frames.append(frame)
                self._window.tokens += tokens

    def finish(self, seconds: float | None) -> Iterator[Window]:
        yield from self._add_lines(before=float("inf"))
        self._window.end = max(seconds or 0, self._window.start)
        yield self._window

    def _add_lines(self, before: float) -> Iterator[Window]:
        while self._lines and self._lines[0].start < before:
            line = self._lines.popleft()
            if self._window.tokens and self._window.tokens + line.tokens > self._room:
                yield self._cut(max(line.start, self._window.start))
            self._window.lines.append(line)
            self._window.tokens += line.tokens

    def _cut(self, time: float) -> Window:
        full, self._window = self._window, Window(time, time)
        full.end = time
        if self._picture is not None:
            embeds, rows = self._picture
            self._window.frames.append(Frame(time, embeds[rows]))
            self._window.tokens = self._model.frame_tokens(self._window.frames[0])
        return full


def _latest_rows(mask: np.ndarray) -> np.ndarray:
    """By frame and cell, the row of the latest kept token. A span opens with a whole frame."""
    return np.maximum.accumulate(np.where(mask, mask.cumsum().reshape(mask.shape) - 1, 0))
