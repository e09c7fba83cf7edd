import io
import os
import time

import pytest

from reelmill.tasks.errors import Unavailable
from reelmill.tasks.ledger.records import cache_pointer_key, input_key, new_id
from reelmill.tasks.storage.store import open_store
from reelmill.worker.pipelines.media_cache import MediaCache
from tests.servers import wait_until

KEEP = 0.5


def is_gone(mill, job_id):
    return mill.service.statuses([job_id]) == [None] and not mill.stored(job_id)


def let_expiry_pass(mill):
    """Whatever ended before this call would have expired when it returns."""
    job_id = mill.submit(share=True)
    wait_until(lambda: is_gone(mill, job_id), what="expiry")


def remember(mill, job_id=None):
    """Memory as an `ask` job leaves it. Gives the key of its item."""
    folder = f"memory/{new_id()}/"
    mill.service.store.put(f"{folder}model/0", bytes(1000))
    if job_id:
        mill.service.store.put(cache_pointer_key(job_id), folder.encode())
    return f"{folder}model/0"


def test_a_finished_job_expires_with_its_upload_but_not_its_copy_or_its_memory(mill_with, bucket):
    mill = mill_with(keep_seconds=KEEP)
    path, output = mill.file(), {"to": f"s3://{bucket}/out", "formats": ["json"]}
    job_id = mill.submit(path, share=True, output=output, key="talk", idempotency_key="once")
    item = remember(mill, job_id)
    mill.worker()
    wait_until(lambda: is_gone(mill, job_id), what="expiry")
    assert job_id.encode() in open_store(output["to"]).get("talk.json")
    assert path.exists()
    assert mill.service.store.get(item)
    assert mill.submit(idempotency_key="once") != job_id


def test_nothing_expires_that_an_unfinished_job_or_a_pending_delivery_needs(mill_with):
    mill = mill_with(keep_seconds=KEEP)
    worker, obstacle = mill.worker(), mill.file()
    undelivered = mill.submit(output={"to": str(obstacle / "out")}, key="talk")
    queued = mill.submit(prompt="No worker takes questions.", share=True)
    running = mill.hold(worker, share=True)
    wait_until(lambda: mill.service.info(undelivered).deliveries["output"].tries)
    let_expiry_pass(mill)
    assert mill.service.statuses([queued, running, undelivered]) == [
        "queued",
        "running",
        "succeeded",
    ]
    assert mill.stored(queued) == mill.stored(running) == ["input"]
    obstacle.unlink()
    wait_until(lambda: is_gone(mill, undelivered), what="expiry")
    assert (obstacle / "out/talk.json").exists()


def test_an_upload_whose_job_was_never_accepted_expires(mill_with, monkeypatch):
    mill = mill_with(keep_seconds=KEEP)
    recent = mill.service.stage_stream(io.BytesIO(b"sound")).job_id
    monkeypatch.setattr("reelmill.tasks.service.DAY", 0)
    old = mill.service.stage_stream(io.BytesIO(b"sound")).job_id
    mill.worker()
    wait_until(lambda: not mill.stored(old), what="expiry")
    let_expiry_pass(mill)
    assert mill.service.store.get(input_key(recent)) == b"sound"


@pytest.mark.parametrize("limit", [{"memory_seconds": 2500}, {"memory_bytes": 2500}])
def test_the_longest_unused_memory_goes_by_age_or_to_fit_its_cap(mill_with, limit):
    mill = mill_with(**limit)
    store, items = mill.service.store, {age: remember(mill) for age in (1000, 3000, 2000)}
    for age, item in items.items():
        os.utime(store.root / item, (time.time() - age,) * 2)
    MediaCache(mill.settings, store).sweep()
    assert [age for age, item in items.items() if store.get(item)] == [1000, 2000]


def test_deleting_a_job_takes_its_memory_and_no_other(mill):
    job_id, other = mill.submit(), mill.submit()
    remember(mill, job_id)
    others = remember(mill, other)
    mill.service.delete(job_id)
    assert {entry.key for entry in mill.service.store.entries("memory/")} == {others}
    assert is_gone(mill, job_id)


@pytest.mark.parametrize("pointer", [b"memory/", b"jobs/", b"memory/../", b"\xff"])
def test_a_damaged_pointer_to_memory_takes_nothing_else_along(mill, pointer):
    job_id, other, item = mill.submit(), mill.submit(share=True), remember(mill)
    mill.service.store.put(cache_pointer_key(job_id), pointer)
    mill.service.delete(job_id)
    assert is_gone(mill, job_id)
    assert mill.service.store.get(item)
    assert mill.stored(other) == ["input"]


def test_a_delete_during_a_stores_outage_is_completed_by_a_worker(mill, monkeypatch):
    item = remember(mill, job_id := mill.submit(share=True))

    def down(*_):
        raise Unavailable("the store is down")

    with monkeypatch.context() as patch:
        patch.setattr(mill.service.store, "get", down)
        patch.setattr(mill.service.store, "delete", down)
        mill.service.delete(job_id)
    assert mill.service.store.get(item)
    mill.worker()
    wait_until(lambda: is_gone(mill, job_id) and not mill.service.store.get(item))
    wait_until(lambda: not mill.service.ledger.redis.exists(f"{mill.service.ledger.prefix}deleted"))


def test_memory_that_a_deleted_jobs_attempt_stores_late_goes_too(mill_with):
    mill = mill_with(keep_seconds=KEEP)
    item = remember(mill, job_id := mill.submit())
    mill.service.ledger.claim(job_id, "a worker that has not heard of it")
    mill.service.delete(job_id)
    mill.service.store.put(item, b"late")
    mill.worker()
    wait_until(lambda: not mill.service.store.get(item))
