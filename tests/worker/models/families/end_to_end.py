"""Seeded checkpoints behind real Redis and a real worker, and transformers as their oracle."""

import contextlib
import json

import numpy as np
import pytest
import torch

from reelmill import Client
from reelmill.tasks.ledger.records import new_id
from reelmill.tasks.settings import Settings
from tests.in_process import assert_greedy, engine_kind
from tests.recordings import write_video
from tests.workers import Worker


@contextlib.contextmanager
def serving(engine, home, redis_server, speech, vision, **changes):
    vllm_args = {"enforce_eager": True, "kv_cache_memory_bytes": 2**27}
    settings = Settings(
        home=str(home),
        redis_url=redis_server.url,
        namespace=new_id(),
        engine=engine_kind(engine),
        speech_model=str(speech),
        vision_model=str(vision),
        vllm_args=json.dumps(vllm_args),
        **changes,
    )
    environment = {"CUDA_VISIBLE_DEVICES": ""} if engine.endswith("cpu") else {}
    with Worker(settings, environment=environment) as worker:
        yield Client(settings=settings), worker


def blocks_video(path, side, seconds, fps=1):
    """A video of coloured blocks, in each frame of which some change."""
    random = np.random.default_rng(0)
    picture = random.integers(0, 256, (7, 7, 3), np.uint8)
    frames = []
    for _ in range(int(seconds * fps)):
        picture[random.integers(7)] = random.integers(0, 256, (7, 3))
        frames.append(picture.repeat(side // 7, 0).repeat(side // 7, 1))
    return write_video(path, frames, fps=fps)


def assert_matches_transformers(raw, inputs, model, engine):
    """`inputs` is what transformers' processor makes of the same media and text."""
    np.testing.assert_array_equal(raw.prompt_token_ids, inputs.input_ids[0])
    tokens = list(raw.outputs[0].token_ids)
    if len(tokens) < 4:
        pytest.fail(f"{tokens} are too few tokens to show anything")
    inputs["input_ids"] = torch.cat([inputs.input_ids, torch.tensor([tokens[:-1]])], 1)
    inputs.pop("attention_mask", None)
    if "mm_token_type_ids" in inputs:
        kinds = inputs.mm_token_type_ids
        inputs["mm_token_type_ids"] = torch.nn.functional.pad(kinds, (0, len(tokens) - 1))
    with torch.no_grad():
        assert_greedy(tokens, model(**inputs).logits[0, -len(tokens) :], engine.endswith("cpu"))
