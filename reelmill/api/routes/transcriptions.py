"""OpenAI's transcription route. It queues an ordinary job and answers when that has ended."""

from __future__ import annotations

import asyncio
import contextlib
import math
import textwrap
import zlib
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, post

from reelmill.api.errors import HttpError
from reelmill.api.openapi import BINARY, TEXT, Contract, inline
from reelmill.api.request import JSON, Call, naming_the_field
from reelmill.api.routes.events import EVENT, EVENT_STREAM, event
from reelmill.api.routes.models import is_speech_model
from reelmill.api.submit import accept, checked_spec
from reelmill.api.uploads import FORM, Fields, receiving
from reelmill.client.polling import poll_results
from reelmill.client.transport import RedisTransport
from reelmill.tasks.errors import InvalidSpec, ReelmillError
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.result import Result, Segment, Status
from reelmill.tasks.spec import JobSpec

PATH = "/v1/audio/transcriptions"
_CALLERS_FAULT = {"unreadable_media", "no_audio", "too_large", "unsupported_option"}


class Options(msgspec.Struct, forbid_unknown_fields=True):
    model: str = ""  # a name that is not one of ours, such as whisper-1, means the default
    language: str = ""
    prompt: Annotated[str, msgspec.Meta(max_length=16_384)] = ""
    response_format: Literal["json", "text", "srt", "verbose_json", "vtt"] = "json"
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.0
    timestamp_granularities: tuple[Literal["segment"], ...] = ()
    chunking_strategy: Literal["auto"] = "auto"
    stream: bool = False


_OPTIONS = inline(Options)
_BODY = {**_OPTIONS, "properties": {**_OPTIONS["properties"], "file": BINARY}, "required": ["file"]}
_TEXTS = {FORMATS[name].media_type: TEXT for name in ("text", "srt", "vtt")}
_ANSWER = {JSON: {"type": "object", "required": ["text"]}, EVENT_STREAM: EVENT, **_TEXTS}


@post(
    PATH,
    status_code=200,
    contract=Contract(_ANSWER, (404, 409, 500), body={FORM: _BODY}, idempotent=True),
)
async def transcribe(request: Call) -> Response:
    """Transcribe a file and wait for the text, as OpenAI's clients expect."""
    async with receiving(request, _options) as form:
        options = _options(form.fields)
        spec = await request.run(_spec, request, options)
        job_id = (await request.run(accept, request, spec, None, form.file, slow=True)).id
    result = await _result_while_connected(request, job_id)
    if result.status != Status.SUCCEEDED:
        if result.error is None:
            raise HttpError(409, "job_cancelled", f"job {job_id} was cancelled")
        status = 400 if result.error.code in _CALLERS_FAULT else 500
        raise HttpError(status, result.error.code, result.error.message)
    body, media_type = await request.run(_render, result, options)
    return Response(body, media_type=media_type, headers={"X-Request-Id": job_id})


def _options(fields: Fields) -> Options:
    given: dict[str, Any] = {}
    for name, values in fields.items():
        name, texts = name.removesuffix("[]"), [each.decode(errors="replace") for each in values]
        given[name] = texts if name == "timestamp_granularities" else texts[-1]
    if given.get("response_format") == "diarized_json":
        reason = "response_format: diarized_json needs speakers, which Reelmill does not tell apart"
        raise InvalidSpec(reason, "response_format")
    if "word" in given.get("timestamp_granularities", ()):
        reason = "timestamp_granularities: Reelmill times segments, not words"
        raise InvalidSpec(reason, "timestamp_granularities")
    try:
        options = msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise naming_the_field(error) from None
    if options.stream and options.response_format not in ("json", "text"):
        raise InvalidSpec("stream: needs the response_format json or text", "stream")
    return options


def _spec(call: Call, options: Options) -> JobSpec:
    is_ours = is_speech_model(options.model, call.app_state.settings, call.app_state.fleet)
    fields = {
        "task": "transcribe",
        "model": options.model if is_ours else None,
        "language": options.language or None,
        "hints": textwrap.wrap(options.prompt, 256),  # their prompt is context, not an instruction
        "temperature": options.temperature,
    }
    return checked_spec(call, fields, call.idempotency_key, uploaded=True)


async def _result_while_connected(call: Call, job_id: str) -> Result:
    steps = poll_results(
        RedisTransport(call.service.ledger, call.service.store, call.tenant), [job_id], None
    )
    hung_up = asyncio.ensure_future(call.receive())  # after the body, only a disconnect can come
    try:
        while not hung_up.done():
            step = await call.run(next, steps, slow=True)
            if isinstance(step, Result):
                return step
            await asyncio.wait([hung_up], timeout=step)
    finally:
        hung_up.cancel()
    if call.idempotency_key is None:  # with a key, the caller can come back for it
        with contextlib.suppress(ReelmillError):
            await call.run(call.service.cancel, job_id)
    raise HttpError(408, "hung_up", "the caller closed the connection")


def _render(result: Result, options: Options) -> tuple[bytes, str]:
    if options.stream:
        delta = event({"type": "transcript.text.delta", "delta": result.text})
        return delta + event({"type": "transcript.text.done", "text": result.text}), EVENT_STREAM
    if options.response_format in ("text", "srt", "vtt"):
        format = FORMATS[options.response_format]
        return format.render(result), format.media_type
    duration = result.duration or 0.0
    usage = {"type": "duration", "seconds": math.ceil(duration)}
    answer: dict[str, Any] = {"text": result.text, "usage": usage}
    if options.response_format == "verbose_json":
        segments = [_segment(*each, options.temperature) for each in enumerate(result.segments)]
        answer |= {"task": "transcribe", "language": result.language or ""}
        answer |= {"duration": duration, "segments": segments}
    return msgspec.json.encode(answer), JSON


def _segment(number: int, segment: Segment, temperature: float) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": number,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "temperature": temperature,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        # Their schema requires these. We do not measure them, so each has its neutral value.
        "seek": 0,
        "tokens": [],
        "avg_logprob": 0.0,
        "no_speech_prob": 0.0,
    }
