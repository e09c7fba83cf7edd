"""Log lines: readable on a terminal, JSON elsewhere.

A message is a stable event name, its facts go in `extra`, and each line carries the job in hand.
"""

from __future__ import annotations

import contextvars
import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from reelmill.tasks.redaction import redact

current_job: contextvars.ContextVar[str | None] = contextvars.ContextVar("job", default=None)

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, readable: bool) -> None:
        super().__init__()
        self._readable = readable

    def format(self, record: logging.LogRecord) -> str:
        facts: dict[str, Any] = {"job": current_job.get()} if current_job.get() else {}
        for name, value in vars(record).items():
            if name not in _STANDARD:
                plain = isinstance(value, int | float | list | None)
                facts[name] = value if plain else redact(str(value))
        time, event = datetime.fromtimestamp(record.created, UTC), redact(record.getMessage())
        trace = redact(self.formatException(record.exc_info)) if record.exc_info else None
        if self._readable:
            pairs = "".join(f" {name}={value!r}" for name, value in facts.items())
            line = f"{time.astimezone():%H:%M:%S} {record.levelname.lower():7} {event}{pairs}"
            return f"{line}\n{trace}" if trace else line
        head = {"time": time.isoformat(), "level": record.levelname.lower(), "event": event}
        return json.dumps(head | facts | ({"trace": trace} if trace else {}), default=str)


def configure_logging(level: int = logging.INFO) -> None:
    """`level` is for our own lines. Libraries speak from WARNING up, unless it is DEBUG."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(readable=sys.stderr.isatty()))
    others = level if level <= logging.DEBUG else max(level, logging.WARNING)
    logging.basicConfig(handlers=[handler], level=others, force=True)
    logging.getLogger("reelmill").setLevel(level)
