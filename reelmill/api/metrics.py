"""/metrics, in Prometheus's text format."""

from __future__ import annotations

from litestar import Response, get

from reelmill.api.call import Call
from reelmill.api.openapi import TEXT, Contract


@get("/metrics", audience="monitor", contract=Contract({"text/plain": TEXT}))
async def metrics(request: Call) -> Response:
    """Jobs by status: a tenant's own, or everyone's for the metrics token."""
    counts = await request.run(request.desk.counts)
    lines = ["# HELP reelmill_jobs Jobs in the ledger.", "# TYPE reelmill_jobs gauge"]
    lines += [f'reelmill_jobs{{status="{status}"}} {count}' for status, count in counts.items()]
    return Response("\n".join([*lines, ""]), media_type="text/plain; version=0.0.4")
