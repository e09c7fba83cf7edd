import contextlib
import resource
import shutil
import time

import pytest

from reelmill.tasks.storage.s3 import s3_client
from tests.servers import Redis, wait_until
from tests.worker.runtime.mill import LEASE, logged
from tests.worker.runtime.relay import Relay


def test_a_worker_rides_out_a_redis_restart_that_outlasts_its_leases(mill_with, tmp_path):
    with Redis(tmp_path, "--appendfsync", "always") as redis:
        mill = mill_with(redis_url=redis.url)
        worker = mill.worker()
        running, ending = mill.hold(worker), mill.hold(worker)
        gate = mill.gate(ending)
        redis.kill()
        gate.touch()
        time.sleep(1.5 * LEASE)
        redis.start()
        assert mill.ending(mill.submit()) == mill.ending(ending) == ("succeeded", 1)
        mill.let_go(running)
        assert mill.ending(running) == ("succeeded", 1)
        assert worker.events(running) == worker.events(ending) == ["start", "done"]
        assert logged(worker, "redis.not_durable") == []


def test_a_worker_warns_of_a_redis_that_would_forget_or_evict_even_if_it_comes_late(
    mill_with, tmp_path
):
    redis = Redis(tmp_path, "--appendonly", "no", "--maxmemory-policy", "allkeys-lru")
    mill = mill_with(redis_url=redis.url)
    worker = mill.worker()
    with redis:
        assert mill.ending(mill.submit()) == ("succeeded", 1)
        wait_until(lambda: len(logged(worker, "redis.not_durable")) == 2, 10, "the warning")
    forgets, evicts = (line["risk"] for line in logged(worker, "redis.not_durable"))
    assert "appendonly yes" in forgets
    assert "noeviction" in evicts


def ride_out(mill, worker, bucket, outage):
    """One job needs to store its result during the outage, and one to fetch its input."""
    s3_client().put_object(Bucket=bucket, Key="a.wav", Body=bytes(60_000))
    finished = mill.hold(worker, metadata={"padding": "x" * 60_000})
    with outage():
        mill.let_go(finished)
        waiting = mill.submit(f"s3://{bucket}/a.wav")
        wait_until(lambda: len(logged(worker, "store.unavailable", finished)) >= 2)
        wait_until(lambda: len(logged(worker, "job.delayed", waiting)) >= 2)
    assert mill.ending(finished) == mill.ending(waiting) == ("succeeded", 1)
    assert worker.events(finished) == worker.events(waiting) == ["start", "done"]
    assert mill.stored(finished) == ["result-1.msgpack"]
    first, second, *_ = (line["seconds"] for line in logged(worker, "job.delayed", waiting))
    assert first < second


def test_an_s3_outage_costs_no_attempt_and_no_finished_work(mill_with, s3_server, bucket):
    mill = mill_with(store=f"s3://{bucket}/store", max_attempts=1)
    relay = mill.enter_context(Relay(s3_server.port))

    @contextlib.contextmanager
    def outage():
        relay.cut = True
        yield
        relay.cut = False

    ride_out(mill, mill.worker(environment={"AWS_ENDPOINT_URL": relay.url}), bucket, outage)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_costs_no_attempt_and_no_finished_work(mill_with, bucket):
    mill = mill_with(max_attempts=1)
    worker = mill.worker()

    @contextlib.contextmanager
    def full_disk():
        """A limit on file size makes the worker's writes fail half-way, as a full disk does."""
        limit = worker.process.pid, resource.RLIMIT_FSIZE
        before = resource.prlimit(*limit)
        resource.prlimit(*limit, (40_000, before[1]))
        yield
        resource.prlimit(*limit, before)

    ride_out(mill, worker, bucket, full_disk)


def test_a_scratch_folder_that_was_cleaned_away_is_made_again(mill, bucket):
    s3_client().put_object(Bucket=bucket, Key="a.wav", Body=b"sound")
    mill.worker()
    shutil.rmtree(mill.folder / "scratch")
    assert mill.ending(mill.submit(f"s3://{bucket}/a.wav")) == ("succeeded", 1)
