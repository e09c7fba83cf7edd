"""One job's decoder, cancel or length is no other job's trouble."""

import pytest

from reelmill.tasks.ledger.records import new_id
from tests.servers import wait_until
from tests.worker.runtime.cluster import Cluster, decoder_of, has_ended


@pytest.fixture(scope="module")
def cluster(module_settings):
    with Cluster(module_settings, max_attempts=2, decoders=1, decoder_stall_seconds=3) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def worker(cluster):
    return cluster.worker(decoding=True)


@pytest.fixture
def path(cluster, long_talk):
    """Under a name of its own, by which its decoder is found."""
    (path := cluster.folder / f"{new_id()}.wav").hardlink_to(long_talk)
    return path


def all_aborted(worker, job_id):
    events = worker.events(job_id)
    return events.count("aborted") == events.count("start") > 0


def test_a_file_that_is_no_media_fails_at_once(cluster):
    assert cluster.wait_for_end(cluster.submit(cluster.file(b"\0\1\2" * 999))) == (
        "unreadable_media",
        1,
    )


def test_a_file_that_crashes_its_decoder_fails_alone(cluster, worker, path, short_talk):
    neighbour = cluster.submit_blocked(worker, short_talk)
    job_id = cluster.submit_blocked(worker, path)
    gate = cluster.gate_file(job_id)
    for attempt in (1, 2):
        wait_until(lambda attempt=attempt: cluster.service.info(job_id).attempts == attempt)
        decoder_of(worker, path).kill()
        gate.touch()
        wait_until(lambda: cluster.service.info(job_id).status != "running")
        gate.unlink()
    assert cluster.wait_for_end(job_id) == ("unreadable_media", 2)
    assert "crashed" in cluster.service.result(job_id).error.message
    cluster.unblock(neighbour)
    assert cluster.wait_for_end(neighbour) == ("succeeded", 1)


def test_a_file_that_hangs_its_decoder_fails_alone(cluster, worker, path, short_talk):
    job_id = cluster.submit_blocked(worker, path)
    (decoder := decoder_of(worker, path)).suspend()
    cluster.unblock(job_id)
    assert cluster.wait_for_end(cluster.submit(short_talk)) == ("succeeded", 1)
    assert cluster.wait_for_end(job_id) == ("unreadable_media", 1)
    assert "hung" in cluster.service.result(job_id).error.message
    wait_until(lambda: has_ended(decoder))


def test_cancel_stops_the_decoder_and_aborts_the_engines_requests(cluster, worker, path):
    job_id = cluster.submit_blocked(worker, path)
    decoder = decoder_of(worker, path)
    cluster.service.cancel(job_id)
    wait_until(lambda: has_ended(decoder) and all_aborted(worker, job_id))
    assert cluster.wait_for_end(job_id) == ("cancelled", 1)


def test_a_timeout_does_the_same(cluster, worker, path, short_talk):
    cluster.wait_for_end(cluster.submit(short_talk))  # leaves a started decoder
    job_id = cluster.submit_blocked(worker, path, timeout=4)
    decoder = decoder_of(worker, path)
    assert cluster.wait_for_end(job_id) == ("timeout", 1)
    wait_until(lambda: has_ended(decoder) and all_aborted(worker, job_id))


def test_a_long_job_does_not_starve_short_ones(cluster, worker, path, short_talk):
    job_id = cluster.submit_blocked(worker, path)
    wait_until(lambda: len(worker.events(job_id)) >= 8)  # all the window slots that it may take
    shorts = [cluster.submit(short_talk) for _ in range(3)]
    assert {cluster.wait_for_end(short) for short in shorts} == {("succeeded", 1)}
    assert worker.events(job_id) == ["start"] * 8
    cluster.service.cancel(job_id)
