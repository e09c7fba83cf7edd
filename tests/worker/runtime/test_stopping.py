"""A worker that stops hands back what it holds. The lease is long, so no reaper does it instead."""

import signal

import pytest

from tests.servers import Redis, wait_until
from tests.tasks.ledger.rigging import pop
from tests.worker.runtime.mill import decoder_of, has_ended, logged

LONG = 600


def standing(mill, job_id):
    info = mill.service.info(job_id)
    return info.status, info.attempts


def test_sigterm_lets_jobs_finish_takes_no_more_and_exits_when_they_have(mill_with):
    mill = mill_with(lease_seconds=LONG, drain_seconds=LONG)
    job_id = mill.hold(worker := mill.worker())
    worker.signal(signal.SIGTERM)
    wait_until(lambda: logged(worker, "worker.draining"))
    late = mill.submit()
    mill.let_go(job_id)
    assert worker.process.wait(30) == 0
    assert standing(mill, job_id) == ("succeeded", 1)
    assert standing(mill, late) == ("queued", 0)
    mill.worker()
    assert mill.ending(late) == ("succeeded", 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_what_outlasts_the_drain_is_handed_back_at_no_cost(mill_with, long_talk, number):
    mill = mill_with(lease_seconds=LONG, drain_seconds=0.5)
    worker = mill.worker(decoding=True)
    job_id, decoder = mill.hold(worker, long_talk), decoder_of(worker, long_talk)
    worker.signal(number)
    worker.process.wait(30)
    assert standing(mill, job_id) == ("queued", 0)
    assert set(worker.events(job_id)) == {"start", "aborted"}
    assert list((mill.folder / "scratch").iterdir()) == []
    wait_until(lambda: has_ended(decoder))
    assert pop(mill.service.ledger) == job_id


def test_sigterm_ends_a_worker_whose_redis_is_down(mill_with, tmp_path):
    with Redis(tmp_path) as redis:
        mill = mill_with(redis_url=redis.url, drain_seconds=0)
        mill.hold(worker := mill.worker())
    wait_until(lambda: logged(worker, "redis.unavailable"))
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(30) == 0


def test_when_the_engine_dies_the_worker_hands_back_its_jobs_and_exits_non_zero(mill_with):
    mill = mill_with(lease_seconds=LONG, drain_seconds=LONG)
    worker = mill.worker()
    elsewhere = mill.hold(worker, fake={"seconds": LONG})  # never hears of the death
    neighbour, killer = mill.hold(worker), mill.submit(fake={"kill": True})
    assert worker.process.wait(30) != 0
    assert "The engine died" in worker.log
    assert standing(mill, elsewhere) == ("queued", 0)
    assert standing(mill, neighbour) == standing(mill, killer) == ("queued", 1)


def test_a_job_that_kills_every_engine_fails_and_takes_no_other_with_it(mill_with):
    mill = mill_with(max_attempts=3)
    killer = mill.submit(fake={"kill": True, "gate": str(mill.folder / "killer")})
    neighbour = mill.submit(fake={"gate": str(mill.folder / "neighbour")})
    for _ in range(2):
        worker = mill.worker()
        wait_until(lambda worker=worker: worker.events() == ["start"] * 2)
        mill.let_go(killer)
        assert worker.process.wait(30) != 0
        mill.gate(killer).unlink()
    worker = mill.worker()
    wait_until(lambda: len(logged(worker, "job.started")) == 2)
    assert worker.events() == ["start"]
    mill.let_go(neighbour), mill.let_go(killer)
    assert mill.ending(killer) == ("worker_lost", 3)
    mill.worker()
    assert mill.ending(neighbour) == ("succeeded", 3)


def test_an_engine_that_dies_while_idle_stops_its_worker_too(mill):
    worker, job_id = mill.worker(), mill.submit(fake={"kill": "after"})
    assert worker.process.wait(30) != 0
    assert mill.ending(job_id) == ("succeeded", 1)
