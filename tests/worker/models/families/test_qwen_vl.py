"""Qwen3-VL and Qwen2.5-VL through the whole worker, on the native route."""

import numpy as np
import pytest
import torch
import transformers

from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import Request
from reelmill.worker.models.protocol import Frame
from tests import random_families
from tests.in_process import ENGINES, VLLM, loaded
from tests.worker.models.families.end_to_end import (
    assert_matches_transformers,
    blocks_video,
    serving,
)

QUESTION = "Describe it."
FROM_THE_END = [-5, -2]  # of a prompt: the tokens that are scored
GRID_TOKENS = {3: 196, 2.5: 256}  # tokens for two frames


@pytest.fixture(scope="module", params=[3, 2.5], ids=["qwen3", "qwen25"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def folders(version, tmp_path_factory):
    home = tmp_path_factory.mktemp("qwen")
    return random_families.qwen3_asr(home / "asr"), random_families.qwen_vl(home / "vl", version)


@pytest.mark.parametrize("engine", ENGINES)
def test_unpruned_it_gives_the_prompt_and_tokens_of_transformers(
    engine, version, folders, redis_server, tmp_path
):
    """Few frames: past 8 s, vLLM and transformers place Qwen2.5-VL's text differently."""
    path = blocks_video(tmp_path / "blocks.mp4", 448, seconds=20, fps=2)
    processor = transformers.AutoProcessor.from_pretrained(folders[1])
    model = transformers.AutoModelForImageTextToText.from_pretrained(folders[1])
    with serving(engine, tmp_path, redis_server, *folders, native_prune=0) as (client, _):
        options = {"prompt": QUESTION, "max_tokens": 12, "artifacts": ["raw", "frames"]}
        result = client.submit(path, start=14, fps=0.5, **options).result(180)
        (tmp_path / "words.txt").write_text("Only words, and <|video_pad|> among them.")
        words = client.submit(tmp_path / "words.txt", prompt=QUESTION, max_tokens=4).result(60)
    assert words.usage.output_tokens

    times_sentence = "The frames are from 14.0, 16.0, 18.0 seconds.\n" * (version == 2.5)
    content = [{"type": "video"}, {"type": "text", "text": times_sentence + QUESTION}]
    timing = {"fps": 2, "frames_indices": [28, 32, 36], "total_num_frames": 12}
    inputs = processor(
        text=processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        ),
        videos=[np.stack(result.artifacts["frames"])],
        video_metadata=[timing],
        do_sample_frames=False,
        return_mm_token_type_ids=True,
        return_tensors="pt",
    )
    assert ("<15.0 seconds>" in processor.decode(inputs.input_ids[0])) == (version == 3)
    assert_matches_transformers(result.artifacts["raw"], inputs, model, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_under_evs_that_keeps_every_token_the_tokens_and_scores_are_those_of_transformers(
    engine, version, folders, tmp_path
):
    """EVS lays the positions out anew, and a mistake there raises no error."""
    frames = np.random.default_rng(0).integers(0, 256, (6, 448, 448, 3), np.uint8)
    encoded_frames = [
        Frame(time, row[None]) for time, row in enumerate(torch.tensor(frames).flatten(1))
    ]
    with loaded(folders[1], "vision", engine, tmp_path, video_pruning_rate=1e-20) as qwen:
        request = Request(
            qwen.model.prompt(encoded_frames, 6, QUESTION), Sampling(), 12, keep_raw=True
        )
        raw = qwen.run(qwen.model.engine.generate(request)).raw
        positions = [len(request.prompt.ids) + each for each in FROM_THE_END]
        scores = qwen.run(qwen.model.engine.score(request.prompt, positions, ""))
    processor = transformers.AutoProcessor.from_pretrained(folders[1])
    inputs = processor(
        text=processor.decode(request.prompt.ids),
        videos=[frames],
        video_metadata=[{"fps": 1, "frames_indices": list(range(6)), "total_num_frames": 6}],
        do_sample_frames=False,
        return_mm_token_type_ids=True,
        return_tensors="pt",
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(folders[1])
    with torch.no_grad():
        logprobs = model(**inputs).logits[0].log_softmax(-1)
    expected = [float(logprobs[each - 1, request.prompt.ids[each]]) for each in FROM_THE_END]
    assert scores == pytest.approx(expected, abs=0.01 if qwen.exact else 0.5)
    # vLLM's ids hold all kept tokens in the first frame. Its embeddings are in the true order.
    assert sorted(raw.prompt_token_ids) == sorted(inputs.input_ids[0].tolist())
    raw.prompt_token_ids = inputs.input_ids[0].tolist()
    assert_matches_transformers(raw, inputs, model, engine)


@pytest.fixture(scope="module", params=VLLM)
def pruning_client(request, folders, redis_server, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serving(request.param, home, redis_server, *folders) as (client, _):
        yield client


def test_pruned_the_prompt_holds_the_tokens_that_usage_reports(pruning_client, version, tmp_path):
    path = blocks_video(tmp_path / "blocks.mp4", 448, seconds=8)
    options = {"prompt": QUESTION, "max_tokens": 40, "artifacts": ["raw"], "no_repeat_ngram": 1}
    result = pruning_client.submit(path, presence_penalty=-2, **options).result(180)
    raw = result.artifacts["raw"]
    usage = result.usage
    assert raw.prompt_token_ids.count(1023) == usage.visual_tokens_kept == 2 * GRID_TOKENS[version]
    assert (usage.visual_tokens, result.options["prune"]) == (4 * GRID_TOKENS[version], 0.5)
    tokens = raw.outputs[0].token_ids
    assert len(set(tokens)) == len(tokens) > 8  # our penalties ran


def test_pruned_a_long_video_takes_several_windows_and_keeps_to_a_schema(pruning_client, tmp_path):
    """Also, prompts of many lengths share the engine's steps, and none may be cut."""
    schema = {"enum": ["yes", "no"]}
    path = blocks_video(tmp_path / "blocks.mp4", 112, seconds=120)
    jobs = [
        pruning_client.submit(path, prompt=QUESTION, schema=schema, end=end) for end in (1, 9, 120)
    ]
    results = [job.result(400) for job in jobs]
    assert all(result.data in ("yes", "no") for result in results)
    notes = results[-1].segments
    assert len(notes) > 1
    assert (notes[0].start, round(notes[-1].end), results[-1].usage.frames_sampled) == (0, 120, 120)


def test_pruned_what_the_engine_cannot_honour_is_refused(pruning_client, version, tmp_path):
    path = blocks_video(tmp_path / "blocks.mp4", 112, seconds=2)
    unsupported = [
        {"prune": 0.75},
        {"prune": "auto"},
        {"prune_by": "pixels"},
        {"artifacts": ["mask"]},
    ]
    for options in unsupported + [{"fps": 4}] * (version == 2.5):
        failed = pruning_client.submit(path, prompt=QUESTION, **options).wait(60)
        assert failed.error.code == "unsupported_option", options
    assert pruning_client.submit(path, prompt=QUESTION, prune=0.5, max_tokens=2).result(60).text
