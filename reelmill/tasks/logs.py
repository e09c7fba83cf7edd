"""Log lines: readable on a terminal, JSON elsewhere.

A message is a stable event name, its fields go in `extra`, and each line names the current job.
"""

from __future__ import annotations

import contextvars
import json
import logging
import sys
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from typing import Any

from reelmill.tasks.redaction import redact

current_job: contextvars.ContextVar[str | None] = contextvars.ContextVar("job", default=None)

# What `logging` itself puts on a record. Any other attribute came from `extra`.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, readable: bool) -> None:
        super().__init__()
        self._readable = readable

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {"job": current_job.get()} if current_job.get() else {}
        for name, value in vars(record).items():
            if name not in _BUILT_IN:
                plain = isinstance(value, int | float | list | None)
                fields[name] = value if plain else redact(str(value))
        time = datetime.fromtimestamp(record.created, UTC)
        event = redact(record.getMessage())
        trace = redact(self.formatException(record.exc_info)) if record.exc_info else None
        if self._readable:
            pairs = "".join(f" {name}={value!r}" for name, value in fields.items())
            line = f"{time.astimezone():%H:%M:%S} {record.levelname.lower():7} {event}{pairs}"
            return f"{line}\n{trace}" if trace else line
        head = {"time": time.isoformat(), "level": record.levelname.lower(), "event": event}
        return json.dumps(head | fields | ({"trace": trace} if trace else {}), default=str)


def configure_logging(level: int = logging.INFO, file: str | None = None) -> None:
    """`level` is for our own lines. Libraries log from WARNING up, unless it is DEBUG."""
    handler = WatchedFileHandler(file) if file else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(readable=not file and sys.stderr.isatty()))
    library_level = level if level <= logging.DEBUG else max(level, logging.WARNING)
    # A library may set its own logger's level, which the root logger's does not limit.
    ours = logging.Filter("reelmill")
    handler.addFilter(lambda record: record.levelno >= library_level or ours.filter(record))
    logging.basicConfig(handlers=[handler], level=library_level, force=True)
    logging.getLogger("reelmill").setLevel(level)
