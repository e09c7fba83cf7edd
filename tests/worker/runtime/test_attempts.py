"""What costs a job an attempt, and what ends it."""

import functools
import hashlib
import http.server
import threading

import pytest

from reelmill.tasks.errors import InvalidSpec, JobNotFound
from reelmill.tasks.storage.s3 import s3_client
from tests.servers import wait_until
from tests.worker.runtime.mill import LEASE, Mill, logged

SOUND = f"sha256:{hashlib.sha256(b'sound').hexdigest()}"


@pytest.fixture(scope="module")
def mill(module_settings, s3_server):
    with Mill(module_settings, max_attempts=3, allow_networks="127.0.0.1/32") as mill:
        yield mill


@pytest.fixture(scope="module", autouse=True)
def worker(mill):
    return mill.worker()


def test_a_job_longer_than_its_lease_runs_once(mill, worker):
    job_id = mill.submit(fake={"seconds": 2.5 * LEASE})
    assert mill.ending(job_id) == ("succeeded", 1)
    assert worker.events(job_id) == ["start", "done"]


def test_a_passing_fault_is_retried_up_to_the_cap_and_retry_requeues_one_or_all(mill):
    lucky = mill.submit(fake={"crashes": 2})
    one, *others = [mill.submit(fake={"crashes": 3}) for _ in range(3)]
    assert mill.ending(lucky) == ("succeeded", 3)
    assert {mill.ending(job_id) for job_id in (one, *others)} == {("internal_error", 3)}
    mill.service.retry(one)
    assert mill.ending(one) == ("succeeded", 4)
    assert mill.service.statuses(others) == ["failed"] * 2
    failed = mill.service.counts()["failed"]
    assert mill.service.retry_failed() == failed
    assert {mill.ending(job_id) for job_id in others} == {("succeeded", 4)}
    assert mill.ending(lucky) == ("succeeded", 3)


def test_a_missing_input_fails_at_once(mill, bucket):
    assert mill.ending(mill.submit(mill.folder / "gone.wav")) == ("not_found", 1)
    assert mill.ending(mill.submit(f"s3://{bucket}/gone.wav")) == ("not_found", 1)


@pytest.mark.parametrize("share", [False, True])
def test_a_file_that_changes_under_its_job_fails_it(mill, worker, share):
    job_id = mill.hold(worker, path := mill.file(), share=share)
    path.write_bytes(b"other sound")
    mill.let_go(job_id)
    assert mill.ending(job_id) == ("input_changed", 1)


def test_a_file_that_is_only_touched_does_not(mill, worker):
    job_id = mill.hold(worker, path := mill.file())
    path.write_bytes(path.read_bytes())
    mill.let_go(job_id)
    assert mill.ending(job_id) == ("succeeded", 1)


def test_a_file_that_changed_while_its_job_waited_never_reaches_the_engine(mill, worker):
    path = mill.file()
    job_id = mill.submit(path, meanwhile=lambda: path.write_bytes(b"other sound"))
    assert mill.ending(job_id) == ("input_changed", 1)
    assert worker.events(job_id) == []


@pytest.mark.parametrize("versioned", [False, True])
def test_an_object_that_was_replaced_fails_its_job_unless_the_bucket_keeps_versions(
    mill, bucket, versioned
):
    def put(body):
        s3_client().put_object(Bucket=bucket, Key="a.wav", Body=body)

    if versioned:
        versioning = {"Status": "Enabled"}
        s3_client().put_bucket_versioning(Bucket=bucket, VersioningConfiguration=versioning)
    put(b"sound")
    job_id = mill.submit(f"s3://{bucket}/a.wav", meanwhile=lambda: put(b"other sound"))
    assert mill.ending(job_id) == ("succeeded" if versioned else "input_changed", 1)
    assert mill.service.result(job_id).text == (SOUND if versioned else "")


def test_a_url_is_fetched_whatever_the_case_of_its_scheme(mill):
    path = mill.file()
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        job_id = mill.submit(f"HTTP://127.0.0.1:{server.server_port}/{path.name}")
        assert mill.ending(job_id) == ("succeeded", 1)
    assert mill.service.result(job_id).text == SOUND


def test_an_upload_is_no_place_for_output(mill):
    with pytest.raises(InvalidSpec, match="output.to"):
        mill.submit(output={"to": "upload:x"})


def test_deleting_a_running_job_stops_it_and_leaves_nothing(mill, worker):
    job_id = mill.hold(worker, share=True, output={"to": str(mill.folder / "out")})
    assert mill.stored(job_id) == ["input"]
    mill.service.delete(job_id)
    wait_until(lambda: logged(worker, "job.stopped", job_id) and "aborted" in worker.events(job_id))
    with pytest.raises(JobNotFound):
        mill.service.info(job_id)
    assert mill.stored(job_id) == []
    assert not (mill.folder / "out").exists()
