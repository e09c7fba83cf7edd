"""What we say to the model around the user's question."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import clock
from reelmill.worker.pipelines.ask import passages
from reelmill.worker.pipelines.ask.windows import Line, Window

STAMP_EVERY = 30.0  # seconds of transcript between time labels
STAMP_TOKENS = 12
OVERHEAD_TOKENS = 128  # the model's own template, and the longest wording here
OPENING = " The answer is"
_CLOSED = re.compile(
    r"(?!.*\b(?:happen\w*|about|said|says?|discuss\w*|decided|points?|and)\b)"
    r"(?:\w+ )?(?:which|what|who|whom|where|when|how (?:many|much|long|old))\b[^?.]{0,200}\??",
    re.IGNORECASE,
)


def is_closed(question: str) -> bool:
    """Whether an English question asks for a name, a thing or a number, and for nothing more."""
    return _CLOSED.fullmatch(question.strip()) is not None


def ends_sentence(text: str) -> bool:
    """Whether a second sentence has begun. An initial, a title or a list's number ends none."""
    return re.search(r"(?:[^\W\d]{4}|\d{3})[\"']?[.!]\s|\w[.!\"']*\n\n", text) is not None


def stands_alone(text: str) -> bool:
    """A whole statement. A question needs its answer, and a fragment its other half."""
    return len(text.split()) >= 5 and text[0].isupper() and text[-1] in ".!"


def question_about(window: Window, excerpts: Sequence[Segment], question: str, timed: bool) -> str:
    return _words(window, timed) + _quoted(excerpts, timed) + question


def note_on(window: Window, question: str, timed: bool) -> str:
    """The question does not come last: a small model would invent an answer in every window."""
    what = "Describe what this video shows." if window.frames else "Summarize the text above."
    return f"{_words(window, timed)}(Later you will be asked: {question})\n\n{what}"


def merge(notes: Sequence[Segment], question: str, timed: bool) -> str:
    task = "Summarize the notes above, and keep their times."
    return f"Notes:\n{listed(notes, timed)}\n\n(Later you will be asked: {question})\n\n{task}"


def answer(
    notes: Sequence[Segment], excerpts: Sequence[Segment], question: str, timed: bool
) -> str:
    noted = f"Notes:\n{listed(notes, timed)}\n\n" if notes else ""
    return noted + _quoted(excerpts, timed) + question


def _quoted(excerpts: Sequence[Segment], timed: bool) -> str:
    return f"Excerpts:\n{listed(excerpts, timed)}\n\n" if excerpts else ""


def listed(notes: Sequence[Segment], timed: bool) -> str:
    return "\n".join(f"[{_span(note)}] {note.text}" if timed else note.text for note in notes)


def with_time(text: str, sources: Sequence[Segment]) -> str:
    """An answer that names no time gets that of the note or excerpt that it is most like."""
    best = passages.ranked(text, [source.text for source in sources])
    if re.search(r"\d:\d\d", text) or not best:
        return text
    return f"{text} [{_span(sources[best[0][0]])}]"


def with_stamps_counted(lines: list[Line]) -> list[Line]:
    """Marks the lines that get a time label, so that windows are cut with room for them."""
    due, marked = -1.0, []
    for line in lines:
        if line.start >= due:
            due = line.start + STAMP_EVERY
            line = line._replace(tokens=line.tokens + STAMP_TOKENS, stamped=True)
        marked.append(line)
    return marked


def _words(window: Window, timed: bool) -> str:
    if not window.lines:
        return ""
    if not timed:
        return "\n".join(line.text for line in window.lines) + "\n\n"
    parts = (f"\n[{clock(x.start)}] {x.text}" if x.stamped else f" {x.text}" for x in window.lines)
    return f"Transcript:{''.join(parts)}\n\n"


def _span(note: Segment) -> str:
    return f"{clock(note.start)}-{clock(note.end)}"
