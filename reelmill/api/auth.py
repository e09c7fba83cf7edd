"""Finds a request's tenant, or turns the request away."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
import time
from collections.abc import Mapping
from typing import Literal

from reelmill.api.errors import HttpError
from reelmill.api.settings import ApiSettings
from reelmill.tasks.ledger.records import DEFAULT_TENANT
from reelmill.tasks.wire import Unauthorized

# Who may call a route: anyone, a tenant, or a tenant and the holder of the metrics token.
Audience = Literal["anyone", "tenant", "monitor"]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Authenticator:
    def __init__(self, api: ApiSettings) -> None:
        # By digest, so that the time of a look-up says nothing about a token.
        self._tenants = {_digest(token): name for token, name in api.tenant_by_token.items()}
        self._monitor = api.api_metrics_token and _digest(api.api_metrics_token)

    def admit(
        self, headers: Mapping[str, str], audience: Audience, ticket: tuple[str, str] | None = None
    ) -> str | None:
        """The tenant. None is for routes that are open, and for a monitor, which counts all.

        `ticket` is one that the request shows, with the id of the job that it asks for.
        """
        if not self._tenants:
            _refuse_other_sites(headers, audience)
            return DEFAULT_TENANT if audience == "tenant" else None
        if audience == "anyone":
            return None
        if ticket and "authorization" not in headers:
            return self._redeem(*ticket)
        digest = _digest(_token(headers))
        if audience == "monitor" and digest == self._monitor:
            return None
        if digest not in self._tenants:
            raise Unauthorized("the token is not known")
        return self._tenants[digest]

    def ticket(self, headers: Mapping[str, str], job_id: str, until: int) -> str:
        """Signed with the caller's token: every API that has the token takes it, and no other."""
        return _ticket(_digest(_token(headers) if self._tenants else ""), job_id, str(until))

    def _redeem(self, ticket: str, job_id: str) -> str:
        until = ticket.partition(".")[0]
        for digest, tenant in self._tenants.items():
            genuine = hmac.compare_digest(_ticket(digest, job_id, until).encode(), ticket.encode())
            if genuine and time.time() < int(until):
                return tenant
        raise Unauthorized("the ticket has run out, or is not for this job")


def _token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a token, as in `Authorization: Bearer <token>`")
    return token.strip()


def _ticket(key: bytes, job_id: str, until: str) -> str:
    return f"{until}.{hmac.digest(key, f'input {job_id} {until}'.encode(), 'sha256').hex()}"


def _refuse_other_sites(headers: Mapping[str, str], audience: Audience) -> None:
    """Without tokens, a browser on this machine is the one way in for a stranger."""
    host = headers.get("host", "")
    name = re.sub(r":\d+$", "", host).strip("[]")
    if not is_loopback(name):  # a page whose name was pointed at 127.0.0.1
        reason = "without REELMILL_API_TOKENS, the Host must be localhost or a loopback address"
        raise HttpError(403, "forbidden_host", reason)
    foreign = headers.get("origin") not in (None, f"http://{host}")
    embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign or (embedded and audience != "anyone"):
        reason = "without REELMILL_API_TOKENS, pages of other origins cannot use this API"
        raise HttpError(403, "forbidden_origin", reason)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
