"""/v1/webhook-secret: the secret with which a tenant verifies its webhooks."""

from __future__ import annotations

import msgspec
from litestar import get

from reelmill.api.errors import HttpError
from reelmill.api.openapi import errors
from reelmill.api.request import ApiRequest
from reelmill.tasks.delivery.webhooks import tenant_secret
from reelmill.tasks.errors import InvalidSettings


class WebhookSecret(msgspec.Struct):
    secret: str


@get("/v1/webhook-secret", responses=errors(404))
async def get_webhook_secret(request: ApiRequest) -> WebhookSecret:
    """The secret that verifies this tenant's webhooks, and no other's."""
    try:
        secret = tenant_secret(request.app_state.settings.webhook_secret, request.tenant)
    except InvalidSettings as error:
        raise HttpError(404, "not_configured", str(error)) from None
    return WebhookSecret(secret)


ROUTES = [get_webhook_secret]
