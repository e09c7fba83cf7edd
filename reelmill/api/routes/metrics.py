"""/metrics, in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from litestar import Response, get

from reelmill.api.openapi import TEXT, Contract
from reelmill.api.request import Call
from reelmill.tasks.ledger.fleet import Fleet, Totals
from reelmill.tasks.spec import Task

Samples = Mapping[tuple[str, ...], float]  # label values -> value

_TASKS = [(task,) for task in get_args(Task)]
_OUTCOMES = ("succeeded", "failed", "cancelled", "worker_lost")
# By the fleet's name for it: the metric, its labels, the series that start at zero, and its help.
_COUNTERS: dict[str, tuple[str, list[str], Sequence[tuple[str, ...]], str]] = {
    "jobs": (
        "jobs_ended", ["task", "outcome"], [(*t, o) for t in _TASKS for o in _OUTCOMES],
        "Jobs that ended.",
    ),
    "retries": ("retries", ["task"], _TASKS, "Attempts after a job's first."),
    "media_seconds": ("media_seconds", ["task"], _TASKS, "Recording time of succeeded jobs."),
    "output_tokens": ("output_tokens", ["task"], _TASKS, "Tokens generated."),
    "visual_tokens": ("visual_tokens", [], [()], "Video tokens before pruning."),
    "visual_tokens_pruned": ("visual_tokens_pruned", [], [()], "Video tokens dropped."),
}  # fmt: skip


@get("/metrics", audience="monitor", contract=Contract({"text/plain": TEXT}))
async def metrics(request: Call) -> Response:
    """The whole fleet's figures for the metrics token. A tenant gets its own jobs by status."""
    counts = await request.run(request.service.counts)
    jobs: Samples = {(status,): count for status, count in counts.items()}
    lines = list(_family("jobs", "gauge", "Jobs in the ledger.", ["status"], jobs))
    if request.service.tenant is None:
        lines += await request.run(_of_the_fleet, request.app_state.fleet)
    return Response("\n".join([*lines, ""]), media_type="text/plain; version=0.0.4")


def _of_the_fleet(fleet: Fleet) -> list[str]:
    queues, workers, totals = fleet.queues(), fleet.workers(), fleet.totals()
    gauges: list[tuple[str, str, list[str], Samples]] = [
        (
            "queue_depth", "Jobs that wait for a worker.", ["task"],
            {(queue.task,): queue.depth for queue in queues},
        ),
        (
            "queue_oldest_seconds", "How long the oldest of them has waited.", ["task"],
            {(queue.task,): queue.oldest_seconds for queue in queues},
        ),
        ("workers", "Live workers.", [], {(): len(workers)}),
        (
            "queue_workers", "Live workers that take this task.", ["task"],
            {task: sum(task[0] in worker.tasks for worker in workers) for task in _TASKS},
        ),
    ]  # fmt: skip
    lines: list[str] = []
    for name, text, labels, samples in gauges:
        lines += _family(name, "gauge", text, labels, samples)
    for counter, (name, labels, zeros, text) in _COUNTERS.items():
        samples = dict.fromkeys(zeros, 0.0) | _named(totals, counter)
        lines += _family(f"{name}_total", "counter", text, labels, samples)
    lines += _family("stage_seconds", "summary", "Time that jobs spent in a stage.", [], {})
    lines += _samples("stage_seconds_sum", ["task", "stage"], _named(totals, "stage_seconds"))
    lines += _samples("stage_seconds_count", ["task", "stage"], _named(totals, "stage_runs"))
    return lines


def _named(totals: Totals, counter: str) -> Totals:
    return {key[1:]: amount for key, amount in totals.items() if key[0] == counter}


def _family(name: str, kind: str, text: str, labels: list[str], samples: Samples) -> Iterator[str]:
    yield f"# HELP reelmill_{name} {text}"
    yield f"# TYPE reelmill_{name} {kind}"
    yield from _samples(name, labels, samples)


def _samples(name: str, labels: list[str], samples: Samples) -> Iterator[str]:
    """Label values are our own words, never a user's, so none needs escaping."""
    for values, amount in sorted(samples.items()):
        pairs = ",".join(f'{label}="{value}"' for label, value in zip(labels, values, strict=True))
        yield f"reelmill_{name}{pairs and f'{{{pairs}}}'} {amount:.15g}"
