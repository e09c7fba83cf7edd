"""Two ways in which vLLM's own EVS crashes its engine. When these fail, vLLM has fixed them."""

import dataclasses

import pytest
import torch

from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import EngineDied, Request
from reelmill.worker.models.protocol import Frame
from tests import random_families
from tests.in_process import VLLM, loaded

VISION_START = 1020
VISION_END = 1021
VIDEO = 1023
FRAMES = [
    Frame(time, torch.full((1, 448 * 448 * 3), 60 * time, dtype=torch.uint8)) for time in range(4)
]


def generate(qwen, ids=None):
    prompt = qwen.model.prompt(FRAMES, 4, "Describe it.")
    prompt = dataclasses.replace(prompt, ids=ids(prompt.ids)) if ids else prompt
    return qwen.run(qwen.model.engine.generate(Request(prompt, Sampling(), 2)))


@pytest.mark.parametrize("engine", VLLM)
def test_qwen3_vl_crashes_on_a_prompt_that_starts_with_the_video_and_ours_does_not(
    engine, tmp_path
):
    folder = random_families.qwen_vl(tmp_path / "model", 3)
    with loaded(folder, "vision", engine, tmp_path) as qwen:
        assert len(generate(qwen).ids) == 2
        with pytest.raises(EngineDied):
            generate(
                qwen, lambda ids: [VISION_START, VIDEO, VISION_END, *ids[ids.index(VIDEO) + 1 :]]
            )


@pytest.mark.parametrize("engine", VLLM)
@pytest.mark.parametrize("chunked", [False, True], ids=["ours", "chunked"])
def test_qwen25_vl_crashes_on_a_chunk_that_ends_before_the_video_and_we_make_none(
    engine, chunked, tmp_path
):
    def video_at(position):
        return lambda ids: [300] * (position - 1 - ids.index(VISION_START)) + ids

    folder = random_families.qwen_vl(tmp_path / "model", 2.5)
    chunks = {"enable_chunked_prefill": True, "max_num_batched_tokens": 2048} if chunked else {}
    with loaded(folder, "vision", engine, tmp_path, **chunks) as qwen:
        assert len(generate(qwen, video_at(2047)).ids) == 2
        if chunked:
            with pytest.raises(EngineDied):
                generate(qwen, video_at(2048))
        else:
            assert len(generate(qwen, video_at(2048)).ids) == 2
