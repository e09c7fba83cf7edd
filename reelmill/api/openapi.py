"""The OpenAPI document, made from the same structs that validate and answer.

Routes read their own bodies, in order to stream them, so Litestar's generator cannot see those.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from litestar import Litestar, Response, get
from litestar.routes import HTTPRoute

from reelmill import __version__
from reelmill.api.request import JSON, MSGPACK, Call
from reelmill.tasks.wire import Refused

Schema = dict[str, Any]
Content = Mapping[str, Any]  # media type -> a type or a schema
SchemaOf = Callable[[Any], Schema]

TEXT, BINARY = {"type": "string"}, {"type": "string", "format": "binary"}


class Contract(NamedTuple):
    """A route passes it as `contract=`. One without it stays out of the document."""

    answer: Content
    errors: Sequence[int] = ()
    query: type[msgspec.Struct] | None = None
    body: Content | None = None
    idempotent: bool = False


def either(shape: Any) -> Content:
    return {JSON: shape, MSGPACK: shape}


@get("/openapi.json", audience="anyone")
async def openapi(request: Call) -> Response:
    return Response(request.app.state.openapi, media_type=JSON)


def document(app: Litestar) -> Schema:
    schemas: Schema = {}

    def schema_of(shape: Any) -> Schema:
        if isinstance(shape, dict):
            return shape
        (schema,), found = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        schemas.update(found)
        return schema

    paths: Schema = {}
    for route in app.routes:
        for handler in route.route_handlers if isinstance(route, HTTPRoute) else ():
            if "contract" in handler.opt:
                (method,) = handler.http_methods
                operation = _operation(route.path_format, handler, schema_of)
                paths.setdefault(route.path_format, {})[method.lower()] = operation
    if spec := schemas.get("JobSpec"):  # over HTTP neither can be a path
        spec["properties"]["input"]["pattern"] = r"^(s3://|https?://|upload:)[^\x00]+$"
        schemas["Output"]["properties"]["to"]["pattern"] = r"^s3://[^\x00]+$"
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Reelmill", "version": __version__},
        "paths": dict(sorted(paths.items())),
        "components": {"schemas": schemas, "securitySchemes": bearer},
    }


def inline(shape: type[msgspec.Struct]) -> Schema:
    """A struct's own schema, not a reference to it."""
    _, found = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    return found[shape.__name__]


def _operation(path: str, handler: Any, schema_of: SchemaOf) -> Schema:
    def content(of: Content) -> Schema:
        return {"content": {name: {"schema": schema_of(shape)} for name, shape in of.items()}}

    contract: Contract = handler.opt["contract"]
    is_open = handler.opt.get("audience") == "anyone"
    errors = {403, *contract.errors, *(() if is_open else (401, 503))}
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {**TEXT, "pattern": "^[0-9a-f]{32}$"},
        }
        for name in re.findall(r"{(\w+)}", path)
    ]
    if contract.query:
        errors.add(422)
        schema_of(contract.query)
        for name, schema in inline(contract.query)["properties"].items():
            given = [each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}]
            parameters.append({"name": name, "in": "query", "schema": given[0]})
    if contract.idempotent:
        key = {**TEXT, "minLength": 1, "maxLength": 256}
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": key})
    if contract.body:
        errors |= {400, 408, 413, 415, 422, 429}
    answers = {handler.status_code: contract.answer} | dict.fromkeys(
        sorted(errors), either(Refused)
    )
    return {
        "operationId": handler.handler_name,
        "description": inspect.getdoc(handler.fn),
        "parameters": parameters,
        **({"requestBody": {"required": True, **content(contract.body)}} if contract.body else {}),
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, **(content(of) if of else {})}
            for status, of in answers.items()
        },
        "security": [] if is_open else [{"token": []}],
    }
