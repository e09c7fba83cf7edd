"""/v1/audio/transcriptions: OpenAI's route. It queues an ordinary job and waits for its end."""

from __future__ import annotations

import asyncio
import contextlib
import math
import re
import textwrap
import zlib
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, post

from reelmill.api.encoding import JSON
from reelmill.api.errors import HttpError
from reelmill.api.openapi import BINARY, BODY_ERRORS, TEXT, errors, inline_schema
from reelmill.api.parameters import IdempotencyKey, as_utf8
from reelmill.api.request import ApiRequest
from reelmill.api.routes.events import EVENT_SCHEMA, EVENT_STREAM, encode_event
from reelmill.api.routes.models import is_speech_model
from reelmill.api.submit import enqueue, validate_spec
from reelmill.api.uploads import MULTIPART, FormFields, receive_form
from reelmill.client.polling import poll_results
from reelmill.client.transport import RedisTransport
from reelmill.tasks.errors import InvalidSpec, ReelmillError
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.result import Result, Segment, Status
from reelmill.tasks.spec import JobSpec

PATH = "/v1/audio/transcriptions"
# A job that fails with one of these codes gives 400. Any other gives 500.
_CLIENT_ERROR_CODES = {"unreadable_media", "no_audio", "too_large", "unsupported_option"}
_TEXT_FORMATS = ("text", "srt", "vtt")
_MAX_HINT_CHARACTERS = 256


class Options(msgspec.Struct, forbid_unknown_fields=True):
    """The form's fields, as OpenAI names them."""

    model: str = ""  # a name that is not one of ours, such as whisper-1, means the default
    language: str = ""
    prompt: Annotated[str, msgspec.Meta(max_length=16_384)] = ""
    response_format: Literal["json", "text", "srt", "verbose_json", "vtt"] = "json"
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.0
    timestamp_granularities: tuple[Literal["segment"], ...] = ()
    chunking_strategy: Literal["auto"] = "auto"
    stream: bool = False


def _form_schema() -> dict[str, Any]:
    schema = inline_schema(Options)
    return schema | {"properties": schema["properties"] | {"file": BINARY}, "required": ["file"]}


@post(
    PATH,
    status_code=200,
    request_content={MULTIPART: _form_schema()},
    response_content={
        JSON: {"type": "object", "required": ["text"]},
        EVENT_STREAM: EVENT_SCHEMA,
        **{FORMATS[name].media_type: TEXT for name in _TEXT_FORMATS},
    },
    responses=errors(404, 409, 500, *BODY_ERRORS),
)
async def transcribe(
    request: ApiRequest, idempotency_key: IdempotencyKey = None
) -> Response[bytes]:
    """Transcribe a file and wait for the text, as OpenAI's clients expect."""
    async with receive_form(request, _parse_options) as form:
        options = _parse_options(form.fields)
        spec = await request.in_redis_pool(_job_spec, request, options, as_utf8(idempotency_key))
        job_id = (await request.in_store_pool(enqueue, request, spec, None, form.file)).id
    result = await _wait_for_result(request, job_id)
    if result is None:
        if idempotency_key is None:  # with a key, the caller can come back for the result
            with contextlib.suppress(ReelmillError):
                await request.in_redis_pool(request.service.cancel, job_id)
        raise HttpError(408, "hung_up", "the caller closed the connection")
    if result.status != Status.SUCCEEDED:
        if result.error is None:
            raise HttpError(409, "job_cancelled", f"job {job_id} was cancelled")
        status = 400 if result.error.code in _CLIENT_ERROR_CODES else 500
        raise HttpError(status, result.error.code, result.error.message)
    body, media_type = await request.in_redis_pool(_render, result, options)
    return Response(body, media_type=media_type, headers={"X-Request-Id": job_id})


def _parse_options(fields: FormFields) -> Options:
    given: dict[str, Any] = {}
    for part_name, values in fields.items():
        name = part_name.removesuffix("[]")  # how OpenAI's clients mark a list
        texts = [value.decode(errors="replace") for value in values]
        given[name] = texts if name == "timestamp_granularities" else texts[-1]
    if given.get("response_format") == "diarized_json":
        reason = "response_format: diarized_json needs speakers, which Reelmill does not tell apart"
        raise InvalidSpec(reason, "response_format")
    if "word" in given.get("timestamp_granularities", ()):
        reason = "timestamp_granularities: Reelmill's results time segments, not words"
        raise InvalidSpec(reason, "timestamp_granularities")
    try:
        options = msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid_option(error) from None
    if options.stream and options.response_format not in ("json", "text"):
        raise InvalidSpec("stream: needs the response_format json or text", "stream")
    return options


def _invalid_option(error: msgspec.ValidationError) -> InvalidSpec:
    """msgspec names the field only in its message: "... - at `$.name`" or "... field `name`"."""
    match = re.search(r"at `\$\.(\w+)[^`]*`$|field `(.*)`", str(error), re.DOTALL)
    field = match and (match[1] or match[2])
    return InvalidSpec(f"{field}: {str(error).partition(' - at `')[0]}", field)


def _job_spec(request: ApiRequest, options: Options, idempotency_key: str | None) -> JobSpec:
    is_ours = is_speech_model(options.model, request.app_state.settings, request.app_state.fleet)
    fields = {
        "task": "transcribe",
        "model": options.model if is_ours else None,
        "language": options.language or None,
        # OpenAI's prompt is context for the recogniser. Our `prompt` would be a question.
        "hints": textwrap.wrap(options.prompt, _MAX_HINT_CHARACTERS),
        "temperature": options.temperature,
    }
    return validate_spec(request, fields, idempotency_key, uploaded=True)


async def _wait_for_result(request: ApiRequest, job_id: str) -> Result | None:
    """None if the caller disconnects first."""
    transport = RedisTransport(request.service.ledger, request.service.store, request.tenant)
    polls = poll_results(transport, [job_id], None)
    disconnect = asyncio.ensure_future(request.receive())  # no other message follows the body
    try:
        while not disconnect.done():
            result_or_seconds = await request.in_store_pool(next, polls)
            if isinstance(result_or_seconds, Result):
                return result_or_seconds
            await asyncio.wait([disconnect], timeout=result_or_seconds)
    finally:
        disconnect.cancel()
    return None


def _render(result: Result, options: Options) -> tuple[bytes, str]:
    """The response's body and its media type."""
    if options.stream:
        delta = encode_event({"type": "transcript.text.delta", "delta": result.text})
        done = encode_event({"type": "transcript.text.done", "text": result.text})
        return delta + done, EVENT_STREAM
    if options.response_format in _TEXT_FORMATS:
        file_format = FORMATS[options.response_format]
        return file_format.render(result), file_format.media_type
    duration = result.duration or 0.0
    usage = {"type": "duration", "seconds": math.ceil(duration)}
    body: dict[str, Any] = {"text": result.text, "usage": usage}
    if options.response_format == "verbose_json":
        body |= {
            "task": "transcribe",
            "language": result.language or "",
            "duration": duration,
            "segments": [
                _openai_segment(index, segment, options.temperature)
                for index, segment in enumerate(result.segments)
            ],
        }
    return msgspec.json.encode(body), JSON


def _openai_segment(index: int, segment: Segment, temperature: float) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": index,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "temperature": temperature,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        # OpenAI's schema requires these. We do not measure them, so each has its neutral value.
        "seek": 0,
        "tokens": [],
        "avg_logprob": 0.0,
        "no_speech_prob": 0.0,
    }


ROUTES = [transcribe]
