"""Webhooks, signed as https://www.standardwebhooks.com describes."""

from __future__ import annotations

import base64
import binascii
import hmac
import time

import httpx
import msgspec

from reelmill.tasks.errors import InvalidSettings, JobError, Unavailable
from reelmill.tasks.ledger.records import JobRecord
from reelmill.tasks.outbound import Outbound
from reelmill.tasks.result import Result

WEBHOOK_VERSION = 1
TIMEOUT_SECONDS = 15.0
_SECRET_PREFIX = "whsec_"


def operator_key(secret: str | None) -> bytes:
    """The bytes of `REELMILL_WEBHOOK_SECRET`."""
    remedy = "make one with: echo whsec_$(openssl rand -base64 32)"
    if not secret:
        raise InvalidSettings(
            f"REELMILL_WEBHOOK_SECRET: is not set, and webhooks need it; {remedy}"
        )
    try:
        text = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) < 16:
        raise InvalidSettings(
            f"REELMILL_WEBHOOK_SECRET: must be 16 or more bytes in base64; {remedy}"
        )
    return key


def tenant_secret(secret: str | None, tenant: str) -> str:
    """The secret with which one tenant verifies webhooks. It cannot sign for another tenant."""
    return _SECRET_PREFIX + base64.b64encode(_tenant_key(operator_key(secret), tenant)).decode()


def _tenant_key(key: bytes, tenant: str) -> bytes:
    return hmac.digest(key, f"tenant:{tenant}".encode(), "sha256")


def event_of(result: Result) -> bytes:
    event = {"version": WEBHOOK_VERSION, "type": f"job.{result.status}"}
    return msgspec.json.encode({**event, "timestamp": result.finished_at, "data": result.to_dict()})


def send_webhook(outbound: Outbound, secret: str | None, record: JobRecord, result: Result) -> None:
    """Raises `JobError` when another try is pointless. No message holds the URL's path or query."""
    key = operator_key(secret)
    body = event_of(result)
    message_id = f"msg_{record.info.id}_{record.times_ended}"
    now = str(int(time.time()))
    signed = f"{message_id}.{now}.".encode() + body
    digests = [
        hmac.digest(each, signed, "sha256") for each in (key, _tenant_key(key, record.tenant))
    ]
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": " ".join(f"v1,{base64.b64encode(each).decode()}" for each in digests),
    }
    url = record.definition.spec.webhook or ""
    try:
        with outbound.request(
            "POST",
            url,
            content=body,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            total=TIMEOUT_SECONDS,
        ) as response:
            status = response.status_code
    except httpx.TransportError as error:
        reason = str(error) or type(error).__name__
        raise Unavailable(f"the receiver did not answer: {reason}") from None
    if status == 410:
        raise JobError("gone", "the receiver answered 410 Gone")
    if not 200 <= status < 300:
        raise Unavailable(f"the receiver answered {status}")
