"""Speech on a GPU with real weights and real speech: `python -m benchmarks.gpu_speech`.

One worker with the default speech models serves every row that goes through the queue. It holds
Parakeet alone if no part needs Whisper. The peer of `words` and `speakers` is the same job without.
"""

import argparse
import asyncio
import contextlib
import gc
import os
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.gpu_speech import measure, peers, recordings
from benchmarks.rig import MEASURED, serving
from benchmarks.table import print_table
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import Sampling
from reelmill.worker.models.defaults import ENGLISH_MODEL, MULTILINGUAL_MODEL
from reelmill.worker.models.loading import load_models
from reelmill.worker.models.protocol import DecodeOptions
from tests.loopback import LOOPBACK_ONLY
from tests.needs import need_model, need_speaker_model
from tests.recordings import RATE, public_speech

PARAKEET_PARTS = ["samples", "mono", "stereo", "words", "speakers", "start"]
WHISPER_PARTS = ["auto", "hour", "whisper", "vllm", "errors"]
PARTS = PARAKEET_PARTS + WHISPER_PARTS
OPTIONS = {"words": {"words": True}, "speakers": {"speakers": "auto"}}  # by part
FILES = 6  # of each format
FILE_SECONDS = 600
WINDOWS = 512  # in flight
PEER_BATCHES = (64, 128, 256)
DEVICE = "cuda"
PLAIN = DecodeOptions(None, (), None, Sampling(), False, lambda _: contextlib.nullcontext())


def start_seconds():
    """Of a worker with Parakeet alone, once its kernels have been compiled."""
    started = time.perf_counter()
    with serving(speech_model=ENGLISH_MODEL, tasks="transcribe"):
        return time.perf_counter() - started


async def parakeet_from_samples(model, peer, seconds):
    windows = recordings.mixed_windows(WINDOWS)
    lengths = [len(window) / RATE for window in windows]
    ours = await measure.in_process(
        lambda window: model.transcribe(window, PLAIN), windows, lengths, WINDOWS, seconds
    )
    with _default_interpreter():
        peer.transcribe(windows[:8])
        by_threads = {}
        for threads in (4, os.cpu_count()):
            torch.set_num_threads(threads)
            by_threads[threads] = peer.rate(windows[: WINDOWS // 4], PEER_BATCHES[0])
        torch.set_num_threads(max(by_threads, key=by_threads.get))
        by_batch = {batch: peer.rate(windows, batch) for batch in PEER_BATCHES}
    torch.cuda.empty_cache()  # its large batches would leave a second worker no room
    print("transformers by threads and by batch:", by_threads, by_batch, flush=True)
    return ours, max(by_batch.values())


async def vllm_rates(peer, seconds):
    """At its better number of threads, and then with its features computed beforehand."""
    sound, _ = recordings.joined(range(len(recordings.clips())))
    length = 28 * RATE
    windows = [sound[start:][:length] for start in range(0, len(sound) - length, 5 * RATE)]
    lengths = [length / RATE] * len(windows)
    rendered = await asyncio.gather(*map(peer.render, windows))
    bound = await measure.in_process(peer.generate, rendered, lengths, WINDOWS // 2, seconds / 4)
    rates = {}
    with _default_interpreter():
        for threads in (1, 4):
            torch.set_num_threads(threads)
            rates[threads] = await measure.in_process(
                peer.transcribe, windows, lengths, WINDOWS // 2, seconds / 3
            )
    print("vLLM by threads:", rates, flush=True)
    return max(rates.values()), bound


def word_error_rows(client, references, folder):
    """`references` holds transformers' texts for each model, clip by clip."""
    rows = public_speech("librispeech")
    truths = [row["text"] for row in rows]
    paths, texts = recordings.write_joined(folder)
    for model, expected in references.items():
        options = {"model": model, "language": "en"}
        singly = client.submit_many([row["path"] for row in rows], **options).results(timeout=120)
        joined = client.submit_many(paths, **options).results(timeout=120)
        each = [
            measure.word_errors([text], [result])
            for text, result in zip(texts, joined, strict=True)
        ]
        errors = [(truths, expected), (truths, singly), (texts, joined)]
        yield [model, *(measure.word_errors(*pair) for pair in errors), each]


@contextlib.contextmanager
def _default_interpreter():
    """Undoes what a worker sets for itself, for the time that a peer runs."""
    interval = sys.getswitchinterval()
    threads = torch.get_num_threads()
    sys.setswitchinterval(0.005)
    yield
    sys.setswitchinterval(interval)
    torch.set_num_threads(threads)


async def main(parts, seconds, folder, stack):
    os.environ.update(LOOPBACK_ONLY, VLLM_WORKER_MULTIPROC_METHOD="spawn")
    parakeet = need_model(ENGLISH_MODEL)
    whisper = need_model(MULTILINGUAL_MODEL) if set(parts) & set(WHISPER_PARTS) else None
    models = ["auto", MULTILINGUAL_MODEL] if whisper else [ENGLISH_MODEL]
    speakers = {"speaker_model": need_speaker_model()} if "speakers" in parts else {}

    # Everything starts side by side, and nothing is timed until all is ready.
    client, worker = stack.enter_context(
        serving(wait=False, speech_model=models[0], tasks="transcribe", gpu_share=0.5, **speakers)
    )
    pool = stack.enter_context(recordings.process_pool())
    writing = {
        layout: [
            pool.submit(recordings.write_mp3, folder, layout, FILE_SECONDS, n) for n in range(FILES)
        ]
        for layout in recordings.FORMATS
    }
    if "samples" in parts or "errors" in parts:
        settings = Settings(home=str(folder), speech_model=ENGLISH_MODEL)
        (ours,) = (await load_models(settings, {"transcribe"})).speech
        transformers_parakeet = peers.TransformersParakeet(parakeet, DEVICE, ours.dtype)
    if "vllm" in parts:
        starting = asyncio.create_task(
            asyncio.to_thread(peers.VllmWhisper, whisper, WINDOWS // 2, 10 * 2**30)
        )
        await asyncio.sleep(0)
    if "errors" in parts:
        clips = [samples for samples, _ in recordings.clips()]
        references = {
            ENGLISH_MODEL: [transformers_parakeet.transcribe([clip])[0] for clip in clips],
            MULTILINGUAL_MODEL: peers.transformers_whisper(whisper, clips, DEVICE, ours.dtype),
        }
    files = {layout: [each.result() for each in written] for layout, written in writing.items()}
    if "vllm" in parts:
        vllm = stack.enter_context(contextlib.closing(await starting))
    worker.await_ready()
    for model in models:
        client.submit(files["stereo"][0].path, model=model).result(timeout=120)
    gc.freeze()  # as a worker does, and vLLM's server
    print("ready", flush=True)

    ceilings = {layout: recordings.decode_ceiling(pool, each) for layout, each in files.items()}
    parakeet_limit, whisper_limit = peers.arithmetic_limits(parakeet, whisper)
    rows = []

    def add_row(name, figures, peer, ceiling, limit):
        ratio = figures.rate / peer if peer else ""
        rows.append([name, figures.rate, peer or "", ratio, ceiling, limit, *figures[1:]])
        print(*rows[-1], sep=" | ", flush=True)

    transformers_rate = vllm_rate = None
    if "samples" in parts:
        figures, transformers_rate = await parakeet_from_samples(
            ours, transformers_parakeet, seconds
        )
        add_row("Parakeet from samples", figures, transformers_rate, "", parakeet_limit)
    if "vllm" in parts:
        figures, bound = await vllm_rates(vllm, seconds)
        vllm_rate = figures.rate
        add_row("vLLM's own Whisper turbo", figures, None, "", whisper_limit)
        add_row("the same with features made beforehand", bound, None, "", whisper_limit)
    queued = {
        "mono": ("Parakeet, mono", "mono", ENGLISH_MODEL, transformers_rate, parakeet_limit),
        "stereo": ("Parakeet, stereo", "stereo", ENGLISH_MODEL, transformers_rate, parakeet_limit),
        "auto": ("auto, stereo", "stereo", "auto", transformers_rate, parakeet_limit),
        "whisper": (
            "Whisper turbo, stereo",
            "stereo",
            MULTILINGUAL_MODEL,
            vllm_rate,
            whisper_limit,
        ),
    }

    async def add_queued_row(name, layout, model, peer, limit, **options):
        at_most = min(ceilings[layout], limit)
        figures = await measure.through_the_queue(
            client, worker, files[layout], at_most, seconds, model=model, **options
        )
        add_row(name, figures, peer, ceilings[layout], limit)
        return figures.rate

    rates = {part: await add_queued_row(*row) for part, row in queued.items() if part in parts}
    for part in (part for part in OPTIONS if part in parts):
        measure.check_words(client, files["mono"][0], model=ENGLISH_MODEL, **OPTIONS[part])
        rates["mono"] = rates.get("mono") or await add_queued_row(*queued["mono"])
        row = f"Parakeet, mono, with {part}", "mono", ENGLISH_MODEL, rates["mono"]
        await add_queued_row(*row, parakeet_limit, **OPTIONS[part])
    if "hour" in parts:
        hour = recordings.concatenated(folder / "hour.mp3", files["stereo"])
        figures = measure.one_file(client, hour)
        add_row(
            "auto, one stereo hour", figures, transformers_rate, ceilings["stereo"], parakeet_limit
        )

    headings = ["", "audio s/s", "peer", "of peer", "decode ceiling", "GPU's limit"]
    headings += ["GPU busy %", "word errors %", "worker + others"]
    print_table(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores", headings, rows)
    if "errors" in parts:
        headings = ["", "transformers, clip by clip", "Reelmill, clip by clip", "Reelmill, joined"]
        headings += ["joined, by order"]
        print_table("Word errors, %", headings, list(word_error_rows(client, references, folder)))
    if "start" in parts:
        print(f"\nA second start with Parakeet alone takes {start_seconds():.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=MEASURED, help="measured for each row")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        asyncio.run(main(given.parts or PARTS, given.seconds, Path(name), stack))
