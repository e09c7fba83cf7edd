import numpy as np
import pytest
import torch
import transformers
from transformers.video_utils import VideoMetadata

from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import Request
from reelmill.worker.models.protocol import Frame, PruningOptions
from tests.acceptance.conftest import VISION
from tests.in_process import loaded
from tests.needs import need_model, public_media
from tests.recordings import SAMPLES
from tests.worker.media.reading import read

pytestmark = pytest.mark.models


def test_the_answer_uses_the_narration_beside_the_picture(client):
    path = public_media("video/webb-telescope.mp4")
    result = client.submit(path, prompt="Which state does the narrator name?", fps=0.25).result(300)
    assert "Maryland" in result.text
    assert result.usage.frames_sampled == 4


def test_unpruned_our_prompt_and_tokens_are_those_of_transformers(tmp_path):
    """transformers' video processor needs torchvision, so its scaling of pixels is done here."""
    folder = need_model(VISION).folder
    (chunk,), _ = read("frames", SAMPLES / "garden.mp4", fps=1 / 6)
    pixels = (torch.from_numpy(chunk.pixels).permute(0, 3, 1, 2) / 127.5 - 1)[None]
    question = "What colour is the circle?"

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    from transformers.models.smolvlm import processing_smolvlm as theirs

    processor = object.__new__(theirs.SmolVLMProcessor)
    processor.image_seq_len = 64
    processor.image_token = "<image>"
    processor.fake_image_token = "<fake_token_around_image>"
    processor.global_image_token = "<global-img>"
    facts = VideoMetadata(total_num_frames=60, fps=5, duration=12, frames_indices=[0, 30])
    video = processor.replace_video_token({"pixel_values": pixels, "video_metadata": [facts]}, 0)
    turn = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": question}]}]
    text = tokenizer.apply_chat_template(
        turn, chat_template=theirs.DEFAULT_CHAT_TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    ids = tokenizer(text.replace("<video>", video), return_tensors="pt").input_ids
    oracle = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    expected = oracle.generate(
        ids, pixel_values=pixels, max_new_tokens=12, do_sample=False, use_cache=True
    )

    with loaded(VISION, "vision", "transformers-cpu", tmp_path) as smol:
        encoded = smol.run(
            smol.model.encode(np.array(chunk.pixels), PruningOptions(0.0, "embeddings"))
        )
        prompt = smol.model.prompt(
            list(map(Frame, chunk.times, encoded.embeds.split(64))), 12, question
        )
        done = smol.run(smol.model.engine.generate(Request(prompt, Sampling(), 12)))
    assert prompt.ids == ids[0].tolist()
    assert done.ids == [
        id for id in expected[0, len(prompt.ids) :].tolist() if id not in smol.model.stop_ids
    ]
