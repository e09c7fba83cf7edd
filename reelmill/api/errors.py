"""From an exception to a status and a `Problem`."""

from __future__ import annotations

import logging
import traceback

from litestar.exceptions import HTTPException

from reelmill.tasks.errors import ReelmillError, Unavailable
from reelmill.tasks.redaction import redact
from reelmill.tasks.wire import ERRORS, Problem

log = logging.getLogger(__name__)

HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "2"},
}
_ROUTING_CODES = {404: "no_such_route", 405: "method_not_allowed"}


class HttpError(ReelmillError):
    """A fault that only HTTP knows."""

    def __init__(self, status: int, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.field = status, code, field
        self.headers: dict[str, str] = {}


def describe(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, Unavailable):  # its text names our hosts and folders
        log.warning("request.unavailable", extra={"reason": redact(str(error))})
        return 503, Problem("unavailable", "Redis or the store is not available; try again")
    message, field = redact(str(error))[:2000], getattr(error, "field", None)
    field = field and redact(field)[:256]
    if isinstance(error, HttpError):
        return error.status, Problem(error.code, message, field)
    for kind, status, code in ERRORS:
        if isinstance(error, kind):
            return status, Problem(code, message, field)
    if isinstance(error, HTTPException) and error.status_code < 500:
        code = _ROUTING_CODES.get(error.status_code, "malformed")
        return error.status_code, Problem(code, redact(error.detail))
    trace = redact("".join(traceback.format_exception(error)))  # whatever handler logs it
    log.error("request.crashed", extra={"trace": trace})
    return 500, Problem("internal", "the server failed; its log says why")
