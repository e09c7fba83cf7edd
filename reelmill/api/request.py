"""One request, with what each route needs of it: its tenant's desk, its body, and its answer."""

from __future__ import annotations

import asyncio
import functools
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import parse_qs

import msgspec
from litestar import Request, Response

from reelmill.api.address_policy import Addresses
from reelmill.api.auth import Authenticator
from reelmill.api.errors import HttpError
from reelmill.api.settings import ApiSettings
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.ledger.fleet import Fleet
from reelmill.tasks.service import JobService
from reelmill.tasks.settings import Settings

T = TypeVar("T")
Query = TypeVar("Query", bound=msgspec.Struct)

JSON, MSGPACK = "application/json", "application/msgpack"
MSGPACK_TYPES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
MAX_SPEC_BYTES = 8 << 20


class AppState:
    """What all requests share."""

    def __init__(self, settings: Settings, api: ApiSettings) -> None:
        self.settings, self.api = settings, api
        self.service = JobService.open(settings)
        self.fleet = Fleet(self.service.ledger)
        self.authenticator, self.addresses = Authenticator(api), Addresses(settings, api)
        # Apart, so that slow uploads and a slow store leave threads for Redis.
        self.threads = ThreadPoolExecutor(32, "ledger")
        self.store_threads = ThreadPoolExecutor(32, "store")
        self.upload_threads = ThreadPoolExecutor(api.api_max_uploads, "upload")

    def close(self) -> None:
        for pool in (self.threads, self.store_threads, self.upload_threads):
            pool.shutdown(wait=False, cancel_futures=True)
        self.service.ledger.redis.connection_pool.disconnect()


class Call(Request):
    @property
    def app_state(self) -> AppState:
        return self.app.state.app_state

    @property
    def service(self) -> JobService:
        return self.scope["state"]["service"]

    @property
    def tenant(self) -> str:
        assert self.service.tenant, "only a route for tenants has one"
        return self.service.tenant

    @property
    def named(self) -> str:
        """The id in the path."""
        return self.path_params["id"]

    async def run(self, function: Callable[..., T], *arguments: Any, slow: bool = False) -> T:
        """Call something that blocks. `slow` is for what may wait on the store."""
        pool = self.app_state.store_threads if slow else self.app_state.threads
        return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)

    def parameters(self, shape: type[Query]) -> Query:
        given = parse_qs(self.scope["query_string"].decode(errors="replace"), True)
        fields = {k: v if k in _repeatable(shape) else v[-1] for k, v in given.items()}
        try:
            return msgspec.convert(fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise naming_the_field(error) from None

    @property
    def idempotency_key(self) -> str | None:
        if (key := self.headers.get("idempotency-key")) is None:
            return None
        try:
            return key.encode("latin-1").decode()
        except UnicodeError:
            return key

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", JSON).partition(";")[0].strip().lower()

    async def chunks(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            try:
                async with asyncio.timeout(seconds := self.app_state.api.api_stall_seconds):
                    message = await self.receive()
            except TimeoutError:
                raise HttpError(408, "stalled", f"the body stalled for {seconds:g} s") from None
            if message["type"] != "http.request":
                raise HttpError(400, "malformed", "the connection closed before the body ended")
            more = message.get("more_body", False)
            if chunk := message.get("body"):
                yield chunk

    async def read(self, limit: int) -> bytes:
        body = bytearray()
        async for chunk in self.chunks():
            body += chunk
            if len(body) > limit:
                raise HttpError(413, "too_large", f"the body is larger than {limit} bytes")
        return bytes(body)

    @property
    def wants_msgpack(self) -> bool:
        """`Accept` decides. Where it names neither, the answer is in the request's encoding."""
        accept = self.headers.get("accept", "")
        if JSON in accept or "msgpack" in accept:
            return self.accept.best_match([JSON, *MSGPACK_TYPES]) in MSGPACK_TYPES
        return self.media_type in MSGPACK_TYPES

    def answer(self, value: Any, status: int = 200, headers: Any = None) -> Response:
        if self.wants_msgpack:
            body, media_type = msgspec.msgpack.encode(msgspec.to_builtins(value)), MSGPACK
        else:
            body, media_type = msgspec.json.encode(value), JSON
        return Response(body, status_code=status, media_type=media_type, headers=headers)


def decode(body: bytes, media_type: str = JSON, field: str | None = None) -> Any:
    is_msgpack = media_type in MSGPACK_TYPES
    if not is_msgpack and media_type != JSON:
        reason = f"Content-Type: {media_type!r} is not taken here; send {JSON} or {MSGPACK}"
        raise HttpError(415, "unsupported_media_type", reason, "Content-Type")
    try:
        if is_msgpack:
            return msgspec.msgpack.decode(body)
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
        reason = f"{field or 'the body'}: is not {'msgpack' if is_msgpack else 'JSON'}: {error}"
        raise HttpError(400, "malformed", reason, field) from None


def naming_the_field(error: msgspec.ValidationError) -> InvalidSpec:
    named = re.search(r"at `\$\.(\w+)[^`]*`$|field `(.*)`", str(error), re.S)
    field = named and (named[1] or named[2])
    return InvalidSpec(f"{field}: {str(error).partition(' - at `')[0]}", field)


@functools.cache
def _repeatable(shape: type) -> set[str]:
    fields = msgspec.structs.fields(shape)
    return {field.encode_name for field in fields if isinstance(field.default, tuple)}
