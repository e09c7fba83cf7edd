"""Types of the path, query and header parameters that several routes share."""

from __future__ import annotations

import functools
from typing import Annotated

from litestar import Request
from litestar.handlers import BaseRouteHandler
from litestar.params import HeaderParameter, PathParameter, QueryParameter

from reelmill.tasks.errors import InvalidSpec

ID_PATTERN = "^[0-9a-f]{32}$"

# `schema_extra` documents a constraint without enforcing it: a malformed id gives 404.
PathId = Annotated[str, PathParameter(name="id", schema_extra={"pattern": ID_PATTERN})]
# The batch that submitted jobs join.
TargetBatch = Annotated[str | None, QueryParameter(pattern=ID_PATTERN)]
# Pass it through `as_utf8` first. Its length is checked after that.
IdempotencyKey = Annotated[
    str | None,
    HeaderParameter(name="Idempotency-Key", schema_extra={"min_length": 1, "max_length": 256}),
]


def as_utf8(header: str | None) -> str | None:
    """Litestar reads headers as Latin-1, but a key must equal the same key in a UTF-8 body."""
    try:
        return header and header.encode("latin-1").decode()
    except UnicodeError:
        return header


async def reject_unknown_query_parameters(request: Request) -> None:
    """Applies to routes that take query parameters. Litestar would ignore a misspelt one."""
    if request.scope["query_string"] and (known := _query_parameters(request.route_handler)):
        for name in request.query_params:
            if name not in known:
                raise InvalidSpec(f"{name}: Object contains unknown field `{name}`", name)


@functools.lru_cache(maxsize=64)
def _query_parameters(handler: BaseRouteHandler) -> set[str]:
    return {
        name
        for name, parameter in handler.parsed_fn_signature.parameters.items()
        if isinstance(parameter.kwarg_definition, QueryParameter)
    }
