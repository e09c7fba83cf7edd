"""A worker's peak memory under long and large inputs: `python -m benchmarks.memory`.

Decoding and voice detection are real. The speech model is the tests' fake one, and the vision
model a tiny one with random weights that takes frames of 512 pixels.
"""

import functools
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil

from benchmarks.rig import peak_memory, serving
from benchmarks.table import print_table
from tests import random_models
from tests.recordings import RATE, join_videos, some_speech, still_scene, write_sound, write_video
from tests.workers import FakeWorker


def timed(client, worker, inputs, **options):
    began = time.perf_counter()
    with peak_memory(worker) as peak:
        results = [job.result() for job in client.submit_many(inputs, **options)]
    return results, time.perf_counter() - began, peak[0]


def cpu_seconds(worker):
    root = psutil.Process(worker.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


def long_sound(folder):
    five_minutes = np.resize(some_speech(), 300 * RATE)
    piece = write_sound(folder / "piece.aac", five_minutes, codec="aac").read_bytes()
    rows = []
    for hours in (1, 10):
        (folder / "long.aac").write_bytes(piece * 12 * hours)
        with serving(functools.partial(FakeWorker, decoding=True)) as (client, worker):
            before = cpu_seconds(worker)
            (result,), _, peak = timed(client, worker, [folder / "long.aac"])
            seconds = cpu_seconds(worker) - before
        rows.append([hours, result.usage.windows, seconds, seconds / hours, peak])
    print_table("One recording", ["hours", "windows", "CPU s", "CPU s an hour", "peak MiB"], rows)


def large_videos(folder):
    frame = av.VideoFrame.from_ndarray(next(still_scene(1, grain=0)), "rgb24")
    piece = write_video(folder / "piece.mp4", [frame.reformat(1920, 1080, "yuv420p")] * 12, 1)
    path = join_videos(folder / "large.mp4", [piece] * 6)
    models = {
        "speech_model": str(random_models.glm_asr(folder / "glm")),
        "vision_model": str(random_models.smolvlm(folder / "smolvlm", side=512)),
    }
    with serving(concurrency=64, memory_bytes=0, **models) as (client, worker):
        options = {"prompt": "What is shown?", "max_tokens": 2}
        rows = [[n, *timed(client, worker, [path] * n, **options)[1:]] for n in (1, 64)]
    print_table(
        "Videos of 72 frames at 1080p, all at once", ["videos", "seconds", "peak MiB"], rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        long_sound(Path(name))
        large_videos(Path(name))
