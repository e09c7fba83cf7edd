"""What pruning buys end to end, and how a job scales to a million tokens.

`python -m benchmarks.video`. On a GPU: SmolVLM2-2.2B's shape with random weights. On a CPU:
SmolVLM2-256M with real weights, and no million tokens. Jobs go from H.264 files through the queue
to stored results, and the media cache is switched off.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.rig import gpu_busy, peak_gpu_memory, peak_memory, serving, steady_rate
from benchmarks.table import print_table
from tests import random_models
from tests.needs import MEDIA
from tests.recordings import SAMPLES, join_videos, read_frames, still_scene, write_video

QUESTION = {"prompt": "What happens in this video?", "max_tokens": 8}
GPU_CLIP_SECONDS = 64  # which is also its number of sampled frames
MODES = [(0, "embeddings"), (0.5, "embeddings"), (0.5, "pixels"), (0.75, "pixels")]


def footage(path, seconds, fps):
    source = next(MEDIA.glob("video/dog-fetch.mp4"), SAMPLES / "garden.mp4")
    frames = read_frames(source)[:: 30 // fps]
    return write_video(
        path, itertools.islice(itertools.cycle(frames), seconds * fps), fps, g=str(2 * fps)
    )


def seconds_per_job(client, path, jobs, **options):
    began = time.perf_counter()
    results = [
        job.result(timeout=900) for job in client.submit_many([path] * jobs, **QUESTION, **options)
    ]
    return (time.perf_counter() - began) / jobs, results[-1]


def throughput_on_gpu(client, path, options):
    jobs, busy = asyncio.run(steady_rate(client.submit_many([path] * 2000, **QUESTION, **options)))
    return jobs * GPU_CLIP_SECONDS, busy


def throughput_on_cpu(client, path, all_options):
    """The modes alternate and each reports its median, since a shared machine's speed drifts."""
    rounds = [[seconds_per_job(client, path, 1, **each) for each in all_options] for _ in range(3)]
    return [
        (statistics.median(result.usage.frames_sampled / seconds for seconds, result in runs), "")
        for runs in zip(*rounds, strict=True)
    ]


def pruning_rows(client, path, gpu):
    modes = [{"prune": rate, "prune_by": by} for rate, by in MODES]
    found = (
        [throughput_on_gpu(client, path, m) for m in modes]
        if gpu
        else throughput_on_cpu(client, path, modes)
    )
    return [
        [f"{by}, {rate}" if rate else "none", frames, frames / found[0][0], busy]
        for (rate, by), (frames, busy) in zip(MODES, found, strict=True)
    ]


def still_rows(client, path, gpu):
    """On a GPU, as many jobs as take over 30 s."""
    rows = []
    for prune, jobs in ((0, 20), ("auto", 240)):
        with gpu_busy() if gpu else contextlib.nullcontext([""]) as busy:
            seconds, result = seconds_per_job(client, path, jobs if gpu else 1, prune=prune)
        speed_up = (rows[0][1] if rows else seconds) / seconds
        usage = result.usage
        rows.append([prune or "none", seconds, speed_up, *busy, usage.visual_tokens_encoded])
    return rows


def length_rows(client, worker, paths):
    rows = []
    for path in paths:
        with peak_memory(worker) as host, peak_gpu_memory() as device:
            seconds, result = seconds_per_job(client, path, 1, prune=0)
        tokens = result.usage.visual_tokens_kept
        rows.append(
            [
                f"{tokens:,}",
                result.usage.windows,
                seconds,
                1e6 * seconds / tokens,
                host[0],
                device[0],
            ]
        )
    return rows


def main(folder):
    gpu = torch.cuda.is_available()
    changes = {"memory_bytes": 0}
    if gpu:
        changes["vision_model"] = str(random_models.smolvlm(folder / "smolvlm", full=True))
        changes["speech_model"] = str(random_models.glm_asr(folder / "glm"))
    where = f"{torch.cuda.get_device_name()}, random weights" if gpu else "CPU, real weights"
    changes["vllm_args"] = json.dumps({"enable_prefix_caching": False})
    with (
        serving(wait=False, **changes) as (client, worker),
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        still_future = pool.submit(
            write_video, folder / "room.mp4", still_scene(600 if gpu else 64), 1
        )
        clip = footage(folder / "clip.mp4", GPU_CLIP_SECONDS if gpu else 16, fps=30)
        if gpu:
            piece = footage(folder / "piece.mp4", 124, fps=1)
            long_videos = [
                join_videos(folder / f"{times}.mp4", [piece] * times) for times in (10, 100)
            ]
        still = still_future.result()
        worker.await_ready()
        seconds_per_job(client, clip, 24 if gpu else 1, end=None if gpu else 2)
        if gpu:
            headings = ["tokens", "windows", "seconds", "µs a token", "host MiB", "GPU MiB"]
            print_table(
                f"One long job, unpruned: {where}",
                headings,
                length_rows(client, worker, long_videos),
            )
        headings = ["pruning", "seconds a job", "speed-up", "GPU busy %", "tokens encoded"]
        print_table(
            f"A still room with sensor noise: {where}",
            headings,
            still_rows(client, still, gpu),
        )
        headings = ["pruning", "frames/s", "speed-up", "GPU busy %"]
        print_table(
            f"Moving footage at 30 frames a second: {where}",
            headings,
            pruning_rows(client, clip, gpu),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
