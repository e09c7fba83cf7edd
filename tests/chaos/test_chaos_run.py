import msgspec
import pytest

from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.storage.s3 import s3_client
from tests.chaos.chaos_run import FAULTS, LEASE_SECONDS, NETWORK_FAULTS, ChaosRun
from tests.chaos.checker import Expectation, JobHistory, check
from tests.chaos.earlier_release import has_history
from tests.seaweedfs import SeaweedFS, using


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server, using(server):
        s3_client().create_bucket(Bucket="chaos")
        yield server


def chaos_run(folder, s3, without=None):
    return ChaosRun(folder, s3, f"s3://chaos/{new_id()}", seed=1, without=without)


def test_no_accepted_job_is_lost_or_committed_twice(tmp_path, s3):
    upgrade = ["upgrade"] if has_history() else []
    with chaos_run(tmp_path, s3) as chaos:
        outcome = chaos.run(400, [*FAULTS, *NETWORK_FAULTS, *upgrade])
    assert outcome.violations == {}
    assert outcome.endings.total() + outcome.not_kept == 400
    assert outcome.run_again and outcome.endings["cancelled"] and outcome.endings["failed"]


@pytest.mark.slow
def test_the_checker_fails_without_fencing(tmp_path, s3):
    with chaos_run(tmp_path, s3, without="fencing") as chaos:
        assert "committed twice" in chaos.run(150, ["freeze_worker"]).violations


@pytest.mark.slow
def test_the_checker_fails_without_reaping(tmp_path, s3):
    with chaos_run(tmp_path, s3, without="reaping") as chaos:
        assert "lost" in chaos.run(150, ["kill_worker"], stall_seconds=3 * LEASE_SECONDS).violations


def test_the_checker_sees_a_torn_result():
    whole = msgspec.msgpack.encode({"id": "a", "status": "succeeded", "text": "t", "metadata": {}})
    expectations = {"a": Expectation({}, "t", None)}
    histories = {"a": JobHistory(1, ["succeeded"], [("jobs/a/result-1.msgpack", 1)], "succeeded")}
    assert check(expectations, histories, lambda _: whole) == {}
    for data in (whole[:-1], None):
        assert check(expectations, histories, lambda _, data=data: data) == {"torn result": ["a"]}


def test_the_checker_excuses_only_a_job_that_was_accepted_during_a_failover():
    expectations = {
        "before": Expectation({}, "t", None),
        "during": Expectation({}, "t", None, in_failover=True),
        "kept": Expectation({}, "t", None, in_failover=True),
    }
    histories = {"kept": JobHistory(status="queued")}
    assert check(expectations, histories, lambda _: None) == {"lost": ["before", "kept"]}
