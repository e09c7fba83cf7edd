"""Finds a request's tenant from its token or its ticket, or rejects the request.

A ticket is a signed, expiring query parameter that gives access to one job's input. A browser's
media player needs one, because it cannot send an `Authorization` header.
"""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from reelmill.api.errors import HttpError
from reelmill.api.settings import ApiSettings
from reelmill.tasks.ledger.records import DEFAULT_TENANT
from reelmill.tasks.wire import Unauthorized

# Who may call a route. "metrics" means tenants and the holder of the metrics token.
Audience = Literal["anyone", "tenant", "metrics"]


class PresentedTicket(NamedTuple):
    ticket: str
    job_id: str  # of the job whose input the request asks for


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Authenticator:
    def __init__(self, api_settings: ApiSettings) -> None:
        # Keyed by digest, so that the time of a look-up reveals nothing about a token.
        self._tenant_by_digest = {
            _digest(token): tenant for token, tenant in api_settings.tenant_by_token.items()
        }
        metrics_token = api_settings.api_metrics_token
        self._metrics_digest = _digest(metrics_token) if metrics_token else None

    def authenticate(
        self, headers: Mapping[str, str], audience: Audience, ticket: PresentedTicket | None = None
    ) -> str | None:
        """The caller's tenant. None on a public route, and for a caller who sees all metrics."""
        if not self._tenant_by_digest:
            _reject_cross_site_request(headers, audience)
            return DEFAULT_TENANT if audience == "tenant" else None
        if audience == "anyone":
            return None
        if ticket and "authorization" not in headers:
            return self._verify_ticket(ticket.ticket, ticket.job_id)
        digest = _digest(_bearer_token(headers))
        if audience == "metrics" and digest == self._metrics_digest:
            return None
        if digest not in self._tenant_by_digest:
            raise Unauthorized("the token is not known")
        return self._tenant_by_digest[digest]

    def issue_ticket(self, headers: Mapping[str, str], job_id: str, expires_at: int) -> str:
        """Signed with the caller's token, so every API process that has the token accepts it.

        `expires_at` is in Unix seconds.
        """
        token = _bearer_token(headers) if self._tenant_by_digest else ""
        return _sign_ticket(_digest(token), job_id, str(expires_at))

    def _verify_ticket(self, ticket: str, job_id: str) -> str:
        """The tenant whose token signed it."""
        expires_at = ticket.partition(".")[0]
        for digest, tenant in self._tenant_by_digest.items():
            expected = _sign_ticket(digest, job_id, expires_at)
            is_genuine = hmac.compare_digest(expected.encode(), ticket.encode())
            if is_genuine and time.time() < int(expires_at):
                return tenant
        raise Unauthorized("the ticket has expired, or is not for this job")


def _bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a token, as in `Authorization: Bearer <token>`")
    return token.strip()


def _sign_ticket(key: bytes, job_id: str, expires_at: str) -> str:
    signature = hmac.digest(key, f"input {job_id} {expires_at}".encode(), "sha256")
    return f"{expires_at}.{signature.hex()}"


def _reject_cross_site_request(headers: Mapping[str, str], audience: Audience) -> None:
    """Without tokens the API listens on loopback, where a web page in a browser can reach it."""
    host = headers.get("host", "")
    host_name = re.sub(r":\d+$", "", host).strip("[]")
    if not is_loopback(host_name):  # DNS rebinding: another site's name resolves to 127.0.0.1
        reason = "without REELMILL_API_TOKENS, the Host must be localhost or a loopback address"
        raise HttpError(403, "forbidden_host", reason)
    other_origin = headers.get("origin") not in (None, f"http://{host}")
    other_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if other_origin or (other_site and audience != "anyone"):
        reason = "without REELMILL_API_TOKENS, pages of other origins cannot use this API"
        raise HttpError(403, "forbidden_origin", reason)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
