"""Speech throughput on a GPU: in process, through the queue, and on vLLM's own native path.

`python -m benchmarks.speech [glm|qwen] [--in-process]`. GLM-ASR-Nano's or Qwen3-ASR-1.7B's shape
with random weights, 256 clips in flight. All sides get the same clips, sample at temperature 1,
write equally many tokens and cache nothing.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.rig import MEASURED, WARM_UP, rate_of, serving, steady_rate
from benchmarks.table import print_table
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import Sampling
from reelmill.worker.models.loading import load_models
from reelmill.worker.models.protocol import DecodeOptions
from tests import random_families, random_models
from tests.loopback import LOOPBACK_ONLY
from tests.recordings import RATE, some_speech, write_sound

IN_FLIGHT = 256
CASES = [(29.9, 100), (7.0, 25)]  # seconds of a clip, tokens written for it
FAMILIES = {
    "glm": ("GLM-ASR-Nano", random_models.glm_asr),
    "qwen": ("Qwen3-ASR-1.7B", random_families.qwen3_asr),
}
SHARE = 0.23  # of the GPU, for each of the three
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "no_repeat_ngram": 6}


def clips_of(seconds):
    sound = some_speech()
    length = int(seconds * RATE)
    starts = np.linspace(0, len(sound) - length, IN_FLIGHT).astype(int)
    return [sound[start : start + length] for start in starts]


async def in_process(transcribe, clips):
    supply = itertools.cycle(clips)
    done = 0
    stopping = False

    async def send_clips():
        nonlocal done
        while not stopping:
            await transcribe(next(supply))
            done += 1

    await asyncio.gather(*map(transcribe, clips[:40]))  # compiles whatever is compiled on first use
    async with asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(send_clips())
        figures = await rate_of(lambda: done)
        stopping = True
    return figures


async def through_the_queue(client, clips, tokens, expected, folder):
    paths = await asyncio.gather(
        *(
            asyncio.to_thread(write_sound, folder / f"{n}.mp3", clip, codec="libmp3lame")
            for n, clip in enumerate(clips)
        )
    )
    options = {"max_tokens": tokens, "temperature": 1}
    timings = client.submit_many(paths[:40], **options).results(timeout=120)[-1].timings
    assert "generate" in timings
    count = int(expected * 1.2 * (WARM_UP + MEASURED)) + 4 * IN_FLIGHT
    paths = itertools.islice(itertools.cycle(paths), count)
    return await steady_rate(client.submit_many(paths, **options))


def start_peer(model, cache_bytes):
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    arguments = AsyncEngineArgs(
        model=str(model), dtype="bfloat16", max_model_len=2048, max_num_seqs=IN_FLIGHT,
        max_num_batched_tokens=16384, kv_cache_memory_bytes=cache_bytes,
        gpu_memory_utilization=SHARE,
        enable_prefix_caching=False, mm_processor_cache_gb=0, limit_mm_per_prompt={"audio": 1},
        renderer_num_workers=4, disable_log_stats=True,
    )  # fmt: skip
    return AsyncLLM.from_engine_args(arguments)


def peer_call(peer, model, tokens):
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    ids = model.prompt(torch.zeros(1, 1), model.instruction(None, ())).ids
    names = itertools.count()
    params = SamplingParams(
        max_tokens=tokens, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY
    )

    async def transcribe(clip):
        prompt = {"prompt_token_ids": ids, "multi_modal_data": {"audio": (clip, RATE)}}
        (rendered,) = await peer.renderer.render_cmpl_async([prompt])
        async for _ in peer.generate(rendered, params.clone(), f"{tokens}-{next(names)}"):
            pass

    return transcribe


def our_call(model, tokens, **penalties):
    sampling = Sampling(max_tokens=tokens, temperature=1, **penalties)
    options = DecodeOptions(None, (), None, sampling, False, lambda _: contextlib.nullcontext())
    return lambda clip: model.transcribe(clip, options)


def floor(model, seconds, tokens):
    """Audio seconds a second if arithmetic and memory traffic ran at this GPU's measured peaks."""
    from benchmarks.kernels import bandwidth, microseconds

    square = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    arithmetic = 2 * 8192**3 / microseconds(lambda: square @ square)
    silence = [np.zeros(int(seconds * RATE), np.float32)]
    with FlopCounterMode(display=False) as counter, torch.inference_mode():
        (embeds,) = model.encoder(silence)
        if hasattr(model.encoder, "tower"):  # the counter cannot see into a CUDA graph
            model.encoder.tower(model.encoder.features(silence).to(model.dtype))
    size = model.footprint()
    rows = len(embeds)
    work = counter.get_total_flops() + rows * size.engine_bytes
    traffic = tokens * (
        size.engine_bytes / IN_FLIGHT
        + (rows + tokens / 2) * size.sequence_cache_bytes / model.context_length
    )
    return 1e6 * seconds / (work / arithmetic + traffic / bandwidth())


async def main(family, queue, folder, stack):
    os.environ.update(LOOPBACK_ONLY, VLLM_WORKER_MULTIPROC_METHOD="spawn")
    (shape, write_checkpoint) = FAMILIES[family]
    default_threads = torch.get_num_threads()
    checkpoint = write_checkpoint(folder / "model", full=True)
    changes = {"speech_model": str(checkpoint), "tasks": "transcribe", "gpu_share": SHARE}
    peer_cache = int((SHARE - 0.1) * torch.cuda.mem_get_info()[1])
    starting_peer = asyncio.get_running_loop().run_in_executor(
        None, start_peer, checkpoint, peer_cache
    )
    if queue:
        client, worker = stack.enter_context(serving(wait=False, **changes))
    ours = (await load_models(Settings(home=str(folder), **changes), {"transcribe"})).speech[0]
    peer = await starting_peer
    if queue:
        worker.await_ready()

    gc.freeze()  # as a worker does, and vLLM's server
    rows = []
    our_interval = sys.getswitchinterval()
    our_threads = torch.get_num_threads()
    for seconds, tokens in CASES:
        clips = clips_of(seconds)
        sys.setswitchinterval(our_interval)
        torch.set_num_threads(our_threads)
        sides = {"Reelmill, in process": await in_process(our_call(ours, tokens), clips)}
        best = sides["Reelmill, in process"][0]
        if queue and tokens == 100:
            sides["Reelmill, in process, with penalties"] = await in_process(
                our_call(ours, tokens, **PENALTIES), clips
            )
        print(seconds, sides, flush=True)
        sys.setswitchinterval(0.005)  # the defaults, which the peer would run with
        torch.set_num_threads(default_threads)
        sides["vLLM, native"] = await in_process(peer_call(peer, ours, tokens), clips)
        if queue:
            sides["Reelmill, MP3 files through the queue"] = await through_the_queue(
                client, clips, tokens, best, folder
            )
        print(seconds, sides, flush=True)
        length = f"{seconds:.0f} s"
        native = sides["vLLM, native"][0]
        for name, (rate, busy) in sides.items():
            rows.append([length, name, rate * seconds, rate / native, rate / best, busy])
    rows += [[f"{s:.0f} s", "the GPU's limit", floor(ours, s, n), "", "", ""] for s, n in CASES]
    machine = f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores"
    title = f"{machine}, {shape}'s shape, random weights"
    print_table(title, ["clips", "", "audio s/s", "of vLLM", "of in process", "GPU busy %"], rows)
    peer.shutdown()
    await ours.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("family", nargs="?", choices=FAMILIES, default="glm")
    parser.add_argument("--in-process", action="store_true", help="leave out the queue")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        asyncio.run(main(given.family, not given.in_process, Path(name), stack))
