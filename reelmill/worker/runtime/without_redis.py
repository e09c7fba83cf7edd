"""The same pipeline in the caller's own process, for `reelmill run` on a machine without Redis."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reelmill.client.submission import Submission
from reelmill.tasks.delivery.copies import copy_to_output
from reelmill.tasks.errors import InvalidSpec, TransientError, Unavailable
from reelmill.tasks.ledger.records import (
    DEFAULT_TENANT,
    LEDGER_VERSION,
    JobDefinition,
    JobInfo,
    JobRecord,
    job_folder,
    new_id,
)
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.result import Error, Input, Result, Status
from reelmill.tasks.service import stem_of
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage import pinning
from reelmill.tasks.storage.store import open_store
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.pipeline import Pipeline


def run_without_redis(
    settings: Settings, submissions: list[Submission], show: Callable[[str, float], None]
) -> Iterator[tuple[int, Result]]:
    """Each result with its job's position. There is no ledger, so a job gets one attempt."""
    if any(submission.spec.webhook for submission in submissions):
        raise InvalidSpec("webhook: needs the queue, so install redis-server", "webhook")
    configure_logging(logging.WARNING)
    store, keys, batch = open_store(settings.store_url), set[str](), new_id()
    attempts = [Attempt(_record(each, batch, keys, settings), store) for each in submissions]
    with asyncio.Runner() as runner:
        pipeline = runner.run(Pipeline.open(settings, store, set(settings.tasks.split(",")), None))
        room = asyncio.Semaphore(settings.concurrency or pipeline.models.hardware.jobs)
        start = runner.get_loop().create_task
        running = {start(_run(pipeline, attempt, room)): at for at, attempt in enumerate(attempts)}
        try:
            while running:
                done, _ = runner.run(asyncio.wait(running, timeout=0.5))
                yield from ((running.pop(task), task.result()) for task in done)
                finished = len(attempts) - len(running)
                progress = finished + sum(attempts[at].progress for at in running.values())
                show(f"{finished} of {len(attempts)} done", progress)
        finally:
            for task in running:
                task.cancel()
            runner.run(pipeline.close())
            pipeline.cache.sweep()


async def _run(pipeline: Pipeline, attempt: Attempt, room: asyncio.Semaphore) -> Result:
    result = attempt.result
    async with room:
        try:
            await pipeline.run(attempt)
            result.finished_at = datetime.now(UTC)
            if attempt.spec.output:
                await asyncio.to_thread(copy_to_output, result, attempt.spec.output)
            await asyncio.to_thread(attempt.store.delete, job_folder(attempt.id))
        except (TransientError, Unavailable) as error:
            result.status, result.finished_at = Status.FAILED.value, datetime.now(UTC)
            result.error = Error(getattr(error, "code", "unavailable"), str(error))
    return result


def _record(submission: Submission, batch: str, keys: set[str], settings: Settings) -> JobRecord:
    spec, address = submission.spec, str(submission.content)
    if pinning.is_path(address):
        source = pinning.pin_file(Path(address), settings.max_input_bytes)
        name = source.uri
    else:
        source = (
            pinning.pin_object(address) if address.startswith("s3:") else pinning.pin_url(address)
        )
        name = unquote(urlsplit(source.uri).path)
    key = stem = spec.key or stem_of(name) or f"sample_{len(keys)}"
    repeats = 0
    while key in keys:
        key = f"{stem}_{(repeats := repeats + 1)}"
    keys.add(key)
    info = JobInfo(
        id=new_id(), status=Status.RUNNING, task=spec.resolved_task, key=key, batch=batch,
        priority=spec.priority, input=Input(source.uri, source.version), attempts=1, progress=0,
        created_at=datetime.now(UTC),
    )  # fmt: skip
    return JobRecord(
        info, JobDefinition(LEDGER_VERSION, spec, source), DEFAULT_TENANT, len(keys), 0, None, 1
    )
