"""Reads one `reelmill.toml`, as editors on any system save it."""

from __future__ import annotations

import datetime
import difflib
import json
import re
import tomllib
from typing import Any

from reelmill.tasks.errors import InvalidSpec, ReelmillError
from reelmill.tasks.spec import JobSpec, Sampling, parse_spec

MAX_BYTES = 1 << 20
_NOT_HERE = {
    "input": "the dropped file is the input",
    "output": "outputs go where `reelmill watch --to` says",
    "webhook": "only whoever starts `reelmill watch` may set one",
    "key": "outputs are named after their file",
    "idempotency_key": "each version of a file runs once anyway",
}
_SAMPLING = set(Sampling.__struct_fields__)
_KNOWN = (set(JobSpec.__struct_fields__) | _SAMPLING) - set(_NOT_HERE)
_NUMBERS = _SAMPLING | {"audio_track", "start", "end", "prune", "fps", "priority", "timeout"}
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}|[\x80-\xff]{6}|[\x81-\x83\x86-\x89\x8d\x8f\x90\x98\x9d]"
)
_ODD_SPACE = "\u00a0\u2007\u202f\u3000\u200b\ufeff"


class BrokenOptions(ReelmillError):
    """Files below it wait until it is mended."""

    def __init__(self, name: str, line: int | None, problem: str) -> None:
        super().__init__(f"{name}, line {line}: {problem}" if line else f"{name}: {problem}")
        self.name, self.line = name, line


def read_options(name: str, data: bytes, inherited: dict[str, Any]) -> dict[str, Any]:
    """The inherited job fields with this file's laid over them, checked. Sampling is flat."""
    if len(data) > MAX_BYTES:
        raise BrokenOptions(name, None, f"is larger than {MAX_BYTES} bytes")
    lines = re.split(r"\r*\n|\r", _text(name, data).rstrip("\x1a\0"))
    table = _parse(name, lines)
    try:
        fields = inherited | _fields(table)
        parse_spec({**fields, "input": "any"})
    except InvalidSpec as error:
        raise BrokenOptions(name, _line_of(error.field, lines), str(error)) from None
    return fields


def _text(name: str, data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    # Windows' western code page, where odd bytes stand among ASCII letters. In other code pages
    # they form whole words, and a guess would garble the prompt without a sign.
    settings = re.sub(rb"(?m)^\s*#.*", b"", data)
    if encoding == "utf-8" and not _NOT_WESTERN.search(settings):
        return data.decode("cp1252", errors="replace")
    raise BrokenOptions(name, line, "is not UTF-8 or UTF-16; save the file as UTF-8")


def _parse(name: str, lines: list[str]) -> dict[str, Any]:
    """Only a line that TOML refuses is mended, so a valid file means what the standard says."""
    lines = list(lines)
    while True:
        try:
            return tomllib.loads("\n".join(lines) + "\n")
        except RecursionError:
            raise BrokenOptions(name, None, "is nested too deeply") from None
        except ValueError as error:
            problem, _, place = str(error).rpartition(" (at ")
        if not (found := re.match(r"line (\d+)", place)):
            raise BrokenOptions(name, _unclosed(lines), "a quote or a bracket is never closed")
        number = int(found[1])
        line = lines[number - 1]
        if (mended := _mended(line)) == line:
            raise BrokenOptions(name, number, f"{problem}{_advice(line)}")
        lines[number - 1] = mended


def _mended(line: str) -> str:
    """Takes back what word processors and web pages do to spaces and quotes."""
    if re.fullmatch(r"\s*```\w*\s*", line):  # the fence of an example that was copied whole
        return ""
    if (plain := re.sub(f"[{_ODD_SPACE}]", " ", line)) != line:
        return plain
    if re.match(r"""[^"']*[“”„]""", line):
        return re.sub(r"""[“”„](.*?)[“”](?=\s*(?:,\s*[“”„]|,?\s*(?:[\]}#]|$)))""", _quoted, line)
    return re.sub(r"""([=\[,]\s*)‘(.*?)’(?=\s*(?:[,\]}#]|$))""", r'\1"\2"', line)


def _quoted(match: re.Match[str]) -> str:
    return json.dumps(match[1], ensure_ascii=False)


def _advice(line: str) -> str:
    if re.search(r"=\s*\d+,\d+\s*$", line):
        return "; write a number with a point, as in 0.5"
    if re.fullmatch(r"""\s*[\w.-]+\s*=\s*[^\s"'\[{].*""", line):
        return '; put text in quotes, as in language = "de"'
    if re.match(r"\s*[\w.-]+\s*:", line):
        return '; write name = value, as in language = "de"'
    return "; write a backslash as \\\\" if "\\" in line else ""


def _unclosed(lines: list[str]) -> int:
    """The line after the longest start of the file that is valid by itself."""
    for length in range(min(len(lines), 1000) - 1, 0, -1):
        try:
            tomllib.loads("\n".join(lines[:length]))
        except ValueError:
            continue
        return length + 1
    return 1


def _fields(table: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    pairs = list(table.items())
    for written, value in pairs:
        name = written.strip().lower().replace("-", "_")
        if name == "sampling" and isinstance(value, dict):
            pairs += value.items()
        elif name in _NOT_HERE:
            raise InvalidSpec(f"{name}: cannot be set here: {_NOT_HERE[name]}", name)
        elif name not in _KNOWN:
            near = difflib.get_close_matches(name, _KNOWN, 1)
            advice = f"; did you mean `{near[0]}`?" if near else ""
            raise InvalidSpec(f"{written}: is not a job option{advice}", written)
        elif name in fields:
            raise InvalidSpec(f"{name}: is set twice", name)
        else:
            fields[name] = _value(name, value)
    return fields


def _value(name: str, value: Any) -> Any:
    """Takes the forms that the command line takes, too."""
    if name in ("start", "end", "timeout"):
        clock = value.isoformat() if isinstance(value, datetime.time) else value
        if isinstance(clock, str) and re.fullmatch(r"(\d+:){1,2}\d+(\.\d+)?", clock):
            return sum(float(part) * 60**at for at, part in enumerate(clock.split(":")[::-1]))
    if not isinstance(value, str):
        return value
    if name in _NUMBERS and re.fullmatch(r"-?\d{1,19}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    if name in ("hints", "artifacts"):
        return [item.strip() for item in value.split(",") if item.strip()]
    if name == "schema":
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            problem = f"write the schema itself, as a table or as JSON, not a file's name ({error})"
            raise InvalidSpec(f"schema: {problem}", name) from None
    return value


def _line_of(field: str | None, lines: list[str]) -> int | None:
    name = re.sub(r"\[.*", "", (field or "").removeprefix("sampling."))
    spelled = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    setting = re.compile(rf"""^[^#"']*?(?<![\w-])["']?{spelled}["']?\s*[=.\]]""", re.I)
    numbers = (number for number, line in enumerate(lines, 1) if setting.match(line))
    return next(numbers, None) if name else None
