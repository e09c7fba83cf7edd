"""The text of each request to the model, and tests on the wording of questions and answers.

Where `timed` is false the input has no times, and the text names none.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import clock
from reelmill.worker.pipelines.ask import bm25
from reelmill.worker.pipelines.ask.windows import Window

OVERHEAD_TOKENS = 128  # the model's chat template, plus the longest fixed wording here
ANSWER_PREFIX = " The answer is"
_FACTOID = re.compile(
    r"(?!.*\b(?:happen\w*|about|said|says?|discuss\w*|decided|points?|and)\b)"
    r"(?:\w+ )?(?:which|what|who|whom|where|when|how (?:many|much|long|old))\b[^?.]{0,200}\??",
    re.IGNORECASE,
)


def answer_from_window(
    window: Window, excerpts: Sequence[Segment], question: str, timed: bool
) -> str:
    return _window_text(window, timed) + _section("Excerpts", excerpts, timed) + question


def write_note(window: Window, question: str, timed: bool) -> str:
    """The question does not come last: a small model would invent an answer in every window."""
    task = "Describe what this video shows." if window.frames else "Summarize the text above."
    return f"{_window_text(window, timed)}(Later you will be asked: {question})\n\n{task}"


def merge_notes(notes: Sequence[Segment], question: str, timed: bool) -> str:
    task = "Summarize the notes above, and keep their times."
    return f"{_section('Notes', notes, timed)}(Later you will be asked: {question})\n\n{task}"


def answer_from_notes(
    notes: Sequence[Segment], excerpts: Sequence[Segment], question: str, timed: bool
) -> str:
    return _section("Notes", notes, timed) + _section("Excerpts", excerpts, timed) + question


def is_factoid(question: str) -> bool:
    """Whether an English question asks for one name, thing or number, and for nothing more."""
    return _FACTOID.fullmatch(question.strip()) is not None


def has_second_sentence(text: str) -> bool:
    """The full stop after an initial, a title or a list's number does not end a sentence."""
    return re.search(r"(?:[^\W\d]{4}|\d{3})[\"']?[.!]\s|\w[.!\"']*\n\n", text) is not None


def is_whole_statement(text: str) -> bool:
    """False for a question or a fragment, which make sense only with the lines around them."""
    return len(text.split()) >= 5 and text[0].isupper() and text[-1] in ".!"


def with_source_time(answer: str, sources: Sequence[Segment]) -> str:
    """An answer that names no time gets that of the note or excerpt that it is most like."""
    ranking = bm25.rank(answer, [source.text for source in sources])
    if re.search(r"\d:\d\d", answer) or not ranking:
        return answer
    best, _ = ranking[0]
    return f"{answer} [{_time_range(sources[best])}]"


def _section(heading: str, segments: Sequence[Segment], timed: bool) -> str:
    if not segments:
        return ""
    lines = (f"[{_time_range(each)}] {each.text}" if timed else each.text for each in segments)
    return f"{heading}:\n" + "\n".join(lines) + "\n\n"


def _window_text(window: Window, timed: bool) -> str:
    if not window.lines:
        return ""
    if not timed:
        return "\n".join(line.text for line in window.lines) + "\n\n"
    parts = (
        f"\n[{clock(line.start)}] {line.text}" if line.has_time_label else f" {line.text}"
        for line in window.lines
    )
    return f"Transcript:{''.join(parts)}\n\n"


def _time_range(segment: Segment) -> str:
    return f"{clock(segment.start)}-{clock(segment.end)}"
