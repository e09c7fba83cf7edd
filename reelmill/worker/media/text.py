"""Reads a text or subtitle file as short lines, with times where the file has them."""

from __future__ import annotations

import html
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reelmill.tasks.errors import JobError
from reelmill.worker.media.messages import DecodeRequest, End, Lines

Cue = tuple[float, float, str]  # start and end in seconds, and text

MAX_BYTES = 64 << 20  # far more than a million tokens
SNIFF_BYTES = 1 << 16
MAX_LINE_CHARACTERS = 300
LINES_PER_MESSAGE = 2000

# The candidates for charset-normalizer. Windows-1252 is the only Latin code page among them,
# because given several it reads French, Italian or Portuguese as Central European.
ENCODINGS = [
    "utf_8", "utf_16", "utf_16_be", "utf_16_le", "utf_32", "utf_32_be", "utf_32_le",
    "cp1252", "cp1251", "koi8_r", "cp866", "cp1253", "cp1255", "cp1256", "cp874",
    "cp932", "euc_jp", "gb18030", "big5", "cp949",
]  # fmt: skip

_BINARY_WITH_TEXT_HEADER = (b"%PDF", b"YUV4MPEG2", b"#!AMR")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")

# How each subtitle format begins, by pysubs2's name for it. Its own detection is too lax for us:
# it takes any log that has two times on a line for SRT.
_SUBTITLE_SIGNATURES = {
    "vtt": re.compile(r"\s*WEBVTT"),
    "ass": re.compile(r"\s*\[Script Info\]"),
    "ttml": re.compile(r"\s*(?:<[?!][^>]*>\s*)*<(?:\w+:)?tt\s"),
    "srt": re.compile(r"(?:.*\n){0,49}? *\d+:[\d:.,]+ *--> *\d+:\d"),
}
_VOICE_TAG = re.compile(r"<v ([^>\n]+)>")
_STYLE_OR_TIME_TAG = re.compile(r"</?(?:[ibuc]|font|v|lang|ruby|rt)\b[^>\n]*>|<[\d:.]+>")
_SPOKEN_NUMBER = re.compile(r"^ *\d+ *$(?!\n.*-->)", re.MULTILINE)  # not the next cue's index


def is_text(path: bytes) -> bool:
    """Tells text from media: at most one character in 1,000 is invalid or a control character."""
    head = _read_bytes(path, SNIFF_BYTES)
    if head.startswith(_BINARY_WITH_TEXT_HEADER):
        return False
    may_be_utf_16_or_32 = (
        head.startswith((b"\xff\xfe", b"\xfe\xff")) or head.count(0) >= len(head) / 4
    )
    if may_be_utf_16_or_32:
        sample = head.decode(json.detect_encoding(head), errors="replace")
        if head.isascii() and not re.search(r"\w", sample):
            return False
    else:
        sample = head.decode("latin-1")  # control characters are the same in all other encodings
    suspect = len(_CONTROL_CHARACTER.findall(sample)) + sample.count("\ufffd")
    return bool(sample) and suspect <= len(sample) / 1000


def read_text(request: DecodeRequest) -> Iterator[Lines | End]:
    """The lines of plain text all start and end at 0."""
    data = _read_bytes(request.path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise JobError("too_large", f"The text has more than the limit of {MAX_BYTES} bytes.")
    rows = _decode(data).splitlines()
    cues = _parse_subtitles("\n".join(rows))
    timed = bool(cues)
    if not timed:
        if request.start or request.end < math.inf:
            message = "`start` and `end` need times, and this text has none."
            raise JobError("unsupported_option", message)
        cues = [(0.0, 0.0, row) for row in rows]
    lines = [
        (start, end, line)
        for start, end, text in cues
        if end >= request.start and start < request.end
        for line in split_into_short_lines(text)
    ]
    if not lines:
        message = "The file holds no text, or none between `start` and `end`."
        raise JobError("unreadable_media", message)
    for first in range(0, len(lines), LINES_PER_MESSAGE):
        yield Lines(lines[first : first + LINES_PER_MESSAGE], timed)
    yield End(max(end for _, end, _ in lines) if timed else None)


def split_into_short_lines(text: str) -> Iterator[str]:
    """Breaks after a sentence if it can, else at a space, else anywhere."""
    text = text.strip()
    position = 0
    while len(text) - position > MAX_LINE_CHARACTERS:
        head = text[position : position + MAX_LINE_CHARACTERS]
        found = re.match(r"(?s).{40,}(?:[.!?]\s|[。！？])", head) or re.match(r"(?s).{40,}\s", head)
        length = found.end() if found else MAX_LINE_CHARACTERS
        yield head[:length].strip()
        position += length
    if last := text[position:].strip():
        yield last


def _read_bytes(path: bytes, limit: int) -> bytes:
    with Path(os.fsdecode(path)).open("rb") as file:
        return file.read(limit)


def _decode(data: bytes) -> str:
    from charset_normalizer import from_bytes  # here, so that decoder processes start quickly

    match = from_bytes(data, cp_isolation=ENCODINGS).best()
    if match is None:
        message = "The text's encoding cannot be recognised: save the file as UTF-8."
        raise JobError("unreadable_media", message)
    return str(match)


def _parse_subtitles(text: str) -> list[Cue]:
    """Empty unless the text is subtitles that pysubs2 can parse. It is then read as plain text."""
    format = next((name for name, start in _SUBTITLE_SIGNATURES.items() if start.match(text)), None)
    if format is None:
        return []
    import pysubs2  # here, so that decoder processes start quickly

    if format in ("srt", "vtt"):
        # pysubs2 would drop speakers' names, and words in angle brackets along with the tags.
        text = _STYLE_OR_TIME_TAG.sub("", _VOICE_TAG.sub(r"\1: ", text))
        # It would also drop a number on a cue's last line. `{}` is an empty style override.
        text = _SPOKEN_NUMBER.sub(r"\g<0>{}", text)
    try:
        subtitles = pysubs2.SSAFile.from_string(text, format, keep_html_tags=True)
    except (pysubs2.Pysubs2Error, ValueError, LookupError, SyntaxError, NotImplementedError):
        return []
    return [
        (event.start / 1000, event.end / 1000, " ".join(html.unescape(event.plaintext).split()))
        for event in subtitles.get_text_events()
    ]
