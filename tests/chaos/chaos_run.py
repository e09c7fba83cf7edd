"""Jobs on three workers while workers, Redis and S3 are killed and frozen.

The seed fixes the jobs and the order, targets and lengths of the faults. Which job a fault hits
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

LEASE_SECONDS = 2
FAULTS = ("kill_worker", "freeze_worker", "kill_redis", "cancel", "kill_s3", "freeze_s3")
# With `everysec`, Redis may answer before it has written. The checker needs the file unrewritten.
DURABLE = ("--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")


class Outcome(NamedTuple):
    violations: dict
    endings: collections.Counter
    run_again: int  # jobs that were claimed more than once


class ChaosRun(contextlib.ExitStack):
    """`s3` is a running server that this process uses, and `root` an empty prefix on it."""

    def __init__(self, folder, s3, root, seed, without=None):
        super().__init__()
        self.folder = folder
        self.s3 = s3
        self.root = root
        self.random = random.Random(seed)
        self.files = open_store(root)
        self.with_retries = Retrier(180, report=lambda _: None)
        self.redis = Redis(folder, *DURABLE)
        self.expectations = {}
        self.settings = Settings(
            home=str(folder), redis_url=self.redis.url, store=f"{root}/store",
            lease_seconds=LEASE_SECONDS, max_attempts=50, max_queued=300,
        )  # fmt: skip
        self.service = JobService.open(self.settings)
        unguarded = {
            "module": "tests.chaos.unguarded_worker",
            "environment": {"REELMILL_TEST_WITHOUT": without},
        }
        self.workers = [
            FakeWorker(self.settings, **(unguarded if without else {})) for _ in range(3)
        ]

    def run(self, jobs, faults, stall_seconds=90):
        """Gives up on the open jobs when none has ended for `stall_seconds`."""
        recordings = [self.store_recording(number) for number in range(20)]
        for process in (self.redis, *self.workers):
            self.enter_context(process)
        faults = self.random.sample(faults, len(faults))
        with contextlib.ExitStack() as stack:
            # One fault at a time for each target; those of different targets overlap.
            targets = (self.redis, self.s3, *self.workers)
            executors = {target: stack.enter_context(ThreadPoolExecutor(1)) for target in targets}
            in_progress = {}
            for step, fault in enumerate(faults, 1):
                worker = self.random.choice(self.workers)
                length = self.random.random()
                target = self.s3 if "s3" in fault else worker if "worker" in fault else self.redis
                if target in in_progress:
                    in_progress[target].result()
                for number in range(len(self.expectations), jobs * step // len(faults)):
                    self.submit(number, recordings)
                self.wait_until_busy(worker)
                in_progress[target] = executors[target].submit(getattr(self, fault), target, length)
                time.sleep(self.random.random())
            for fault in in_progress.values():
                fault.result()
        self.wait_until_idle(stall_seconds)
        for process in (*self.workers, self.redis):
            assert process.process.poll() is None, f"{process.command} stopped by itself"
            process.kill()
        histories = checker.read_histories(self.folder)
        violations = checker.check(
            self.expectations, histories, lambda k: self.with_retries(self.files.get, k)
        )
        endings = collections.Counter(history.status for history in histories.values())
        return Outcome(
            violations, endings, sum(history.attempts > 1 for history in histories.values())
        )

    def store_recording(self, number):
        data = self.random.randbytes(2000)
        self.with_retries(self.files.put, f"in/{number}", data, replace=True)
        return data, pin_object(f"{self.root}/in/{number}")

    def submit(self, number, recordings):
        """Of 100 jobs, 2 name no file, 3 are uploads, 10 are copied, and 2 outlast a lease."""
        (data, source) = self.random.choice(recordings)
        kind = self.random.random()
        text = f"sha256:{hashlib.sha256(data).hexdigest()}"
        staged = Staged(new_id(), source, str(number))
        if kind < 0.02:
            gone = f"{self.root}/in/gone"
            staged = staged._replace(source=Source(gone, gone))
            text = None
        elif kind < 0.05:
            staged = self.with_retries(
                lambda: self.service.stage_stream(io.BytesIO(data), str(number))
            )
        seconds = (
            1.5 * LEASE_SECONDS if self.random.random() < 0.02 else self.random.uniform(0, 0.4)
        )
        metadata = {"number": number, "fake": {"seconds": seconds}}
        output = {"to": f"{self.root}/out", "formats": ["msgpack"]} if kind > 0.9 else None
        fields = {"metadata": metadata, "output": output, "priority": self.random.randrange(4)}
        job_id = self.with_retries(
            self.service.accept, parse_spec({"input": "any", **fields}), staged
        )
        self.expectations[job_id] = checker.Expectation(
            metadata, text, output and f"out/{number}.msgpack"
        )

    def running(self):
        return self.with_retries(lambda: list(self.service.walk(status=Status.RUNNING)))

    def wait_until_busy(self, worker):
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            if sum(r.info.worker.endswith(f":{worker.process.pid}") for r in self.running()) > 3:
                return
            time.sleep(0.02)

    def kill_worker(self, worker, length):
        worker.kill()
        time.sleep(length)
        worker.start()

    def freeze_worker(self, worker, length):
        _freeze(worker.process, LEASE_SECONDS * (2 + length))

    def kill_redis(self, redis, length):
        redis.kill()
        time.sleep(2 * LEASE_SECONDS * length)
        redis.start()

    def kill_s3(self, s3, length):
        s3.kill()
        time.sleep(length)
        s3.start()
        self.with_retries(self.files.put, "back", b"it takes writes again", replace=True)

    def freeze_s3(self, s3, length):
        _freeze(s3.process, LEASE_SECONDS * (1 + length))

    def cancel(self, _, length):
        running = [record.info.id for record in self.running()][: 1 + int(10 * length)]
        for job_id in list(self.expectations.copy())[-5:] + running:
            while job_id not in self.expectations:  # accepted a moment ago
                time.sleep(0.01)
            self.expectations[job_id].cancelled = True
            self.with_retries(self.service.ledger.cancel, job_id)

    def wait_until_idle(self, stall_seconds):
        ledger = self.service.ledger
        fewest = float("inf")
        since = time.monotonic()
        while fewest and time.monotonic() - since < stall_seconds:
            counts = self.with_retries(ledger.counts)
            left = counts["queued"] + counts["running"]
            left += ledger.redis.zcard(f"{ledger.prefix}outbox:output")
            if left < fewest:
                fewest = left
                since = time.monotonic()
            time.sleep(0.2)


def _freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        process.send_signal(signal.SIGCONT)
