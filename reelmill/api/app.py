"""The ASGI app: the routes, the gate before them, and one shape for errors."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import redis
from litestar import Litestar, Response
from litestar.datastructures import Headers, State
from litestar.types import ASGIApp, Receive, Scope, Send

from reelmill.api import dashboard
from reelmill.api.errors import HEADERS, describe
from reelmill.api.openapi import document, openapi
from reelmill.api.request import AppState, Call
from reelmill.api.routes import batches, inputs, jobs, models, transcriptions
from reelmill.api.routes.events import follow_job
from reelmill.api.routes.fleet import get_fleet
from reelmill.api.routes.health import healthz, readyz
from reelmill.api.routes.metrics import metrics
from reelmill.api.routes.pruning import get_pruning
from reelmill.api.routes.webhook_secret import get_webhook_secret
from reelmill.api.settings import ApiSettings
from reelmill.tasks.delivery.webhooks import operator_key
from reelmill.tasks.ledger.connection import durability_risks
from reelmill.tasks.redaction import redact
from reelmill.tasks.settings import Settings
from reelmill.tasks.wire import Refused

log = logging.getLogger(__name__)

# A route is for tenants unless it passes another `audience=`.
ROUTES = [
    *jobs.ROUTES,
    *batches.ROUTES,
    *inputs.ROUTES,
    *dashboard.ROUTES,
    follow_job,
    get_pruning,
    get_fleet,
    models.list_models,
    transcriptions.transcribe,
    get_webhook_secret,
    healthz,
    readyz,
    metrics,
    openapi,
]
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


def create_app(settings: Settings, api: ApiSettings, routes: Sequence[Any] = ROUTES) -> Litestar:
    if settings.webhook_secret:
        operator_key(settings.webhook_secret)
    app = Litestar(
        routes,
        request_class=Call,
        state=State({"app_state": AppState(settings, api)}),
        middleware=[_behind_the_gate],
        exception_handlers={Exception: _refuse},  # type: ignore[dict-item]
        lifespan=[_lifespan],
        openapi_config=None,
        logging_config=None,
    )
    app.state.openapi = msgspec.json.encode(document(app))
    return app


@contextlib.asynccontextmanager
async def _lifespan(app: Litestar) -> AsyncIterator[None]:
    with contextlib.closing(app.state.app_state) as app_state:
        try:
            for risk in durability_risks(app_state.service.ledger.redis):
                log.warning("redis.not_durable", extra={"reason": risk})
        except redis.RedisError as error:
            facts = {"url": redact(app_state.settings.redis_url), "reason": error}
            log.warning("redis.not_checked", extra=facts)
        yield


def _behind_the_gate(app: ASGIApp) -> ASGIApp:
    async def admit(scope: Scope, receive: Receive, send: Send) -> None:
        app_state: AppState = scope["litestar_app"].state.app_state
        audience = scope["route_handler"].opt.get("audience", "tenant")
        tenant = app_state.authenticator.admit(Headers.from_scope(scope), audience, _ticket(scope))
        if audience != "anyone":
            scope["state"]["service"] = (
                app_state.service.for_tenant(tenant) if tenant else app_state.service
            )
        started = time.monotonic()

        async def send_marked(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ALWAYS]
                if audience == "tenant":
                    _log_request(scope, tenant, message["status"], time.monotonic() - started)
            await send(message)

        await app(scope, receive, send_marked)

    return admit


def _ticket(scope: Scope) -> tuple[str, str] | None:
    if not scope["route_handler"].opt.get("takes_ticket"):
        return None
    ticket = dict(parse_qsl(scope["query_string"].decode(errors="replace"))).get("ticket")
    return (ticket, scope["path_params"]["id"]) if ticket else None


def _log_request(scope: Any, tenant: str | None, status: int, seconds: float) -> None:
    """Never the query or a header, where a caller may have put a secret."""
    facts = {"method": scope["method"], "path": scope["path"][:100], "status": status}
    log.info("request.answered", extra=facts | {"tenant": tenant, "seconds": round(seconds, 4)})


def _refuse(request: Call, error: Exception) -> Response:
    call = Call(request.scope)
    status, problem = describe(error)
    headers = HEADERS.get(status, {}) | (getattr(error, "headers", None) or {})
    if status in (401, 403) and "service" not in call.scope["state"]:
        log.info("request.turned_away", extra={"method": call.method, "code": problem.code})
    if call.scope["path"] not in (transcriptions.PATH, models.PATH):
        return call.answer(Refused(problem), status, headers)
    # OpenAI's clients read `param` and `type`, expect 400, and would repeat a job that has failed.
    kind = "server_error" if status >= 500 else "invalid_request_error"
    details = msgspec.structs.asdict(problem) | {"param": problem.field, "type": kind}
    headers |= {"X-Should-Retry": "true" if status in (408, 429, 503) else "false"}
    return call.answer({"error": details}, 400 if status == 422 else status, headers)
