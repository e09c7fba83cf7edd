"""The OpenAPI document: Litestar's, plus what its generator cannot infer from a signature.

Litestar describes one media type for each body, and only a request body that it has buffered. So
a route's decorator may list others, as a mapping from media type to a type or a JSON Schema:

- `request_content=` for a body that the handler reads itself;
- `response_content=` for a response that the handler encodes itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from litestar import Litestar
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.spec import Components, SecurityScheme

from reelmill import __version__
from reelmill.api.encoding import JSON, MSGPACK
from reelmill.api.request import ApiRequest
from reelmill.tasks.wire import Refused

Schema = dict[str, Any]

TEXT = {"type": "string"}
BINARY = {"type": "string", "format": "binary"}
BODY_ERRORS = (400, 408, 413, 415, 422, 429)  # the statuses of every route that submits jobs
_REFERENCE = "#/components/schemas/{name}"


def errors(*statuses: int, authenticated: bool = True) -> dict[int, ResponseSpec]:
    """A route's `responses=`: these statuses, and those that any route can give."""
    always = (401, 403, 503) if authenticated else (403,)
    return {
        status: ResponseSpec(
            Refused, generate_examples=False, description=HTTPStatus(status).phrase
        )
        for status in sorted({*statuses, *always})
    }


def inline_schema(struct: type[msgspec.Struct]) -> Schema:
    """A struct's own schema, not a reference to it."""
    return msgspec.json.schema_components([struct], ref_template=_REFERENCE)[1][struct.__name__]


def build_document(handlers: Sequence[HTTPRouteHandler]) -> Schema:
    config = OpenAPIConfig(
        title="Reelmill",
        version=__version__,
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
        components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
    )
    # An app of its own: with this config, the served app would gain Litestar's pages at /schema.
    app = Litestar(handlers, request_class=ApiRequest, openapi_config=config, logging_config=None)
    document = app.openapi_schema.to_schema()
    schemas = document["components"]["schemas"]
    options = {handler.handler_name: handler.opt for handler in handlers}
    for path in document["paths"].values():
        for method, generated in path.items():
            path[method], referenced = _complete(generated, options[generated["operationId"]])
            schemas.update(referenced)
    # Over HTTP, neither can be a path on the server.
    schemas["JobSpec"]["properties"]["input"]["pattern"] = r"^(s3://|https?://|upload:)[^\x00]+$"
    schemas["Output"]["properties"]["to"]["pattern"] = r"^s3://[^\x00]+$"
    return document


def _complete(generated: Schema, options: Mapping[str, Any]) -> tuple[Schema, dict[str, Schema]]:
    """The operation with all of its media types, and the named schemas that those refer to."""
    is_public = options.get("audience") == "anyone"
    operation: Schema = generated | {"security": [] if is_public else [{"token": []}]}
    responses = {status: _with_msgpack(each) for status, each in generated["responses"].items()}
    referenced: dict[str, Schema] = {}
    if response_types := options.get("response_content"):
        status, success = next(iter(responses.items()))
        content, named = _content(response_types)
        responses[status] = success | {"content": content}
        referenced |= named
    if request_types := options.get("request_content"):
        content, named = _content(request_types)
        operation["requestBody"] = {"required": True, "content": content}
        referenced |= named
    else:
        responses.pop("400", None)  # Litestar's status for a bad parameter; ours is 422
    return operation | {"responses": responses}, referenced


def _with_msgpack(response: Schema) -> Schema:
    """A response that is a struct can be had in either encoding."""
    as_json = response.get("content", {}).get(JSON)
    if as_json and "$ref" in as_json["schema"]:
        return response | {"content": {JSON: as_json, MSGPACK: as_json}}
    return response


def _content(types: Mapping[str, Any]) -> tuple[Schema, dict[str, Schema]]:
    """OpenAPI's `content` object, and the named schemas that it refers to."""
    content: Schema = {}
    referenced: dict[str, Schema] = {}
    for media_type, schema in types.items():
        if not isinstance(schema, dict):
            (schema,), named = msgspec.json.schema_components([schema], ref_template=_REFERENCE)
            referenced |= named
        content[media_type] = {"schema": schema}
    return content, referenced
