"""Jobs on three workers while workers, Redis and S3 are killed and frozen.

The seed fixes the jobs and the order, victims and lengths of the faults. Which job a fault hits
is up to the scheduler.
"""

import collections
import contextlib
import hashlib
import io
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from reelmill.tasks.ledger.records import Source, new_id
from reelmill.tasks.result import Status
from reelmill.tasks.retry import Retrier
from reelmill.tasks.service import JobService, Staged
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import parse_spec
from reelmill.tasks.storage.pinning import pin_object
from reelmill.tasks.storage.store import open_store
from tests.chaos import checker
from tests.servers import Redis
from tests.workers import FakeWorker

LEASE = 2
FAULTS = ("kill_worker", "freeze_worker", "kill_redis", "cancel", "kill_s3", "freeze_s3")
# With `everysec`, Redis may answer before it has written. The checker needs the file unrewritten.
DURABLE = ("--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")


class Outcome(NamedTuple):
    violations: dict
    endings: collections.Counter
    run_again: int  # jobs that were claimed more than once


class Storm(contextlib.ExitStack):
    """`s3` is a running server that this process uses, and `root` an empty prefix on it."""

    def __init__(self, folder, s3, root, seed, without=None):
        super().__init__()
        self.folder, self.s3, self.root, self.random = folder, s3, root, random.Random(seed)
        self.files, self.with_retries = open_store(root), Retrier(180, report=lambda _: None)
        self.redis, self.promises = Redis(folder, *DURABLE), {}
        self.settings = Settings(
            home=str(folder), redis_url=self.redis.url, store=f"{root}/store", lease_seconds=LEASE,
            max_attempts=50, max_queued=300,
        )  # fmt: skip
        self.service = JobService.open(self.settings)
        rigged = {
            "module": "tests.chaos.unguarded",
            "environment": {"REELMILL_TEST_WITHOUT": without},
        }
        self.workers = [FakeWorker(self.settings, **(rigged if without else {})) for _ in range(3)]

    def run(self, jobs, faults, stall_seconds=90):
        """Gives up on the open jobs when none has ended for `stall_seconds`."""
        recordings = [self.store_recording(number) for number in range(20)]
        for process in (self.redis, *self.workers):
            self.enter_context(process)
        faults = self.random.sample(faults, len(faults))
        with contextlib.ExitStack() as stack:
            # One fault at a time for each victim; those of different victims overlap.
            victims = (self.redis, self.s3, *self.workers)
            lanes = {victim: stack.enter_context(ThreadPoolExecutor(1)) for victim in victims}
            under_way = {}
            for step, fault in enumerate(faults, 1):
                worker, length = self.random.choice(self.workers), self.random.random()
                victim = self.s3 if "s3" in fault else worker if "worker" in fault else self.redis
                if victim in under_way:
                    under_way[victim].result()
                for number in range(len(self.promises), jobs * step // len(faults)):
                    self.submit(number, recordings)
                self.await_work_on(worker)
                under_way[victim] = lanes[victim].submit(getattr(self, fault), victim, length)
                time.sleep(self.random.random())
            for fault in under_way.values():
                fault.result()
        self.await_calm(stall_seconds)
        for process in (*self.workers, self.redis):
            assert process.process.poll() is None, f"{process.command} stopped by itself"
            process.kill()
        stories = checker.stories_in(self.folder)
        violations = checker.check(
            self.promises, stories, lambda k: self.with_retries(self.files.get, k)
        )
        endings = collections.Counter(story.status for story in stories.values())
        return Outcome(violations, endings, sum(story.attempts > 1 for story in stories.values()))

    def store_recording(self, number):
        data = self.random.randbytes(2000)
        self.with_retries(self.files.put, f"in/{number}", data, replace=True)
        return data, pin_object(f"{self.root}/in/{number}")

    def submit(self, number, recordings):
        """Of 100 jobs, 2 name no file, 3 are uploads, 10 are copied, and 2 outlast a lease."""
        (data, source), kind = self.random.choice(recordings), self.random.random()
        text = f"sha256:{hashlib.sha256(data).hexdigest()}"
        staged = Staged(new_id(), source, str(number))
        if kind < 0.02:
            gone = f"{self.root}/in/gone"
            staged, text = staged._replace(source=Source(gone, gone)), None
        elif kind < 0.05:
            staged = self.with_retries(
                lambda: self.service.stage_stream(io.BytesIO(data), str(number))
            )
        seconds = 1.5 * LEASE if self.random.random() < 0.02 else self.random.uniform(0, 0.4)
        metadata = {"number": number, "fake": {"seconds": seconds}}
        output = {"to": f"{self.root}/out", "formats": ["msgpack"]} if kind > 0.9 else None
        fields = {"metadata": metadata, "output": output, "priority": self.random.randrange(4)}
        job_id = self.with_retries(
            self.service.accept, parse_spec({"input": "any", **fields}), staged
        )
        self.promises[job_id] = checker.Promise(metadata, text, output and f"out/{number}.msgpack")

    def running(self):
        return self.with_retries(lambda: list(self.service.walk(status=Status.RUNNING)))

    def await_work_on(self, worker):
        deadline = time.monotonic() + LEASE
        while time.monotonic() < deadline:
            if sum(r.info.worker.endswith(f":{worker.process.pid}") for r in self.running()) > 3:
                return
            time.sleep(0.02)

    def kill_worker(self, worker, length):
        worker.kill()
        time.sleep(length)
        worker.start()

    def freeze_worker(self, worker, length):
        _freeze(worker.process, LEASE * (2 + length))

    def kill_redis(self, redis, length):
        redis.kill()
        time.sleep(2 * LEASE * length)
        redis.start()

    def kill_s3(self, s3, length):
        s3.kill()
        time.sleep(length)
        s3.start()
        self.with_retries(self.files.put, "back", b"it takes writes again", replace=True)

    def freeze_s3(self, s3, length):
        _freeze(s3.process, LEASE * (1 + length))

    def cancel(self, _, length):
        running = [record.info.id for record in self.running()][: 1 + int(10 * length)]
        for job_id in list(self.promises.copy())[-5:] + running:
            while job_id not in self.promises:  # accepted a moment ago
                time.sleep(0.01)
            self.promises[job_id].cancelled = True
            self.with_retries(self.service.ledger.cancel, job_id)

    def await_calm(self, stall_seconds):
        ledger, fewest, since = self.service.ledger, float("inf"), time.monotonic()
        while fewest and time.monotonic() - since < stall_seconds:
            counts = self.with_retries(ledger.counts)
            left = counts["queued"] + counts["running"]
            left += ledger.redis.zcard(f"{ledger.prefix}outbox:output")
            if left < fewest:
                fewest, since = left, time.monotonic()
            time.sleep(0.2)


def _freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        process.send_signal(signal.SIGCONT)
