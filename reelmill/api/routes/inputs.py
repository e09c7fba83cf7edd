"""A job's stored input, in ranges, for a player. Its bytes are never served as a page."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import msgspec
from litestar import Response, get, post
from litestar.response import Stream

from reelmill.api.errors import HttpError
from reelmill.api.openapi import BINARY, Contract, either
from reelmill.api.request import Call
from reelmill.api.store_ranges import Reader, open_range, size_of
from reelmill.api.submit import Parameters
from reelmill.tasks.ledger.records import input_key

TICKET_SECONDS = 6 * 3600
CHUNK_BYTES = 1 << 19
UNKNOWN = "application/octet-stream"
# By a file's first bytes. Safari plays nothing that lacks its type; none of these can run a script.
MEDIA_TYPES = {
    rb"....ftypM4A": "audio/mp4",
    rb"....ftypqt": "video/quicktime",
    rb"....ftyp": "video/mp4",
    rb"\x1a\x45\xdf\xa3": "video/webm",
    rb"OggS": "audio/ogg",
    rb"RIFF....WAVE": "audio/wav",
    rb"fLaC": "audio/flac",
    rb"\xff[\xf1\xf9]": "audio/aac",
    rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": "audio/mpeg",
}
_INERT = {
    "Accept-Ranges": "bytes",
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class WithTicket(Parameters):
    ticket: str | None = None


class Ticket(msgspec.Struct):
    ticket: str
    expires_at: datetime


@post("/v1/jobs/{id:str}/ticket", status_code=200, contract=Contract(either(Ticket), (404,)))
async def make_ticket(request: Call) -> Response:
    """Opens this job's input, and nothing else, to a player that cannot send the token."""
    await _input_size(request)
    until = int(time.time()) + TICKET_SECONDS
    ticket = request.app_state.authenticator.ticket(request.headers, request.named, until)
    return request.answer(Ticket(ticket, datetime.fromtimestamp(until, UTC)))


@get(
    "/v1/jobs/{id:str}/input",
    takes_ticket=True,
    contract=Contract(
        dict.fromkeys([UNKNOWN, *MEDIA_TYPES.values()], BINARY), (404, 416), WithTicket
    ),
)
async def get_input(request: Call) -> Stream:
    """The file that was uploaded for the job. One `Range` gives 206 and that part."""
    request.parameters(WithTicket)
    size, store, key = await _input_size(request), request.service.store, input_key(request.named)
    wanted = _range(request.headers.get("range", ""), size)
    part = wanted or range(size)
    headers = _INERT | {"Content-Length": str(len(part))}
    if wanted:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"

    def media_type() -> str:
        with open_range(store, key, range(min(size, 16))) as reader:
            head = reader.read(16)
        return next((t for sign, t in MEDIA_TYPES.items() if re.match(sign, head, re.S)), UNKNOWN)

    kind = await request.run(media_type, slow=True)
    chunks = _chunks(request, await request.run(open_range, store, key, part, slow=True), len(part))
    return Stream(chunks, status_code=206 if wanted else 200, media_type=kind, headers=headers)


async def _input_size(call: Call) -> int:
    record = await call.run(call.service.record, call.named)
    if record.definition.source.stored:
        size = await call.run(size_of, call.service.store, input_key(call.named), slow=True)
        if size is not None:
            return size
    raise HttpError(404, "not_stored", f"the input of job {call.named} is not in the store")


def _range(header: str, size: int) -> range | None:
    """None for the whole file: HTTP lets a server pass over several ranges, or a malformed one."""
    found = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header.strip())
    first, last = found.groups() if found else ("", "")
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    whole = range(size)
    part = whole[int(first) : int(last or size) + 1] if first else whole[max(size - int(last), 0) :]
    if not part:
        refusal = HttpError(416, "range_not_satisfiable", f"the file has {size} bytes", "Range")
        refusal.headers = {"Content-Range": f"bytes */{size}"}
        raise refusal
    return part


async def _chunks(call: Call, reader: Reader, left: int) -> AsyncIterator[bytes]:
    with reader:
        while left and (chunk := await call.run(reader.read, min(left, CHUNK_BYTES), slow=True)):
            left -= len(chunk)
            yield chunk


ROUTES = [make_ticket, get_input]
