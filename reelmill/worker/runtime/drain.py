"""Draining: a worker that is shutting down takes no new jobs, and has a deadline for the rest."""

from __future__ import annotations

import math
import time


class Drain:
    def __init__(self) -> None:
        self.started = False
        self._deadline = math.inf  # by `time.monotonic`

    def start(self, seconds: float) -> None:
        """Calling it again can only bring the deadline forward."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self.started = True

    def is_overdue(self, by_seconds: float = 0) -> bool:
        return time.monotonic() >= self._deadline + by_seconds
