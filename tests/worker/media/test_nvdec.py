"""Decoding on the GPU gives the CPU's frames, and a failure there loses none.

Without a GPU, the same processes and threads decode in software.
"""

import asyncio
import contextlib
import logging
import signal

import numpy as np
import psutil
import pytest

from reelmill.worker.media import connection
from reelmill.worker.media.nvdec_pool import STREAMS_PER_PROCESS
from tests.needs import has_cuda
from tests.recordings import still_scene, write_video
from tests.servers import wait_until
from tests.worker.media.jobs import Job, collect, decoder_pool

EVENTS = [0, 30, 31, 100, 101]  # the frames that are no repeats
OPTIONS = {"side": 64, "skip_repeats": True}
IN_SOFTWARE = "import reelmill.worker.media.nvdec as n; n.open_options = n.hold_context = dict"


def room(path, **options):
    frames = list(still_scene(10, grain=3)) * 14
    for number in (30, 100):
        frames[number] = frames[number].copy()
        frames[number][100:120, 200:220] = 255
    return write_video(path, frames, 1, crf="16", **options)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return room(tmp_path_factory.mktemp("nvdec") / "room.mp4", preset="ultrafast")


@pytest.fixture(params=["software", pytest.param("nvdec", marks=pytest.mark.gpu)])
def decoders(request, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    if request.param == "software":
        first, rest = connection._MAIN.split("\n", 1)
        monkeypatch.setattr(connection, "_MAIN", f"{first}\n{IN_SOFTWARE}\n{rest}")
    with decoder_pool(2, "cuda", decoder_stall_seconds=10) as (run, pool, _):
        yield run, pool


def nvdec_processes():
    children = psutil.Process().children()
    running = [each for each in children if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in running if "reelmill.worker.media.nvdec_process" in each.cmdline()]


def by_time(replies):
    """All times, the pixels of the frames that are no repeats, and the end."""
    *messages, end = replies
    pixels = {}
    for message in messages:
        new = np.array(message.times)[~np.array(message.repeats)]
        pixels |= zip(new.tolist(), map(np.ndarray.tobytes, message.pixels), strict=True)
    return [time for message in messages for time in message.times], pixels, end


def on_both(decoders, job, **options):
    run, pool = decoders
    found = by_time(run(collect(pool.read_frames(job, **OPTIONS, **options))))
    return found, by_time(run(collect(pool.read(job, "frames", **OPTIONS, **options))))


def test_the_frames_are_the_cpus_and_one_second_events_stay(decoders, video, caplog):
    found, expected = on_both(decoders, Job.of(video))
    assert found == expected and list(found[1]) == EVENTS
    found, expected = on_both(decoders, Job.of(video, start=20), fps=0.2)
    assert found == expected
    assert len(nvdec_processes()) == 1 and "nvdec" not in caplog.text


def full_range(stream):
    stream.pix_fmt = "yuvj420p"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b-frames.mp4", {"g": "20"}),
        ("camera.ts", {"prepare": full_range}),
        ("hevc.mkv", {"codec": "libx265", "preset": "ultrafast"}),
        ("phone.mov", {"prepare": lambda stream: stream.set_display_rotation(90)}),
    ],
)
def test_other_encodings_give_the_cpus_frames(tmp_path, caplog, name, options):
    caplog.set_level(logging.INFO)
    job = Job.of(room(tmp_path / name, **options))
    with decoder_pool(2, "cuda") as (run, pool, _):
        for fps in (1, 0.02):
            found, expected = on_both((run, pool), job, fps=fps)
            assert found == expected
        assert nvdec_processes() and "nvdec" not in caplog.text


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_cpu_decoder_goes_on_where_the_process_failed(decoders, video, caplog, fault):
    run, pool = decoders

    async def interrupted():
        replies = []
        async for reply in pool.read_frames(Job.of(video), **OPTIONS):
            if not replies:
                pool._nvdec._stall_seconds = 0.5
                nvdec_processes()[0].send_signal(fault)
            replies.append(reply)
        pool._nvdec._stall_seconds = 10
        return replies

    times, pixels, end = by_time(run(interrupted()))
    assert times == list(range(140)) and end.seconds == 140 and not end.warnings
    assert set(EVENTS) <= set(pixels) and "nvdec.fell_back" in caplog.text

    caplog.clear()
    run(collect(pool.read_frames(Job.of(video), fps=0.5, **OPTIONS)))
    assert len(nvdec_processes()) == 1 and "nvdec" not in caplog.text


def test_a_damaged_file_gets_the_cpus_warning(decoders, video, tmp_path):
    data = bytearray(video.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300_000] = bytes(300_000)
    (tmp_path / "damaged.mp4").write_bytes(data)
    (times, _, end), (cpu_times, _, cpu_end) = on_both(decoders, Job.of(tmp_path / "damaged.mp4"))
    assert times == cpu_times and end == cpu_end and "Damaged" in end.warnings[0]


def test_processes_start_as_needed_and_abandoned_files_leave_nothing(decoders, video):
    run, pool = decoders

    async def open_and_abandon(count):
        async with contextlib.AsyncExitStack() as stack:
            files = [pool.read_frames(Job.of(video), fps=0.2, **OPTIONS) for _ in range(count)]
            for each in files:
                stack.push_async_callback(each.aclose)
            await asyncio.gather(*map(anext, files))
        await asyncio.sleep(0)

    def is_idle(process):
        return not process.open_files() and len(process.net_connections("unix")) <= 2

    run(open_and_abandon(STREAMS_PER_PROCESS + 1))
    processes = nvdec_processes()
    assert len(processes) == 2
    wait_until(lambda: all(map(is_idle, processes)), 30, "the threads' end")


def test_light_video_and_explicit_rates_stay_on_the_cpu(decoders, video):
    run, pool = decoders
    run(collect(pool.read_frames(Job.of(video, end=5), **OPTIONS)))
    run(collect(pool.read_frames(Job.of(video), side=64)))
    assert not nvdec_processes()


@pytest.mark.skipif(has_cuda(), reason="needs a machine without NVDEC")
def test_without_the_drivers_library_the_cpu_decodes_and_the_log_says_why(video, caplog):
    caplog.set_level("WARNING")
    with decoder_pool(2, "cuda") as (run, pool, _):
        for _ in range(2):
            assert (
                list(by_time(run(collect(pool.read_frames(Job.of(video), **OPTIONS))))[1]) == EVENTS
            )
    (record,) = caplog.records
    assert record.message == "nvdec.unavailable" and "libnvcuvid" in record.reason
