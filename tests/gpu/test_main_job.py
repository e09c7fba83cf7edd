"""The whole way on a GPU: Redis, Celery, both kernels and real vLLM, with random weights."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from reelmill import Client, Result
from reelmill.kernels.evs import kept_count
from tests import random_models
from tests.needs import MEDIA
from tests.recordings import RATE, SAMPLES, read_frames, some_speech, write_sound, write_video
from tests.workers import Worker

pytestmark = pytest.mark.gpu

PENALTIES = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.1}
PENALTIES |= {"penalty_window": 24, "no_repeat_ngram": 3}


def cut_clips(folder, count):
    sound = some_speech()
    starts = np.linspace(0, len(sound) - 12 * RATE, count).astype(int)
    cuts = [sound[start : start + (5 + n % 8) * RATE] for n, start in enumerate(starts)]
    return [write_sound(folder / f"{n}.flac", cut, codec="flac") for n, cut in enumerate(cuts)]


def cut_videos(folder, count):
    sources = [*MEDIA.glob("video/dog-fetch.mp4"), *MEDIA.glob("video/cups-shuffle.mp4")]
    clips = [read_frames(path) for path in sources or [SAMPLES / "garden.mp4"]]
    return [
        write_video(
            folder / f"{n}.mp4", clips[n % len(clips)][n::4][:24], fps=2, crf=str(20 + n // 8)
        )
        for n in range(count)
    ]


@pytest.mark.timeout(900)
def test_256_clips_and_32_videos_go_from_submit_to_stored_results(settings, tmp_path):
    audit = tmp_path / "audit.jsonl"
    settings = replace(
        settings,
        speech_model=str(random_models.glm_asr(tmp_path / "glm", full=True)),
        vision_model=str(random_models.smolvlm(tmp_path / "smolvlm", full=True)),
        vllm_args=json.dumps(
            {
                "logits_processors": ["tests.gpu.audit:AuditedProcessor"],
                "enforce_eager": True,
                "kv_cache_memory_bytes": 3 * 2**30,
            }
        ),
        gpu_share=0.4,
    )
    worker = Worker(
        settings, command=["tests.gpu.audit"], environment={"REELMILL_TEST_AUDIT": str(audit)}
    )
    worker.start(wait=False)
    try:
        inputs = [{"input": path} for path in cut_clips(tmp_path, 256)]
        inputs += [
            {"input": path, "prompt": "What happens?", "prune": 0.5}
            for path in cut_videos(tmp_path, 32)
        ]
        worker.await_ready()
        client = Client(settings=settings)
        jobs = [client.submit(each, max_tokens=40, **PENALTIES) for each in inputs]
        results = [job.result(timeout=180) for job in jobs]
    finally:
        worker.kill()
        print(
            "\n".join(
                line for line in worker.log.splitlines() if '"info", "event": "job.' not in line
            )[-12000:]
        )

    stored = [
        Result.from_msgpack(path.read_bytes()) for path in settings.home_folder.rglob("*.msgpack")
    ]
    assert sorted(result.id for result in stored) == sorted(job.id for job in jobs)
    assert len({result.input.version for result in results}) == 288
    assert all(result.text and result.usage.output_tokens for result in results)
    for usage in (result.usage for result in results[256:]):
        assert (
            usage.visual_tokens_kept
            == kept_count(usage.frames_sampled, 81, 0.5)
            < usage.visual_tokens
        )

    checks = [json.loads(line) for line in audit.read_text().splitlines()]
    penalties = [check for check in checks if check["kernel"] == "penalties"]
    assert all(check["matches"] and check["device"] == "cuda" for check in checks)
    assert len(checks) - len(penalties) == 32
    assert sum(check["changed"] for check in penalties) > 1000
    assert max(check["rows"] for check in penalties) >= 32  # many jobs shared a step
    print(f"{sum(check['rows'] for check in penalties)} rows of logits matched the reference")
