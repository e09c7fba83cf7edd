"""Hands encoded clips to the engine in waves.

The encoder and the engine are two processes, and a GPU gives equal time to each that has work. An
engine that is fed a few clips at a time always has some, and spends its half of the card on steps
that are nearly empty. Fed a wave, it takes full steps and then leaves the card to the encoder.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class Waves:
    """A wave leaves when it holds `seconds` of sound, or when no more is being encoded."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._held = 0.0
        self._coming = 0
        self._left = asyncio.Event()

    async def join(self, encoding: Awaitable[T], seconds: float) -> T:
        self._coming += 1
        try:
            encoded = await encoding
        finally:
            left = self._left
            self._coming = self._coming - 1
            self._held = self._held + seconds
            if not self._coming or self._held >= self._seconds:
                self._left = asyncio.Event()
                self._held = 0.0
                left.set()
        await left.wait()
        return encoded
