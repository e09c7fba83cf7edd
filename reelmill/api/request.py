"""Litestar's request, with the caller's job service, thread pools and a time limit on the body."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from litestar import Request

from reelmill.api.encoding import body_media_type
from reelmill.api.errors import HttpError
from reelmill.api.state import AppState
from reelmill.tasks.service import JobService

T = TypeVar("T")


class ApiRequest(Request):
    @property
    def app_state(self) -> AppState:
        return self.app.state.app_state

    @property
    def service(self) -> JobService:
        """Limited to the caller's tenant. The authentication middleware sets it."""
        return self.scope["state"]["service"]

    @property
    def tenant(self) -> str:
        assert self.service.tenant, "only a route for tenants has one"
        return self.service.tenant

    @property
    def media_type(self) -> str:
        return body_media_type(self)

    async def in_redis_pool(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a blocking call that waits on nothing slower than Redis."""
        pool = self.app_state.redis_pool
        return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)

    async def in_store_pool(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a blocking call that may take long, as one to the store does."""
        pool = self.app_state.store_pool
        return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)

    async def body_chunks(self) -> AsyncIterator[bytes]:
        """Used instead of Litestar's `stream`.

        That one waits for ever on a stalled sender, reports a disconnect as a server error, and has
        one size limit for each route, where a spec and an upload need different ones.
        """
        seconds = self.app_state.api_settings.api_stall_seconds
        more_body = True
        while more_body:
            try:
                async with asyncio.timeout(seconds):
                    message = await self.receive()
            except TimeoutError:
                raise HttpError(408, "stalled", f"the body stalled for {seconds:g} s") from None
            if message["type"] != "http.request":
                raise HttpError(400, "malformed", "the connection closed before the body ended")
            more_body = message.get("more_body", False)
            if chunk := message.get("body"):
                yield chunk

    async def read_body(self, max_bytes: int) -> bytes:
        body = bytearray()
        async for chunk in self.body_chunks():
            body += chunk
            if len(body) > max_bytes:
                raise HttpError(413, "too_large", f"the body is larger than {max_bytes} bytes")
        return bytes(body)
