"""Waiting out an outage without giving up work in hand."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from reelmill.tasks.errors import Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

LONGEST_PAUSE = 5.0


async def with_retries(call: Callable[..., T], *arguments: Any) -> T:
    """Make a blocking call on a thread, again and again while it raises `Unavailable`."""
    pause = 0.2
    while True:
        try:
            return await asyncio.to_thread(call, *arguments)
        except Unavailable as error:
            log.warning("store.unavailable", extra={"reason": error})
        await asyncio.sleep(pause)
        pause = min(pause * 2, LONGEST_PAUSE)
