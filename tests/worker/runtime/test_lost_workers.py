import signal
import subprocess

import pytest

from reelmill.tasks.storage.s3 import s3_client
from tests.servers import wait_until
from tests.worker.runtime.mill import decoder_of, has_ended, logged


def test_a_killed_workers_job_runs_elsewhere(mill):
    job_id = mill.hold(first := mill.worker())
    second = mill.worker()
    first.kill()
    mill.let_go(job_id)
    assert mill.ending(job_id) == ("succeeded", 2)
    assert second.events(job_id) == ["start", "done"]


def test_a_frozen_workers_job_runs_elsewhere_and_it_overwrites_nothing_on_waking(mill_with, bucket):
    mill = mill_with(store=f"s3://{bucket}/store")
    s3_client().put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    job_id = mill.hold(sleeper := mill.worker(), output={"to": f"s3://{bucket}/out"})
    sleeper.signal(signal.SIGSTOP)
    mill.let_go(job_id)
    mill.worker()
    wait_until(lambda: mill.service.info(job_id).deliveries["output"].status == "delivered")

    def state():
        versions = s3_client().list_object_versions(Bucket=bucket)["Versions"]
        shared = [(v["Key"], v["VersionId"]) for v in versions if "result-1" not in v["Key"]]
        return mill.service.record(job_id), mill.service.result(job_id), shared

    before = state()
    sleeper.signal(signal.SIGCONT)
    wait_until(lambda: logged(sleeper, "job.fenced") or logged(sleeper, "job.stopped"))
    sleeper.signal(signal.SIGTERM)
    assert sleeper.process.wait(30) == 0
    assert state() == before
    assert before[0].result_key.endswith("result-2.msgpack")


@pytest.mark.parametrize(("revision", "reused"), [("fake", 2), ("newer", 0)])
def test_a_job_resumes_from_its_finished_windows_if_the_model_is_the_same(
    mill, talk, revision, reused
):
    first = mill.worker(decoding=True)
    job_id = mill.hold(first, talk, fake={"ungated": 2})
    wait_until(lambda: sum("/." not in key for key in mill.stored(job_id)) == 2)
    first.kill()
    mill.let_go(job_id)
    second = mill.worker(decoding=True, environment={"REELMILL_TEST_REVISION": revision})
    unbroken = mill.submit(talk)
    assert (mill.ending(job_id), mill.ending(unbroken)) == (("succeeded", 2), ("succeeded", 1))
    result, whole = mill.service.result(job_id), mill.service.result(unbroken)
    assert (result.segments, result.usage) == (whole.segments, whole.usage)
    assert second.events(job_id).count("start") == whole.usage.windows - reused > 0


def test_no_decoder_outlives_a_killed_worker_even_if_it_hangs(mill, long_talk, tmp_path):
    worker = mill.worker(decoding=True)
    (other := tmp_path / "other.wav").hardlink_to(long_talk)
    mill.hold(worker, long_talk), mill.hold(worker, other)
    busy, hung = decoder_of(worker, long_talk), decoder_of(worker, other)
    # As under a shell script. Else the system itself hangs up on the orphaned group.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=worker.process.pid):
        hung.suspend()
        worker.signal(signal.SIGKILL)
        wait_until(lambda: has_ended(busy) and has_ended(hung), 10, "the decoders' end")


def test_a_dead_workers_scratch_files_go_but_a_living_ones_stay(mill, bucket):
    s3_client().put_object(Bucket=bucket, Key="a.wav", Body=b"sound")

    def downloads():
        return set((mill.folder / "scratch").glob("*/*"))

    job_id = mill.hold(first := mill.worker(), f"s3://{bucket}/a.wav")
    (download,) = downloads()
    mill.worker()
    assert download.exists()
    first.kill()
    mill.let_go(job_id)
    mill.worker()
    assert mill.ending(job_id) == ("succeeded", 2)
    assert downloads() == set()
