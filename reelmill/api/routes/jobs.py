"""Routes under /v1/jobs."""

from __future__ import annotations

from typing import Annotated

from litestar import Response, delete, get, post
from msgspec import Meta

from reelmill.api.errors import HttpError
from reelmill.api.openapi import BINARY, TEXT, Contract, either
from reelmill.api.request import MAX_SPEC_BYTES, Call, decode
from reelmill.api.submit import IntoBatch, Parameters, accept, checked_spec
from reelmill.api.uploads import FORM, Fields, receiving
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.formats.file_formats import FORMATS
from reelmill.tasks.ledger.records import JobInfo
from reelmill.tasks.result import Result, Status
from reelmill.tasks.spec import Format, JobSpec
from reelmill.tasks.wire import MAX_IDS, Accepted, JobPage

_UPLOAD = {
    "type": "object",
    "required": ["file"],
    "additionalProperties": False,
    "properties": {"spec": {**TEXT, "description": "A JobSpec without `input`."}, "file": BINARY},
}


class Listing(Parameters):
    status: Status | None = None
    batch: str | None = None
    cursor: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    id: Annotated[tuple[str, ...], Meta(max_length=MAX_IDS)] = ()


class InFormat(Parameters):
    format: Format | None = None


@post(
    "/v1/jobs",
    status_code=202,
    contract=Contract(
        either(Accepted), (404, 409), IntoBatch, {**either(JobSpec), FORM: _UPLOAD}, idempotent=True
    ),
)
async def submit_job(request: Call) -> Response:
    """Queue one job, from a spec or from an uploaded file."""
    if batch := request.parameters(IntoBatch).batch:
        await request.run(request.service.check_batch, batch)
    submit = _submit_upload if request.media_type == FORM else _submit_spec
    accepted = await submit(request, batch)
    return request.answer(accepted, 202, {"Location": f"/v1/jobs/{accepted.id}"})


async def _submit_spec(call: Call, batch: str | None) -> Accepted:
    fields, key = decode(await call.read(MAX_SPEC_BYTES), call.media_type), call.idempotency_key
    return await call.run(lambda: accept(call, checked_spec(call, fields, key), batch), slow=True)


async def _submit_upload(call: Call, batch: str | None) -> Accepted:
    def spec_of(fields: Fields) -> JobSpec:
        for name in fields.keys() - {"spec"}:
            reason = f"{name}: the form takes `file` and `spec`; options go in `spec`, as JSON"
            raise InvalidSpec(reason, name)
        text, *others = fields.get("spec", [b"{}"])
        if others:
            raise InvalidSpec("spec: is given twice", "spec")
        return checked_spec(call, decode(text, field="spec"), call.idempotency_key, uploaded=True)

    async with receiving(call, spec_of) as form:
        spec = await call.run(spec_of, form.fields)
        return await call.run(accept, call, spec, batch, form.file, slow=True)


@get("/v1/jobs", contract=Contract(either(JobPage), (404,), Listing))
async def list_jobs(request: Call) -> Response:
    """A page of jobs, newest first. With `id`, those of the named jobs that exist."""
    query = request.parameters(Listing)
    if not query.id:
        page = await request.run(
            request.service.jobs, query.status, query.batch, query.cursor, query.limit
        )
        return request.answer(JobPage(*page))
    if query != Listing(id=query.id):
        raise InvalidSpec("id: cannot be combined with other parameters", "id")
    return request.answer(JobPage(await request.run(request.service.infos, query.id), None))


@get("/v1/jobs/{id:str}", contract=Contract(either(JobInfo), (404,)))
async def get_job(request: Call) -> Response:
    """A job's status, progress, attempts and deliveries."""
    return request.answer(await request.run(request.service.info, request.named))


@get(
    "/v1/jobs/{id:str}/result",
    contract=Contract(
        {each.media_type: TEXT for each in FORMATS.values()} | dict(either(Result)),
        (404, 409),
        InFormat,
    ),
)
async def get_result(request: Call) -> Response:
    """The result of a job that has ended. Text and subtitles need one that succeeded."""
    name = request.parameters(InFormat).format or ("msgpack" if request.wants_msgpack else "json")
    record = await request.run(request.service.record, request.named)
    if name == "msgpack" and record.info.status.final and record.result_key:
        # As stored: without torch, decoding would turn its tensors into arrays.
        stored = await request.run(request.service.store.get, record.result_key, slow=True)
        if stored is not None:
            return Response(stored, media_type=FORMATS[name].media_type)
    result = await request.run(request.service.result_of, record, slow=True)
    if result.status != Status.SUCCEEDED and name not in ("json", "msgpack"):
        why = f": {result.error.code}: {result.error.message}" if result.error else ""
        raise HttpError(409, f"job_{result.status}", f"job {result.id} {result.status}{why}")
    body = await request.run(FORMATS[name].render, result, slow=True)
    return Response(body, media_type=FORMATS[name].media_type)


@post("/v1/jobs/{id:str}/cancel", status_code=200, contract=Contract(either(JobInfo), (404,)))
async def cancel_job(request: Call) -> Response:
    """Cancel a job. One that has ended stays as it is."""
    return request.answer(await request.run(request.service.cancel, request.named))


@post("/v1/jobs/{id:str}/retry", status_code=200, contract=Contract(either(JobInfo), (404, 409)))
async def retry_job(request: Call) -> Response:
    """Queue a failed or cancelled job again."""
    return request.answer(await request.run(request.service.retry, request.named))


@delete("/v1/jobs/{id:str}", contract=Contract({}, (404,)))
async def delete_job(request: Call) -> None:
    """Remove a job with its upload and its result. Copies in its `output` stay."""
    await request.run(request.service.delete, request.named, slow=True)


ROUTES = [submit_job, list_jobs, get_job, get_result, cancel_job, retry_job, delete_job]
