"""Takes claimed jobs through the pipeline and tells the ledger how each attempt ended."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import logging
import random
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeVar

from reelmill.tasks.errors import JobError, TransientError, Unavailable
from reelmill.tasks.ledger.connection import durability_risks, redis_errors
from reelmill.tasks.ledger.fleet import WorkerReporter
from reelmill.tasks.ledger.ledger import Ending, Lease, Ledger
from reelmill.tasks.ledger.records import JobRecord, job_folder
from reelmill.tasks.logs import current_job
from reelmill.tasks.nonce import nonce
from reelmill.tasks.result import Result
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.store import open_store
from reelmill.worker.engines.protocol import EngineDied
from reelmill.worker.hardware import Hardware
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.pipeline import ModelLoader, Pipeline
from reelmill.worker.retry import with_retries
from reelmill.worker.runtime.housekeeping import Housekeeping
from reelmill.worker.runtime.leases import Leases
from reelmill.worker.runtime.ledger_batcher import LedgerBatcher

log = logging.getLogger(__name__)
T = TypeVar("T")

REDIS_RETRY_SECONDS = 0.2
LONGEST_BACK_OFF = 30.0


class Dispatcher:
    """`work` is called from Celery's threads. One asyncio loop on its own thread runs the jobs."""

    def __init__(self, settings: Settings, name: str, give_up: Callable[[], None]) -> None:
        self._settings, self._give_up = settings, give_up
        self._ledger, self._store = Ledger(settings), open_store(settings.store_url)
        self._leases = Leases(self._ledger)
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(64, "blocking"))
        # Threads of their own, because a store that hangs can take all of the others.
        self._ledger_threads = concurrent.futures.ThreadPoolExecutor(8, "ledger")
        self._claims: LedgerBatcher[tuple[str, str], JobRecord | None] = LedgerBatcher(
            lambda claims: self._insisting(self._ledger.claim_many, claims, name)
        )
        self._endings: LedgerBatcher[Ending, bool] = LedgerBatcher(
            lambda endings: self._insisting(self._ledger.finish_many, endings)
        )
        self._running: set[Lease] = set()
        self._reporter = WorkerReporter(self._ledger, name, self._running.__len__)
        self._quarantine = asyncio.Lock()
        self._draining = False
        self._stop_at = float("inf")
        self.broken: str | None = None

    def start(self, tasks: set[str], load_models: ModelLoader | None) -> Hardware:
        threading.Thread(target=self._loop.run_forever, name="jobs", daemon=True).start()
        self._warning = asyncio.run_coroutine_threadsafe(self._warn_about_redis(), self._loop)
        self._pipeline = self._run(Pipeline.open(self._settings, self._store, tasks, load_models))
        models, cache = self._pipeline.models, self._pipeline.cache
        self._reporter.join(tasks, models.defaults, models.hardware.device, models.choices)
        self._housekeeping = Housekeeping(self._ledger, self._store, cache, self._reporter)
        self._leases.start()
        self._housekeeping.start()
        self._watch = asyncio.run_coroutine_threadsafe(self._watch_engines(), self._loop)
        return models.hardware

    def work(self, job_id: str) -> None:
        self._run(self._attend(job_id))

    def drain(self, seconds: float | None = None) -> None:
        """Take no more jobs. Those still running after the drain time are handed back."""
        seconds = self._settings.drain_seconds if seconds is None else seconds
        if not self._draining:  # from the loop, because a signal handler must not write
            facts = {"jobs": len(self._running), "seconds": seconds}
            tell = functools.partial(log.info, "worker.draining", extra=facts)
            self._loop.call_soon_threadsafe(tell, context=contextvars.Context())
        self._draining = True
        self._stop_at = min(self._stop_at, time.monotonic() + seconds)
        self._leases.stop_all_at(self._stop_at)

    def close(self) -> None:
        self._watch.cancel()
        self._warning.cancel()
        self._housekeeping.close()
        self._leases.close()
        self._run(self._pipeline.close())

    async def _attend(self, job_id: str) -> None:
        record = await self._claims.submit((job_id, nonce()))
        if record is None:
            return
        lease, attempt = Lease(job_id, record.attempt), Attempt(record, self._store)
        current_job.set(job_id)
        if self._draining:
            await self._insisting(self._ledger.release, lease)
            return
        if record.info.attempts > 1:
            self._reporter.count_retry(record.info.task)
        self._running.add(lease)
        work = asyncio.create_task(self._produce(attempt))
        work.add_done_callback(lambda _: self._running.discard(lease))
        outcome = asyncio.shield(work)  # a stopped job goes back without waiting for its clean-up

        def stop() -> None:
            if outcome.cancel():
                work.cancel()

        with self._leases.holding(lease, attempt, lambda: self._loop.call_soon_threadsafe(stop)):
            await self._conclude(lease, outcome)

    async def _produce(self, attempt: Attempt) -> tuple[Result, str]:
        """Each attempt stores under its own key. Finished work waits out a store's outage."""
        log.info("job.started", extra={"task": attempt.result.task})
        async with self._quarantine if _suspect(attempt.record) else contextlib.nullcontext():
            if self._pipeline.models.dead:
                raise asyncio.CancelledError  # it never reached the engine, so it pays nothing
            result = await self._pipeline.run(attempt)
        result.finished_at = datetime.now(UTC)
        key = f"{job_folder(attempt.id)}result-{attempt.record.attempt}.msgpack"
        data = (
            await asyncio.to_thread(result.to_msgpack) if result.artifacts else result.to_msgpack()
        )
        await with_retries(self._store.put, key, data)
        return result, key

    async def _conclude(self, lease: Lease, outcome: Awaitable[tuple[Result, str]]) -> None:
        """Waits for the attempt, and records its end."""
        back_off = min(2 ** min(lease.attempt - 2, 10), LONGEST_BACK_OFF) * random.uniform(0.8, 1.2)
        release = functools.partial(self._insisting, self._ledger.release, lease)
        try:
            result, key = await outcome
        except asyncio.CancelledError:  # drained, or no longer ours
            log.info("job.stopped")
            await release()
        except Unavailable as error:
            log.warning("job.delayed", extra={"reason": error, "seconds": round(back_off, 1)})
            await release(back_off, JobError("unavailable", f"Waiting, because {error}"))
        except Exception as error:
            if isinstance(error, EngineDied):
                self._break_down(str(error))
            fault = error if isinstance(error, TransientError) else _internal(error)
            log.warning("job.attempt_failed", extra={"code": fault.code, "reason": fault})
            await release(back_off, fault, costly=True)
        else:
            await self._commit(lease, result, key)

    async def _commit(self, lease: Lease, result: Result, key: str) -> None:
        committed = await self._endings.submit(Ending(lease, key, result.error))
        if committed:
            self._reporter.count(result)
            facts = {"code": result.error.code} if result.error else {}
            log.info(f"job.{result.status}", extra=facts | {"seconds": result.timings["total"]})
        elif committed is False:  # with no answer, the result may be the job's
            log.info("job.fenced")
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(self._store.delete, key)

    async def _watch_engines(self) -> None:
        while not self._pipeline.models.dead:
            await asyncio.sleep(0.5)
        self._break_down("The engine died.")

    def _break_down(self, reason: str) -> None:
        if not self.broken:
            self.broken = f"{reason} The worker has handed back its jobs."
            log.error("worker.engine_died")
            self.drain(1)  # jobs that were in the engine first learn of it, and pay their attempt
            self._give_up()

    async def _insisting(self, call: Callable[..., T], *arguments: Any, **named: Any) -> T | None:
        """Rides out a Redis restart. A worker that must stop leaves the rest to the reaper."""
        bound = functools.partial(call, *arguments, **named)
        while True:
            try:
                return await self._loop.run_in_executor(self._ledger_threads, bound)
            except Unavailable:
                if time.monotonic() > self._stop_at + 2:
                    return None
                await asyncio.sleep(REDIS_RETRY_SECONDS)

    async def _warn_about_redis(self) -> None:
        """As soon as it answers, which may be long after the start."""

        def risks() -> list[str]:
            with redis_errors(self._settings.redis_url):
                return durability_risks(self._ledger.redis)

        for risk in await self._insisting(risks) or []:
            log.warning("redis.not_durable", extra={"risk": risk})

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def _suspect(record: JobRecord) -> bool:
    """Jobs that keep meeting a dying engine run one at a time, so only the culprit fails."""
    error = record.info.error
    return record.info.attempts > 2 and error is not None and error.message == str(EngineDied())


def _internal(error: Exception) -> TransientError:
    log.error("job.crashed", exc_info=error)
    return TransientError(
        "internal_error", f"The worker failed with {type(error).__name__}; see its log."
    )
