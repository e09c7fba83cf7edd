"""From a caller's fields to an accepted job. Every way of submitting comes through here."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from reelmill.api.request import Call
from reelmill.tasks.errors import InvalidSpec
from reelmill.tasks.result import Status
from reelmill.tasks.service import Staged
from reelmill.tasks.spec import JobSpec, parse_spec
from reelmill.tasks.wire import Accepted


class Parameters(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt parameter is refused, not ignored."""


class IntoBatch(Parameters):
    batch: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")] | None = None


def checked_spec(call: Call, fields: Any, key: str | None, *, uploaded: bool = False) -> JobSpec:
    if not isinstance(fields, dict):
        raise InvalidSpec("spec: must be an object", "spec")
    if key is not None:
        if fields.get("idempotency_key") not in (None, key):
            reason = "idempotency_key: differs from the Idempotency-Key header"
            raise InvalidSpec(reason, "idempotency_key")
        fields = {**fields, "idempotency_key": key}
    if uploaded:
        if fields.get("input") is not None:
            raise InvalidSpec("input: leave it out when you send a file", "input")
        fields = {**fields, "input": "upload"}
    spec = parse_spec(fields)
    call.app_state.addresses.check(call.tenant, spec, uploaded=uploaded)
    return spec


def accept(call: Call, spec: JobSpec, batch: str | None, upload: Staged | None = None) -> Accepted:
    staged = upload or call.service.stage(spec.input)
    job_id = call.service.submit(spec, staged, batch)
    is_new = job_id == staged.job_id
    return Accepted(job_id, Status.QUEUED if is_new else call.service.info(job_id).status)
