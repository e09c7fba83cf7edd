import msgspec
import pytest

from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.storage.s3 import s3_client
from tests.chaos.checker import Promise, Story, check
from tests.chaos.storm import FAULTS, LEASE, Storm
from tests.seaweedfs import SeaweedFS, using


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server, using(server):
        s3_client().create_bucket(Bucket="chaos")
        yield server


def storm(folder, s3, without=None):
    return Storm(folder, s3, f"s3://chaos/{new_id()}", seed=1, without=without)


def test_no_accepted_job_is_lost_or_committed_twice(tmp_path, s3):
    with storm(tmp_path, s3) as weather:
        outcome = weather.run(400, FAULTS)
    assert outcome.violations == {}
    assert outcome.endings.total() == 400
    assert outcome.run_again and outcome.endings["cancelled"] and outcome.endings["failed"]


def test_the_checker_fails_without_fencing(tmp_path, s3):
    with storm(tmp_path, s3, without="fencing") as weather:
        assert "committed twice" in weather.run(150, ["freeze_worker"]).violations


def test_the_checker_fails_without_reaping(tmp_path, s3):
    with storm(tmp_path, s3, without="reaping") as weather:
        assert "lost" in weather.run(150, ["kill_worker"], stall_seconds=3 * LEASE).violations


def test_the_checker_sees_a_torn_result():
    whole = msgspec.msgpack.encode({"id": "a", "status": "succeeded", "text": "t", "metadata": {}})
    promises = {"a": Promise({}, "t", None)}
    stories = {"a": Story(1, ["succeeded"], [("jobs/a/result-1.msgpack", 1)], "succeeded")}
    assert check(promises, stories, lambda _: whole) == {}
    for data in (whole[:-1], None):
        assert check(promises, stories, lambda _, data=data: data) == {"torn result": ["a"]}
