"""What the fleet is doing: live workers, queues and running totals."""

from __future__ import annotations

import collections
import secrets
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import resources
from typing import get_args

import msgspec

from reelmill import __version__
from reelmill.tasks.ledger.connection import redis_errors
from reelmill.tasks.ledger.ledger import Ledger
from reelmill.tasks.result import Models, Result
from reelmill.tasks.spec import Task

FLEET_VERSION = 1
LONGEST_SILENCE = 10.0  # seconds after which a worker no longer counts as alive
_ENDED_JOBS_PER_CALL = 1000  # that one script reads
_FRONT = 8  # jobs of a queue among which the oldest is sought; those handed back go first

Totals = dict[tuple[str, ...], float]  # a counter's name and its labels -> its sum


class Worker(msgspec.Struct, frozen=True, kw_only=True):
    """Readers ignore fields that they do not know."""

    version: int = FLEET_VERSION
    name: str
    release: str = __version__
    tasks: list[str]
    models: Models  # the defaults
    model_choices: dict[str, list[str]] = {}  # by task; an older worker gives none
    device: str
    running: int = 0  # jobs in flight
    started_at: datetime


class Queue(msgspec.Struct, frozen=True):
    task: str
    depth: int  # jobs that a worker could take now, so not those in a back-off
    oldest_seconds: float  # 0 when none waits


class Fleet:
    """Every method raises `Unavailable` while Redis is down."""

    def __init__(self, ledger: Ledger) -> None:
        self._redis, self._prefix, self._url = (
            ledger.redis,
            ledger.prefix,
            ledger.settings.redis_url,
        )
        self.silence = min(ledger.settings.lease_seconds, LONGEST_SILENCE)
        folder = resources.files(__package__) / "lua"
        source = (folder / "prelude.lua").read_text() + (folder / "report_fleet.lua").read_text()
        self._tally = self._redis.register_script(source)

    def workers(self) -> list[Worker]:
        with redis_errors(self._url), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.time()
            pipeline.hgetall(f"{self._prefix}fleet:workers")
            pipeline.zrange(f"{self._prefix}fleet:alive", 0, -1, withscores=True)
            clock, stored, alive = pipeline.execute()
        live = (stored.get(id_) for id_, until in alive if until / 1000 > _seconds(clock))
        return sorted(filter(None, map(_worker, live)), key=lambda worker: worker.name)

    def queues(self) -> list[Queue]:
        return [self._queue(task) for task in get_args(Task)]

    def totals(self) -> Totals:
        """Since the namespace began. Counts the latest endings first, in case no worker has."""
        self.report("", None, 0, {})
        with redis_errors(self._url):
            stored = self._redis.hgetall(f"{self._prefix}fleet:counters:{FLEET_VERSION}")
        return {tuple(str(name).split()): float(amount) for name, amount in stored.items()}

    def report(self, id_: str, worker: Worker | None, serial: int, amounts: Totals) -> bool:
        """One round trip. A repeated `serial` adds nothing. True when more endings wait."""
        presence = msgspec.json.encode(worker) if worker else ""
        added = msgspec.json.encode({" ".join(key): f"{n:f}" for key, n in amounts.items()})
        arguments = [id_, presence, round(self.silence * 1000), serial, added, _ENDED_JOBS_PER_CALL]
        with redis_errors(self._url):
            return bool(self._tally(args=[self._prefix, *arguments]))

    def _queue(self, task: str) -> Queue:
        with redis_errors(self._url), self._redis.pipeline(transaction=False) as pipeline:
            for step in ("", ":1", ":2", ":3"):
                sent = f"{self._prefix}sent:reelmill.{task}{step}"
                pipeline.zcard(sent)
                pipeline.zrange(sent, 0, _FRONT - 1)
            replies = pipeline.execute()
            for job_id in (job_id for front in replies[1::2] for job_id in front):
                pipeline.hmget(f"{self._prefix}job:{job_id}", ["started", "created"])
            pipeline.time()
            *times, clock = pipeline.execute()
        since = [int(started or created) / 1000 for started, created in times if created]
        waited = max(_seconds(clock) - min(since), 0) if since else 0
        return Queue(task, sum(replies[::2]), round(waited, 3))


class WorkerReporter:
    """One worker's part. Jobs count in memory, and `report` sends what has gathered."""

    def __init__(self, ledger: Ledger, name: str, running: Callable[[], int]) -> None:
        self._fleet, self._name, self._running = Fleet(ledger), name, running
        self.pause = min(self._fleet.silence / 4, 1.0)
        self._id, self._serial = secrets.token_hex(8), 0
        self._worker: Worker | None = None
        self._gathered: Totals = collections.defaultdict(float)
        self._unsent: Totals = {}
        self._counting, self._reporting = threading.Lock(), threading.Lock()

    def join(
        self,
        tasks: set[str],
        models: Models,
        device: str,
        choices: dict[str, list[str]] | None = None,
    ) -> None:
        self._worker = Worker(
            name=self._name,
            tasks=sorted(tasks),
            models=models,
            model_choices={task: names for task, names in (choices or {}).items() if task in tasks},
            device=device,
            started_at=datetime.now(UTC),
        )

    def leave(self) -> None:
        self._worker = None
        while self.report():
            pass

    def count_retry(self, task: str) -> None:
        with self._counting:
            self._gathered["retries", task] += 1

    def count(self, result: Result) -> None:
        """For a result that was committed."""
        task, usage = result.task, result.usage
        with self._counting:
            totals = self._gathered
            totals["jobs", task, result.status] += 1
            for stage, seconds in result.timings.items():
                totals["stage_seconds", task, stage] += max(seconds, 0)
                totals["stage_runs", task, stage] += 1
            if not result.error:
                totals["media_seconds", task] += _heard(result)
            totals["output_tokens", task] += usage.output_tokens
            if usage.visual_tokens:
                totals["visual_tokens",] += usage.visual_tokens
                totals["visual_tokens_pruned",] += usage.visual_tokens - usage.visual_tokens_kept

    def report(self) -> bool:
        """True when it should be called again at once. What Redis missed is sent next time."""
        with self._reporting:
            if not (again := bool(self._unsent)):
                with self._counting:
                    self._unsent, self._gathered = self._gathered, collections.defaultdict(float)
                self._serial += 1
            worker = self._worker
            if worker:
                worker = msgspec.structs.replace(worker, running=self._running())
            more = self._fleet.report(self._id, worker, self._serial, self._unsent)
            self._unsent = {}
        return more or again


def _heard(result: Result) -> float:
    """The seconds of the recording that the job covered."""
    length = result.duration or 0
    return max(min(result.options.get("end") or length, length) - result.options.get("start", 0), 0)


def _seconds(clock: tuple[int, int]) -> float:
    return clock[0] + clock[1] / 1e6


def _worker(stored: str | None) -> Worker | None:
    """None for one that has just left, or whose release writes what this one cannot read."""
    try:
        return msgspec.json.decode(stored, type=Worker) if stored else None
    except msgspec.ValidationError:
        return None
