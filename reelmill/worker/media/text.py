"""A text or subtitle file as short lines, timed where the file has times."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator

from reelmill.tasks.errors import JobError
from reelmill.worker.media.messages import DecodeRequest, End, Lines

MAX_BYTES = 64 << 20  # far more than a million tokens
LINE_CHARACTERS = 300
_STAMP = r"(?:(\d+):)?(\d+):(\d+)(?:[.,](\d+))?"
_CUE_TIMES = re.compile(rf"^\s*{_STAMP}\s*-->\s*{_STAMP}")
_MARKUP = re.compile(r"</?(?:[ibuc]|font|v|lang|ruby|rt)\b[^>]*>|<[\d:.]+>|\{\\[^}]*\}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def is_text(path: bytes) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123 - the path is bytes
        head = file.read(1 << 16)
    if head.startswith((b"%PDF", b"YUV4MPEG2", b"#!AMR")):
        return False
    encoding: str = json.detect_encoding(head)
    if not head.startswith((b"\xff\xfe", b"\xfe\xff")) and head.count(0) < len(head) / 4:
        encoding = "latin-1"
    elif head.isascii() and not re.search(r"\w", head.decode(encoding, errors="replace")):
        return False
    sample = head.decode(encoding, errors="replace")
    odd = len(_CONTROL.findall(sample)) + (sample.count("\ufffd") if encoding != "utf-8-sig" else 0)
    return bool(sample) and odd <= len(sample) / 1000


def read_text(request: DecodeRequest) -> Iterator[Lines | End]:
    with open(request.path, "rb") as file:  # noqa: PTH123
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise JobError("too_large", f"The text has more than the limit of {MAX_BYTES} bytes.")
    rows = _decoded(data).splitlines()
    timed = any(_CUE_TIMES.match(row) for row in rows[:50])
    if not timed and (request.start or request.end < float("inf")):
        raise JobError(
            "unsupported_option", "`start` and `end` need times, and this text has none."
        )
    cues = list(_cues(rows)) if timed else [(0.0, 0.0, row) for row in rows]
    cues = [cue for cue in cues if cue[1] >= request.start and cue[0] < request.end]
    lines = [
        (start, end, piece) for start, end, text in cues for piece in split_into_short_lines(text)
    ]
    if not lines:
        raise JobError("unreadable_media", "The file holds no text, or none in the span.")
    for first in range(0, len(lines), 2000):
        yield Lines(lines[first : first + 2000], timed)
    yield End(max(end for _, end, _ in lines) if timed else None)


def split_into_short_lines(text: str) -> Iterator[str]:
    """Breaks after a sentence if it can, else at a space, else anywhere."""
    text, at = text.strip(), 0
    while len(text) - at > LINE_CHARACTERS:
        head = text[at : at + LINE_CHARACTERS]
        found = re.match(r"(?s).{40,}(?:[.!?]\s|[。！？])", head) or re.match(r"(?s).{40,}\s", head)
        length = found.end() if found else LINE_CHARACTERS
        yield head[:length].strip()
        at += length
    if text[at:].strip():
        yield text[at:].strip()


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        pass
    repaired = data.decode(json.detect_encoding(data), errors="replace")
    if repaired.count("\ufffd") * 4 < len(repaired) - len(repaired.encode("ascii", "ignore")):
        return repaired  # Unicode with a few bad bytes
    western = data.decode("cp1252", errors="replace")
    # In Western text accented letters stand alone; in other scripts, read wrongly, they form runs.
    if sum(map(len, re.findall(r"[^\x00-\x7f]{3,}", western))) * 4 < len(
        re.findall(r"[^\x00-\x7f]", western)
    ):
        return western
    from charset_normalizer import from_bytes

    guess = from_bytes(data).best()
    return str(guess) if guess else western


def _cues(rows: list[str]) -> Iterator[tuple[float, float, str]]:
    start = end = 0.0
    words: list[str] = []
    for row, following in zip(rows, [*rows[1:], ""], strict=True):
        if times := _CUE_TIMES.match(row):
            yield start, end, " ".join(words)
            start, end, words = _seconds(*times.groups()[:4]), _seconds(*times.groups()[4:]), []
        elif not (row.strip().isdigit() and _CUE_TIMES.match(following)) and row[:6] != "WEBVTT":
            words += html.unescape(_MARKUP.sub("", re.sub(r"<v ([^>]+)>", r"\1: ", row))).split()
    yield start, end, " ".join(words)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return int(hours or 0) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction or 0}")
