"""The main job on each engine."""

import signal

import psutil
import pytest

from reelmill import Client, codec
from tests.needs import public_media
from tests.recordings import SAMPLES, public_speech, word_error_rate, words
from tests.servers import wait_until
from tests.word_checks import assert_well_formed
from tests.workers import Worker

pytestmark = pytest.mark.models


@pytest.fixture(
    params=[pytest.param("transformers_worker", marks=pytest.mark.slow), "vllm_worker"],
    ids=["transformers", "vllm"],
)
def client(request):
    return Client(settings=request.getfixturevalue(request.param).settings)


@pytest.mark.parametrize(
    "client, step, limit",
    [
        ("transformers_worker", 10, 0.25),
        pytest.param("transformers_worker", 1, 0.125, marks=pytest.mark.slow),
        pytest.param("vllm_worker", 1, 0.125, marks=pytest.mark.slow),
    ],
    ids=["a sample", "transformers", "vllm"],
    indirect=["client"],
)
def test_librispeech_has_few_word_errors(client, step, limit):
    rows = public_speech("librispeech")[::step]
    results = [job.result(timeout=880) for job in client.submit_many(row["path"] for row in rows)]
    errors = word_error_rate([row["text"] for row in rows], [result.text for result in results])
    print(f"word errors: {errors:.1%}")
    assert errors <= limit


def test_words_have_times_and_the_models_confidence(client):
    segments = client.submit(SAMPLES / "meeting.opus", words=True).result(300).segments
    assert_well_formed(segments)
    found = [word for segment in segments for word in segment.words]
    assert all(0 < word.end - word.start < 1 for word in found)
    assert 0 < min(word.confidence for word in found) < 0.9 < max(word.confidence for word in found)


def test_the_dog_is_recognised_with_half_of_the_tokens_pruned(client):
    path = public_media("video/dog-fetch.mp4")
    result = client.submit(path, prompt="What animal is in the video?", prune=0.5, fps=0.5).result(
        300
    )
    assert "dog" in result.text.lower()
    assert (result.usage.visual_tokens, result.usage.visual_tokens_kept) == (320, 160)


def test_an_answer_follows_its_schema_and_a_cut_off_one_fails_with_its_text(client):
    day = {"enum": ["Monday", "Friday", "Sunday"]}
    schema = {
        "type": "object",
        "properties": {"day": day},
        "required": ["day"],
        "additionalProperties": False,
    }
    asked = {"prompt": "When will the bridge open?", "schema": schema, "artifacts": ["raw"]}
    result = client.submit(SAMPLES / "meeting.opus", **asked, repetition_penalty=1.01).result(300)
    assert result.data == {"day": "Friday"}
    assert (
        codec.decode(codec.encode(result.artifacts["raw"])).outputs[0].text.strip() == result.text
    )

    short = client.submit(SAMPLES / "meeting.opus", **asked, max_tokens=3).wait(300)
    assert (short.status, short.error.code, short.finish_reason) == (
        "failed",
        "schema_mismatch",
        "length",
    )
    assert short.text and result.text.startswith(short.text)


def test_hints_spell_a_name_and_are_not_echoed(client):
    result = client.submit(SAMPLES / "meeting.opus", hints=["NewBridge", "Zyxwell Corp"]).result(
        300
    )
    assert "zyxwell" not in result.text.lower()
    assert words(result.text)[-4:] == ["the", "office", "before", "noon"]


def test_after_kill_9_no_engine_is_left_and_the_job_finishes_elsewhere(vllm_worker):
    family = psutil.Process(vllm_worker.process.pid).children(recursive=True)
    job = Client(settings=vllm_worker.settings).submit(SAMPLES / "meeting.opus")
    wait_until(lambda: job.status() == "running")
    vllm_worker.signal(signal.SIGKILL)

    def alive(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert len(family) > 2
    wait_until(lambda: not any(map(alive, family)), 60, "the end of the worker's children")
    heir = {"REELMILL_ENGINE": "transformers", "REELMILL_TASKS": "transcribe"}
    with Worker(vllm_worker.settings, environment=heir):
        assert "Friday" in job.result(120).text
    assert job.info().attempts == 2
