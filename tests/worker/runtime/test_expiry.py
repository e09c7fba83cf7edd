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


def is_gone(cluster, job_id):
    return cluster.service.statuses([job_id]) == [None] and not cluster.stored(job_id)


def let_expiry_pass(cluster):
    """Whatever ended before this call would have expired when it returns."""
    job_id = cluster.submit(share=True)
    wait_until(lambda: is_gone(cluster, job_id), what="expiry")


def add_to_media_cache(cluster, job_id=None):
    """A cache folder as an `ask` job leaves it. Returns the key of its item."""
    folder = f"memory/{new_id()}/"
    cluster.service.store.put(f"{folder}model/0", bytes(1000))
    if job_id:
        cluster.service.store.put(cache_pointer_key(job_id), folder.encode())
    return f"{folder}model/0"


def test_a_finished_job_expires_with_its_upload_but_not_its_copy_or_its_memory(
    make_cluster, bucket
):
    cluster = make_cluster(keep_seconds=KEEP)
    path = cluster.file()
    output = {"to": f"s3://{bucket}/out", "formats": ["json"]}
    job_id = cluster.submit(path, share=True, output=output, key="talk", idempotency_key="once")
    item = add_to_media_cache(cluster, job_id)
    cluster.worker()
    wait_until(lambda: is_gone(cluster, job_id), what="expiry")
    assert job_id.encode() in open_store(output["to"]).get("talk.json")
    assert path.exists()
    assert cluster.service.store.get(item)
    assert cluster.submit(idempotency_key="once") != job_id


def test_nothing_expires_that_an_unfinished_job_or_a_pending_delivery_needs(make_cluster):
    cluster = make_cluster(keep_seconds=KEEP)
    worker = cluster.worker()
    obstacle = cluster.file()
    undelivered = cluster.submit(output={"to": str(obstacle / "out")}, key="talk")
    queued = cluster.submit(prompt="No worker takes questions.", share=True)
    running = cluster.submit_blocked(worker, share=True)
    wait_until(lambda: cluster.service.info(undelivered).deliveries["output"].tries)
    let_expiry_pass(cluster)
    assert cluster.service.statuses([queued, running, undelivered]) == [
        "queued",
        "running",
        "succeeded",
    ]
    assert cluster.stored(queued) == cluster.stored(running) == ["input"]
    obstacle.unlink()
    wait_until(lambda: is_gone(cluster, undelivered), what="expiry")
    assert (obstacle / "out/talk.json").exists()


def test_an_upload_whose_job_was_never_accepted_expires(make_cluster, monkeypatch):
    cluster = make_cluster(keep_seconds=KEEP)
    recent = cluster.service.stage_stream(io.BytesIO(b"sound")).job_id
    monkeypatch.setattr("reelmill.tasks.service.DAY", 0)
    old = cluster.service.stage_stream(io.BytesIO(b"sound")).job_id
    cluster.worker()
    wait_until(lambda: not cluster.stored(old), what="expiry")
    let_expiry_pass(cluster)
    assert cluster.service.store.get(input_key(recent)) == b"sound"


@pytest.mark.parametrize("limit", [{"memory_seconds": 2500}, {"memory_bytes": 2500}])
def test_the_longest_unused_memory_goes_by_age_or_to_fit_its_cap(make_cluster, limit):
    cluster = make_cluster(**limit)
    store = cluster.service.store
    items = {age: add_to_media_cache(cluster) for age in (1000, 3000, 2000)}
    for age, item in items.items():
        os.utime(store.root / item, (time.time() - age,) * 2)
    MediaCache(cluster.settings, store).sweep()
    assert [age for age, item in items.items() if store.get(item)] == [1000, 2000]


def test_deleting_a_job_takes_its_memory_and_no_other(cluster):
    job_id = cluster.submit()
    other = cluster.submit()
    add_to_media_cache(cluster, job_id)
    others = add_to_media_cache(cluster, other)
    cluster.service.delete(job_id)
    assert {entry.key for entry in cluster.service.store.entries("memory/")} == {others}
    assert is_gone(cluster, job_id)


@pytest.mark.parametrize("pointer", [b"memory/", b"jobs/", b"memory/../", b"\xff"])
def test_a_damaged_pointer_to_memory_takes_nothing_else_along(cluster, pointer):
    job_id = cluster.submit()
    other = cluster.submit(share=True)
    item = add_to_media_cache(cluster)
    cluster.service.store.put(cache_pointer_key(job_id), pointer)
    cluster.service.delete(job_id)
    assert is_gone(cluster, job_id)
    assert cluster.service.store.get(item)
    assert cluster.stored(other) == ["input"]


def test_a_delete_during_a_stores_outage_is_completed_by_a_worker(cluster, monkeypatch):
    item = add_to_media_cache(cluster, job_id := cluster.submit(share=True))

    def down(*_):
        raise Unavailable("the store is down")

    with monkeypatch.context() as patch:
        patch.setattr(cluster.service.store, "get", down)
        patch.setattr(cluster.service.store, "delete", down)
        cluster.service.delete(job_id)
    assert cluster.service.store.get(item)
    cluster.worker()
    wait_until(lambda: is_gone(cluster, job_id) and not cluster.service.store.get(item))
    wait_until(
        lambda: not cluster.service.ledger.redis.exists(f"{cluster.service.ledger.prefix}deleted")
    )


def test_memory_that_a_deleted_jobs_attempt_stores_late_goes_too(make_cluster):
    cluster = make_cluster(keep_seconds=KEEP)
    item = add_to_media_cache(cluster, job_id := cluster.submit())
    cluster.service.ledger.claim(job_id, "a worker that does not know of the delete")
    cluster.service.delete(job_id)
    cluster.service.store.put(item, b"late")
    cluster.worker()
    wait_until(lambda: not cluster.service.store.get(item))
