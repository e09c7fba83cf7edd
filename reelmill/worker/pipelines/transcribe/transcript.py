"""A window's transcript, and the recording's. Both are stored, so their fields keep their names."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import msgspec

from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import End
from reelmill.worker.models.routing import Route


class WindowTranscript(msgspec.Struct):
    segments: list[Segment] = []
    language: str | None = None
    warnings: list[str] = []
    cut_off: bool = False
    tokens: int = 0
    raw: list[Any] = []
    embeds: list[Any] = []
    model: str | None = None


class Transcript(msgspec.Struct):
    segments: list[Segment]
    language: str | None
    seconds: float | None
    warnings: list[str]
    models: str | None = None  # the names of those that ran, with commas, in order of first use


def merge(windows: Sequence[WindowTranscript], route: Route, end: End) -> Transcript:
    """The language is the job's, or else the one that was spoken for longest."""
    segments = [segment for window in windows for segment in window.segments]
    segments.sort(key=lambda segment: segment.start)
    spoken: dict[str | None, float] = collections.defaultdict(float)
    for window in windows:
        spoken[window.language] += sum(each.end - each.start for each in window.segments)
    language = route.language or max(spoken, key=spoken.__getitem__, default=None)
    warnings = [*end.warnings, *(text for window in windows for text in window.warnings)]
    models = dict.fromkeys(window.model or route.model.name for window in windows)
    return Transcript(
        segments, language, end.seconds, warnings, ",".join(models or [route.model.name])
    )
