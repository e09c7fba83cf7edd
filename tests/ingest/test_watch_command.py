"""`reelmill watch` as a process."""

import contextlib
import subprocess

import pytest
from msgspec.structs import replace

from tests.ingest.drop_folder import DropFolder, finish_queued, start_command
from tests.servers import Redis, wait_until


@contextlib.contextmanager
def watching(drop_folder, *flags):
    arguments = [
        "watch",
        drop_folder.folder,
        "--to",
        drop_folder.to,
        "--interval",
        0.1,
        "--settle",
        0.1,
    ]
    with start_command(
        drop_folder.settings, *arguments, *flags, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish_jobs_until(drop_folder, output):
    wait_until(
        lambda: finish_queued(drop_folder.service) is None or output in drop_folder.outputs(),
        90,
        output,
    )


@pytest.mark.parametrize(("error", "status"), [(None, 0), ("no_audio", 1)])
def test_once_waits_for_the_outputs(local, error, status):
    local.drop("a.wav")
    with watching(local, "--once") as process:
        wait_until(lambda: finish_queued(local.service, error=error))
        assert process.wait(30) == status
    assert ("a.wav.error.json" if error else "a.wav.json") in local.outputs()
    with watching(local, "--once") as process:
        assert process.wait(30) == 0
    assert len(local.jobs()) == 1


def test_it_waits_on_a_full_queue(local):
    drop_folder = DropFolder(replace(local.settings, max_queued=1), local.root)
    for name in "abc":
        drop_folder.drop(f"{name}.wav")
    with watching(drop_folder):
        for name in "abc":
            finish_jobs_until(drop_folder, f"{name}.wav.json")
    assert len(drop_folder.jobs()) == 3


def test_it_survives_a_redis_restart_and_warns_of_eviction(local, tmp_path):
    with Redis(tmp_path, "--maxmemory-policy", "allkeys-lru") as redis:
        drop_folder = DropFolder(replace(local.settings, redis_url=redis.url), local.root)
        with watching(drop_folder) as process:
            drop_folder.drop("a.wav")
            finish_jobs_until(drop_folder, "a.wav.json")
            redis.kill()
            drop_folder.drop("b.wav")
            log = ""
            while "outage" not in log and process.poll() is None:
                log += process.stderr.readline()
            redis.start()
            finish_jobs_until(drop_folder, "b.wav.json")
            process.terminate()
            assert process.wait(30) == 0
        assert "noeviction" in log
        assert len(drop_folder.jobs()) == 2


def test_it_survives_an_s3_outage(on_seaweedfs, seaweedfs):
    drop_folder = on_seaweedfs
    drop_folder.drop("a.wav")
    with watching(drop_folder):
        wait_until(drop_folder.jobs)
        seaweedfs.kill()
        try:
            finish_queued(drop_folder.service)
            wait_until(lambda: any(d.tries for d in drop_folder.jobs()[0].info.deliveries.values()))
        finally:
            seaweedfs.start()
        drop_folder.drop("b.wav")
        finish_jobs_until(drop_folder, "b.wav.json")
        finish_jobs_until(drop_folder, "a.wav.json")
    assert len(drop_folder.jobs()) == 2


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
    with start_command(
        local.settings, "watch", *call, stderr=subprocess.PIPE, text=True
    ) as process:
        assert words in process.communicate(timeout=60)[1]
    assert process.returncode == 2
