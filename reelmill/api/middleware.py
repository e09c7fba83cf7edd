"""What runs around every route: authentication, common response headers and the request log."""

from __future__ import annotations

import logging
import time
from typing import Any
from urllib.parse import parse_qsl

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Receive, Scope, Send

from reelmill.api.auth import Audience, PresentedTicket
from reelmill.api.state import AppState

log = logging.getLogger(__name__)

_COMMON_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


def authentication_middleware(app: ASGIApp) -> ASGIApp:
    """Rejects an unknown caller. A known one gets `request.service`, limited to its tenant."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        app_state: AppState = scope["litestar_app"].state.app_state
        audience = _audience(scope)
        headers = Headers.from_scope(scope)
        tenant = app_state.authenticator.authenticate(headers, audience, _ticket(scope))
        if audience != "anyone":
            service = app_state.service
            scope["state"]["service"] = service.for_tenant(tenant) if tenant else service
        await app(scope, receive, send)

    return middleware


def response_middleware(app: ASGIApp) -> ASGIApp:
    """Adds the common headers, and logs each response to a tenant."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def send_with_headers(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_COMMON_HEADERS]
                if _audience(scope) == "tenant":
                    _log_request(scope, message["status"], time.monotonic() - started)
            await send(message)

        await app(scope, receive, send_with_headers)

    return middleware


def _audience(scope: Scope) -> Audience:
    """A route is for tenants unless its decorator passes another `audience=`."""
    return scope["route_handler"].opt.get("audience", "tenant")


def _ticket(scope: Scope) -> PresentedTicket | None:
    """Only a route whose decorator passes `accepts_ticket=True` takes one."""
    if not scope["route_handler"].opt.get("accepts_ticket"):
        return None
    ticket = dict(parse_qsl(scope["query_string"].decode(errors="replace"))).get("ticket")
    return PresentedTicket(ticket, scope["path_params"]["id"]) if ticket else None


def _log_request(scope: Any, status: int, seconds: float) -> None:
    """Never logs the query or a header, where a caller may have put a secret."""
    fields = {
        "method": scope["method"],
        "path": scope["path"][:100],
        "status": status,
        "tenant": scope["state"]["service"].tenant,
        "seconds": round(seconds, 4),
    }
    log.info("request.answered", extra=fields)
