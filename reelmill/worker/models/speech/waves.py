"""Holds encoded clips back, and releases them to the engine in large groups, called waves.

The encoder and the engine are two processes, and a GPU gives equal time to each that has work. An
engine that gets a few clips at a time is never idle, and spends half of the GPU's time on nearly
empty batches. Given a wave, it runs full batches and is then idle while the encoder runs.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class Waves:
    """A wave is released when it holds `seconds` of sound, or when no more is being encoded."""

    def __init__(self, seconds: float) -> None:
        self._wave_seconds = seconds
        self._held_seconds = 0.0
        self._clips_encoding = 0
        self._released = asyncio.Event()

    async def join(self, encoding: Awaitable[T], seconds: float) -> T:
        """Awaits `encoding`, of a clip of `seconds`, and then the release of its wave."""
        self._clips_encoding += 1
        try:
            encoded = await encoding
        finally:
            released = self._released
            self._clips_encoding = self._clips_encoding - 1
            self._held_seconds = self._held_seconds + seconds
            if not self._clips_encoding or self._held_seconds >= self._wave_seconds:
                self._released = asyncio.Event()
                self._held_seconds = 0.0
                released.set()
        await released.wait()
        return encoded
