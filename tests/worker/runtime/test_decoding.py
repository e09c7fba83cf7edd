"""One job's decoder, cancel or length is no other job's trouble."""

import pytest

from reelmill.tasks.ledger.records import new_id
from tests.servers import wait_until
from tests.worker.runtime.mill import Mill, decoder_of, has_ended


@pytest.fixture(scope="module")
def mill(module_settings):
    with Mill(module_settings, max_attempts=2, decoders=1, decoder_stall_seconds=3) as mill:
        yield mill


@pytest.fixture(scope="module", autouse=True)
def worker(mill):
    return mill.worker(decoding=True)


@pytest.fixture
def path(mill, long_talk):
    """Under a name of its own, by which its decoder is found."""
    (path := mill.folder / f"{new_id()}.wav").hardlink_to(long_talk)
    return path


def all_aborted(worker, job_id):
    events = worker.events(job_id)
    return events.count("aborted") == events.count("start") > 0


def test_a_file_that_is_no_media_fails_at_once(mill):
    assert mill.ending(mill.submit(mill.file(b"\0\1\2" * 999))) == ("unreadable_media", 1)


def test_a_file_that_crashes_its_decoder_fails_alone(mill, worker, path, short_talk):
    neighbour, job_id = mill.hold(worker, short_talk), mill.hold(worker, path)
    gate = mill.gate(job_id)
    for attempt in (1, 2):
        wait_until(lambda attempt=attempt: mill.service.info(job_id).attempts == attempt)
        decoder_of(worker, path).kill()
        gate.touch()
        wait_until(lambda: mill.service.info(job_id).status != "running")
        gate.unlink()
    assert mill.ending(job_id) == ("unreadable_media", 2)
    assert "crashed" in mill.service.result(job_id).error.message
    mill.let_go(neighbour)
    assert mill.ending(neighbour) == ("succeeded", 1)


def test_a_file_that_hangs_its_decoder_fails_alone(mill, worker, path, short_talk):
    job_id = mill.hold(worker, path)
    (decoder := decoder_of(worker, path)).suspend()
    mill.let_go(job_id)
    assert mill.ending(mill.submit(short_talk)) == ("succeeded", 1)
    assert mill.ending(job_id) == ("unreadable_media", 1)
    assert "hung" in mill.service.result(job_id).error.message
    wait_until(lambda: has_ended(decoder))


def test_cancel_stops_the_decoder_and_aborts_the_engines_requests(mill, worker, path):
    job_id, decoder = mill.hold(worker, path), decoder_of(worker, path)
    mill.service.cancel(job_id)
    wait_until(lambda: has_ended(decoder) and all_aborted(worker, job_id))
    assert mill.ending(job_id) == ("cancelled", 1)


def test_a_timeout_does_the_same(mill, worker, path, short_talk):
    mill.ending(mill.submit(short_talk))  # leaves a started decoder
    job_id, decoder = mill.hold(worker, path, timeout=4), decoder_of(worker, path)
    assert mill.ending(job_id) == ("timeout", 1)
    wait_until(lambda: has_ended(decoder) and all_aborted(worker, job_id))


def test_a_long_job_does_not_starve_short_ones(mill, worker, path, short_talk):
    job_id = mill.hold(worker, path)
    wait_until(lambda: len(worker.events(job_id)) >= 8)  # all the lanes that it may take
    shorts = [mill.submit(short_talk) for _ in range(3)]
    assert {mill.ending(short) for short in shorts} == {("succeeded", 1)}
    assert worker.events(job_id) == ["start"] * 8
    mill.service.cancel(job_id)
