"""Qwen3-ASR and InternVL through the whole worker."""

import numpy as np
import pytest
import transformers

from tests import random_families
from tests.in_process import ENGINES
from tests.recordings import speech, write_sound
from tests.worker.media.reading import read
from tests.worker.models.families.end_to_end import (
    assert_matches_transformers,
    blocks_video,
    serving,
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("families")
    return random_families.qwen3_asr(home / "asr"), random_families.internvl(home / "internvl")


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def client(engine, folders, redis_server, tmp_path_factory):
    with serving(engine, tmp_path_factory.mktemp("home"), redis_server, *folders) as (client, _):
        yield client


def test_qwen3_asr_gives_the_prompt_and_tokens_of_transformers(client, engine, folders, tmp_path):
    path = write_sound(tmp_path / "talk.flac", speech(), codec="flac")
    (window,), _ = read("speech", path)
    options = {"language": "de", "hints": ["Zyxwell"], "max_tokens": 6, "artifacts": ["raw"]}
    result = client.submit(path, **options).result(120)
    processor = transformers.AutoProcessor.from_pretrained(folders[0])
    inputs = processor.apply_transcription_request(window.samples, "de", "Zyxwell")
    model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(folders[0])
    assert result.usage.output_tokens == 6  # so it was not retried with penalties
    assert_matches_transformers(result.artifacts["raw"][0], inputs, model, engine)
    assert result.language == "de"


def test_internvl_gives_the_prompt_and_tokens_of_transformers(client, engine, folders, tmp_path):
    options = {"prompt": "Describe it.", "prune": 0, "max_tokens": 12}
    path = blocks_video(tmp_path / "blocks.mp4", 84, seconds=6)
    result = client.submit(path, artifacts=["raw", "frames"], **options).result(120)
    processor = transformers.AutoProcessor.from_pretrained(folders[1])
    turn = [
        {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": "Describe it."}]}
    ]
    inputs = processor(
        text=processor.apply_chat_template(turn, add_generation_prompt=True),
        videos=[np.stack(result.artifacts["frames"])],
        return_tensors="pt",
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(folders[1])
    assert_matches_transformers(result.artifacts["raw"], inputs, model, engine)


@pytest.mark.parametrize(("by", "encoded"), [("embeddings", 72), ("pixels", 36)])
def test_internvl_prunes_in_both_modes(client, tmp_path, by, encoded):
    path = blocks_video(tmp_path / "blocks.mp4", 84, seconds=8)
    result = client.submit(path, prompt="Describe it.", prune=0.5, prune_by=by, max_tokens=4)
    usage = result.result(120).usage
    assert (usage.visual_tokens_encoded, usage.visual_tokens_kept) == (encoded, 36)
