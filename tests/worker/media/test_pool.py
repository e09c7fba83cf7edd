"""A decoder process outlives many files, and what it kept from one must not fail another."""

import resource
import sys

import numpy as np
import psutil
import pytest

from reelmill.tasks.errors import JobError, TransientError
from reelmill.worker.media import connection, decoder_process
from reelmill.worker.media.messages import DecodeRequest
from tests.recordings import speech, write_sound, write_video
from tests.worker.media.jobs import Job, collect, decoder_pool
from tests.worker.media.reading import LIMITS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads and sets Linux's limits")


def only_process(pool):
    (decoder,) = pool._idle
    return psutil.Process(decoder.process.pid)


def test_threads_descriptors_and_memory_stay_flat_over_thousands_of_files(tmp_path):
    stereo = np.stack([speech(44100)[20000:24000]] * 2)
    mp3 = Job.of(write_sound(tmp_path / "a.mp3", stereo, 44100, "libmp3lame"))
    wav = Job.of(write_sound(tmp_path / "a.wav", stereo, 44100))
    video = Job.of(write_video(tmp_path / "a.mp4", [np.zeros((48, 64, 3), np.uint8)] * 2))
    (tmp_path / "bad").write_bytes(bytes(range(256)))

    async def serve(pool, rounds):
        for _ in range(rounds):
            await collect(pool.read(mp3, "speech"))
            await collect(pool.read(wav, "sound"))
            await collect(pool.read(video, "frames", side=32))
            with pytest.raises(JobError):
                await collect(pool.read(Job.of(tmp_path / "bad"), "speech"))
        await collect(pool.read(wav, "contents"))  # by now the files before are released
        process = only_process(pool)
        return process.pid, process.num_threads(), process.num_fds(), process.memory_info().data

    with decoder_pool(1) as (run, pool, _):
        *before, descriptors_before, memory_before = run(serve(pool, 10))
        *after, descriptors_after, memory_after = run(serve(pool, 500))
    assert after == before
    assert descriptors_after <= descriptors_before + 1  # the last file may still be open
    assert memory_after < memory_before + 16 * 2**20


def test_a_limit_that_a_used_process_hits_is_retried_in_a_fresh_one(tmp_path):
    """The first windows come before the limit is hit, and must not come again."""
    path = write_sound(tmp_path / "a.flac", np.tile(speech(), 30), codec="flac")
    job = Job.of(path)

    async def starved(pool):
        process = only_process(pool)
        replies = []
        async for reply in pool.read(job, "speech"):
            if not replies:
                process.rlimit(resource.RLIMIT_DATA, (1, 1))
            replies.append(reply)
        return replies, process

    with decoder_pool(1) as (run, pool, _):
        run(collect(pool.read(job, "contents")))
        (*windows, end), used = run(starved(pool))
        assert only_process(pool).pid != used.pid
        *expected, expected_end = run(collect(pool.read(job, "speech")))
    assert [window.times[0] for window in windows] == [window.times[0] for window in expected]
    assert end == expected_end


def test_a_limit_that_a_fresh_process_hits_is_the_files_fault(tmp_path, monkeypatch):
    lowered = (
        "import av.subtitles.stream, reelmill.worker.media.decoder_process as d; d.MEMORY_CAP = 1\n"
    )
    first, rest = connection._MAIN.split("\n", 1)
    monkeypatch.setattr(connection, "_MAIN", f"{first}\n{lowered}{rest}")
    job = Job.of(write_sound(tmp_path / "a.flac", np.tile(speech(), 30), codec="flac"))
    with decoder_pool(1) as (run, pool, _), pytest.raises(JobError) as caught:
        run(collect(pool.read(job, "speech")))
    assert caught.value.code == "too_large" and not isinstance(caught.value, TransientError)
    assert not pool._idle


def test_our_own_value_error_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("reelmill.worker.media.cpu_front_end.mixed", lambda _: int("a bug"))
    path = bytes(write_sound(tmp_path / "a.wav", speech()))
    (failure,) = decoder_process.replies(DecodeRequest("speech", path, LIMITS), None, lambda: None)
    assert failure.code == "internal_error"
