"""What one check found."""

from __future__ import annotations

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    check: str
    status: Literal["ok", "skipped", "warning", "fault"]
    detail: str
    remedy: str | None = None  # every warning and fault has one
