"""`reelmill watch` as a process."""

import contextlib
import subprocess

import pytest
from msgspec.structs import replace

from tests.ingest.scene import Scene, start, work
from tests.servers import Redis, wait_until


@contextlib.contextmanager
def watching(scene, *flags):
    arguments = ["watch", scene.folder, "--to", scene.to, "--interval", 0.1, "--settle", 0.1]
    with start(scene.settings, *arguments, *flags, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def work_until(scene, output):
    wait_until(lambda: work(scene.service) is None or output in scene.outputs(), 90, output)


@pytest.mark.parametrize(("error", "status"), [(None, 0), ("no_audio", 1)])
def test_once_waits_for_the_outputs(local, error, status):
    local.drop("a.wav")
    with watching(local, "--once") as process:
        wait_until(lambda: work(local.service, error=error))
        assert process.wait(30) == status
    assert ("a.wav.error.json" if error else "a.wav.json") in local.outputs()
    with watching(local, "--once") as process:
        assert process.wait(30) == 0
    assert len(local.jobs()) == 1


def test_it_waits_on_a_full_queue(local):
    scene = Scene(replace(local.settings, max_queued=1), local.root)
    for name in "abc":
        scene.drop(f"{name}.wav")
    with watching(scene):
        for name in "abc":
            work_until(scene, f"{name}.wav.json")
    assert len(scene.jobs()) == 3


def test_it_rides_out_a_redis_restart_and_warns_of_eviction(local, tmp_path):
    with Redis(tmp_path, "--maxmemory-policy", "allkeys-lru") as redis:
        scene = Scene(replace(local.settings, redis_url=redis.url), local.root)
        with watching(scene) as process:
            scene.drop("a.wav")
            work_until(scene, "a.wav.json")
            redis.kill()
            scene.drop("b.wav")
            log = ""
            while "outage" not in log and process.poll() is None:
                log += process.stderr.readline()
            redis.start()
            work_until(scene, "b.wav.json")
            process.terminate()
            assert process.wait(30) == 0
        assert "noeviction" in log
        assert len(scene.jobs()) == 2


def test_it_rides_out_an_s3_outage(on_seaweedfs, seaweedfs):
    scene = on_seaweedfs
    scene.drop("a.wav")
    with watching(scene):
        wait_until(scene.jobs)
        seaweedfs.kill()
        try:
            work(scene.service)
            wait_until(lambda: any(d.tries for d in scene.jobs()[0].info.deliveries.values()))
        finally:
            seaweedfs.start()
        scene.drop("b.wav")
        work_until(scene, "b.wav.json")
        work_until(scene, "a.wav.json")
    assert len(scene.jobs()) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{root}/in --to {root}/in/", "must not be the watched folder"),
        ("{root}/in --to {root}", "must not be the watched folder"),
        ("{root}/missing --to {root}/out", "No such file"),
        ("s3://no-such-bucket/in/ --to {root}/out", "NoSuchBucket"),
        ("{root}/in --to s3://no-such-bucket/out", "NoSuchBucket"),
        ("{root}/in --to gs://bucket/out", "must be a folder or s3://"),
        ("{root}/in --to {root}/out --key same", "--key is not for watch"),
        ("{root}/in --to {root}/out --events jobs", "for a folder on S3"),
        ("s3://b/in --to {root}/out --events jobs", "the queue's URL"),
    ],
)
def test_a_wrong_call_says_why(local, s3_server, arguments, words):
    call = arguments.format(root=local.root).split()
    with start(local.settings, "watch", *call, stderr=subprocess.PIPE, text=True) as process:
        assert words in process.communicate(timeout=60)[1]
    assert process.returncode == 2
