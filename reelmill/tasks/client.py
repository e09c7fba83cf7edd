"""The Python client."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import msgspec

from reelmill.tasks.desk import Desk, Staged
from reelmill.tasks.errors import (
    InvalidSpec,
    JobCancelled,
    JobFailed,
    JobNotFound,
    QueueFull,
    Unavailable,
    WrongState,
)
from reelmill.tasks.order import JobInfo, new_id
from reelmill.tasks.pinning import printable
from reelmill.tasks.result import Result, Status
from reelmill.tasks.samples import as_wav
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec, parse_spec

OUTAGE_SECONDS = 60  # how long a wait rides out a Redis or a store that is down


class Submission(NamedTuple):
    spec: JobSpec
    content: str | BinaryIO  # an address, or the bytes themselves

    @classmethod
    def of(cls, given: Any, options: Mapping[str, Any]) -> Submission:
        fields = dict(options)
        if isinstance(given, JobSpec):
            given = msgspec.structs.asdict(given)
        if isinstance(given, Mapping):
            fields = {**given, **fields}
            given = fields.get("input")
        rate = fields.pop("sample_rate", None)
        if isinstance(given, tuple) and len(given) == 2:
            given, rate = given
        content: str | BinaryIO
        if isinstance(given, str | os.PathLike):
            content = os.fsdecode(given)
        elif isinstance(given, bytes | bytearray | memoryview):
            content = io.BytesIO(given)
        elif hasattr(given, "read"):
            content = given
        elif hasattr(given, "shape"):
            content, rate = as_wav(given, rate), None
        else:
            kinds = "a path, a URL, bytes, a binary file or samples"
            raise InvalidSpec(f"input: must be {kinds}, not {type(given).__name__}", "input")
        if rate is not None:
            raise InvalidSpec("sample_rate: is for NumPy or torch samples only", "sample_rate")
        address = printable(content) if isinstance(content, str) else "upload"
        return cls(parse_spec({**fields, "input": address}), content)


class Client:
    """Submits jobs and reads their results. Safe to share between threads.

    `url` is a Redis URL; the default is `REELMILL_REDIS_URL`. With `share_files` off, a local file
    is named by its path and not put into the store, so the worker must see the same file.
    """

    def __init__(
        self, url: str | None = None, *, settings: Settings | None = None, share_files: bool = True
    ) -> None:
        settings = settings or Settings.read()
        self._desk = Desk.open(
            msgspec.structs.replace(settings, redis_url=url or settings.redis_url)
        )
        self._share_files = share_files

    def submit(self, input: Any, **options: Any) -> Job:
        """Queue one job.

        `input` is a path, a URL, bytes, a binary file, NumPy or torch samples (with
        `sample_rate=`), or a whole `JobSpec`. `options` are `JobSpec` and `Sampling` fields.
        """
        submission = Submission.of(input, options)
        return Job(self._desk, self._desk.submit(submission.spec, self._stage(submission)))

    def submit_many(self, inputs: Iterable[Any], **options: Any) -> Batch:
        """Queue the inputs as one batch, in order, and wait whenever the queue is full."""
        batch = new_id()
        return Batch(self._desk, batch, list(self.submit_each(inputs, batch, **options)))

    def submit_each(self, inputs: Iterable[Any], batch: str, **options: Any) -> Iterator[Job]:
        """Like `submit_many`, but gives each job as soon as it is accepted."""
        for each in inputs:
            submission = Submission.of(each, options)
            staged = self._stage(submission)
            for _ in _polls(None):
                try:
                    yield Job(self._desk, self._desk.accept(submission.spec, staged, batch))
                    break
                except QueueFull:
                    continue

    def as_completed(self, jobs: Iterable[Job], timeout: float | None = None) -> Iterator[Result]:
        """Each result as its job ends, failed and cancelled ones included."""
        return _as_they_end(self._desk, [job.id for job in jobs], timeout)

    def job(self, job_id: str) -> Job:
        return Job(self._desk, job_id)

    def batch(self, batch_id: str) -> Batch:
        jobs = [self.job(record.info.id) for record in self._desk.walk(batch_id)]
        return Batch(self._desk, batch_id, jobs)

    def _stage(self, submission: Submission) -> Staged:
        if isinstance(submission.content, str):
            return self._desk.stage(submission.content, share=self._share_files)
        name = getattr(submission.content, "name", "")
        return self._desk.stage_stream(submission.content, name if isinstance(name, str) else "")


class Job:
    def __init__(self, desk: Desk, job_id: str) -> None:
        self._desk = desk
        self.id = job_id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> str:
        """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        return self.info().status.value

    def info(self) -> JobInfo:
        return self._desk.info(self.id)

    def wait(self, timeout: float | None = None) -> Result:
        """The result, however the job ended. Raises `TimeoutError` after `timeout` seconds."""
        return next(_as_they_end(self._desk, [self.id], timeout))

    def result(self, timeout: float | None = None) -> Result:
        """Like `wait`, but raises `JobFailed` or `JobCancelled` unless the job succeeded."""
        result = self.wait(timeout)
        if result.status == Status.SUCCEEDED:
            return result
        raise JobCancelled(result) if result.status == Status.CANCELLED else JobFailed(result)

    def cancel(self) -> bool:
        """False when the job had already succeeded or failed."""
        return self._desk.cancel(self.id).status is Status.CANCELLED

    def retry(self) -> None:
        self._desk.retry(self.id)

    def delete(self) -> None:
        """Remove the job and all that it stored. Copies in its `output` stay."""
        self._desk.delete(self.id)


class Batch:
    """Jobs that were submitted together. Iterating gives them in input order."""

    def __init__(self, desk: Desk, batch_id: str, jobs: list[Job]) -> None:
        self._desk = desk
        self.id, self.jobs = batch_id, jobs

    def __iter__(self) -> Iterator[Job]:
        return iter(self.jobs)

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> Job:
        return self.jobs[index]

    def counts(self) -> dict[str, int]:
        return self._desk.counts(self.id)

    def as_completed(self, timeout: float | None = None) -> Iterator[Result]:
        """Each result as its job ends, failed and cancelled ones included."""
        return _as_they_end(self._desk, [job.id for job in self.jobs], timeout)

    def results(self, timeout: float | None = None) -> list[Result]:
        """Every result in input order, failed and cancelled ones included."""
        by_id = {result.id: result for result in self.as_completed(timeout)}
        return [by_id[job.id] for job in self.jobs]

    def cancel(self) -> int:
        return self._desk.cancel_batch(self.id)

    def retry(self) -> int:
        return self._desk.retry_failed(self.id)


def _polls(timeout: float | None) -> Iterator[None]:
    """Yields at once, then at growing intervals until the time is up."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = 0.01
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.3, 0.25)
        yield


def _as_they_end(desk: Desk, job_ids: list[str], timeout: float | None) -> Iterator[Result]:
    waiting = dict.fromkeys(job_ids)
    last_answer = time.monotonic()
    for _ in _polls(timeout):
        try:
            ids = list(waiting)
            for job_id, status in zip(ids, desk.statuses(ids), strict=True):
                if status is None:
                    raise JobNotFound(f"there is no job {job_id!r}")
                if status.final:
                    yield desk.result(job_id)
                    del waiting[job_id]
            last_answer = time.monotonic()
        except WrongState:  # retried between the two reads
            continue
        except Unavailable:
            if time.monotonic() - last_answer > OUTAGE_SECONDS:
                raise
        if not waiting:
            return
    raise TimeoutError(f"{len(waiting)} of {len(job_ids)} jobs had not ended after {timeout} s")
