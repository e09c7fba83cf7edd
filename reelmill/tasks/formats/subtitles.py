"""Writes segments as SRT or WebVTT subtitles."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reelmill.tasks.result import Segment

LINE_COLUMNS = 42
CUE_LINES = 2


class Cue(NamedTuple):
    start: int  # milliseconds
    end: int
    lines: list[str]
    channel: int | None


def srt(segments: Sequence[Segment]) -> str:
    blocks = []
    for number, cue in enumerate(_cues(segments, labelled=True), 1):
        # SRT has no escapes: players show entities as they stand, and obey <i> and {\an8}.
        text = "\n".join(cue.lines).translate(str.maketrans("<>{}", "‹›｛｝"))
        blocks.append(
            f"{number}\n{_timestamp(cue.start, ',')} --> {_timestamp(cue.end, ',')}\n{text}\n\n"
        )
    return "".join(blocks)


def vtt(segments: Sequence[Segment]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in _cues(segments, labelled=False):
        voice = "" if cue.channel is None else f"<v Channel {cue.channel}>"
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(
            f"{_timestamp(cue.start, '.')} --> {_timestamp(cue.end, '.')}\n{voice}{text}\n\n"
        )
    return "".join(blocks)


def _cues(segments: Sequence[Segment], labelled: bool) -> list[Cue]:
    """A long segment becomes several cues, which share its time by their length."""
    cues = []
    for segment in segments:
        label = f"[{segment.channel}] " if labelled and segment.channel is not None else ""
        lines = (
            _balanced_lines(" ".join((label + segment.text).split()))
            if segment.text.strip()
            else []
        )
        start = round(segment.start * 1000)
        duration = max(round(segment.end * 1000) - start, len(lines))
        characters = sum(map(len, lines))
        for first in range(0, len(lines), CUE_LINES):
            begin, end = (
                start + duration * sum(map(len, lines[:upto])) // characters
                for upto in (first, first + CUE_LINES)
            )
            cues.append(Cue(begin, max(end, begin + 1), lines[first:][:CUE_LINES], segment.channel))
    return sorted(cues, key=lambda cue: cue.start)


def _balanced_lines(text: str) -> list[str]:
    """As few lines as fit, evened out so that none is left with a single word."""
    lines = list(_wrap(text, LINE_COLUMNS))
    longest_word = max(sum(map(_columns, word)) for word in text.split())
    for columns in range(LINE_COLUMNS - 1, LINE_COLUMNS // 2, -1):
        narrower = list(_wrap(text, columns))
        if len(narrower) > len(lines) or columns < longest_word <= LINE_COLUMNS:
            break
        lines = narrower
    return lines


def _wrap(text: str, columns: int) -> Iterator[str]:
    """Breaks at a space where there is one, and else anywhere, as Japanese and Chinese need."""
    while text:
        used = 0  # columns
        fits = 0  # characters
        while fits < len(text) and (used := used + _columns(text[fits])) <= columns:
            fits += 1
        space = text.rfind(" ", 1, fits + 1)
        cut = space if space > 0 and fits < len(text) else fits
        yield text[:cut]
        text = text[cut:].lstrip()


def _columns(character: str) -> int:
    if unicodedata.category(character) == "Mn":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _timestamp(milliseconds: int, separator: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{rest:03}"
