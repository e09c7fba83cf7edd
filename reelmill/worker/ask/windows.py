"""Cuts a recording into windows that fit the model, by their real token count."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from reelmill.worker.models.protocol import Shot, VisionModel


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
    shots: list[Shot] = field(default_factory=list)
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
        self._picture: Any = None  # [cells, width]

    def add(self, span: Span) -> Iterator[Window]:
        frames = span.embeds.split(span.mask.sum(1).tolist()) if span.times else ()
        for number, (time, embeds) in enumerate(zip(span.times, frames, strict=True)):
            yield from self._add_lines(before=time)
            if not len(embeds):
                continue
            self._picture = embeds.clone() if self._picture is None else self._picture
            self._picture[span.mask[number]] = embeds
            shot = Shot(time, embeds)
            if self._window.tokens + (tokens := self._model.shot_tokens(shot)) > self._room:
                yield self._cut(time)
            else:
                self._window.shots.append(shot)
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
            self._window.shots.append(Shot(time, self._picture.clone()))
            self._window.tokens = self._model.shot_tokens(self._window.shots[0])
        return full
