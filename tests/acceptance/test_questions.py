import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from transformers.video_utils import VideoMetadata

from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import Request
from reelmill.worker.models.protocol import Frame, PruningOptions
from tests.acceptance.conftest import VISION
from tests.in_process import loaded
from tests.needs import need_model, public_media
from tests.recordings import SAMPLES, write_video
from tests.worker.media.reading import read

pytestmark = pytest.mark.models


@pytest.mark.slow
def test_the_answer_uses_the_narration_beside_the_picture(client):
    path = public_media("video/webb-telescope.mp4")
    result = client.submit(path, prompt="What kind of room is it in?", fps=0.25).result(300)
    assert "clean room" in result.text
    assert result.usage.frames_sampled == 4


def slide(text):
    image = Image.new("RGB", (640, 360), "white")
    ImageDraw.Draw(image).text((60, 140), text, "black", ImageFont.load_default(56))
    return np.asarray(image)


def test_the_default_pruning_reads_the_last_slide_and_not_an_earlier_one(client, tmp_path):
    frames = [
        slide(f"Budget {number}") for number in ("4,300", "4,800", "4,600") for _ in range(12)
    ]
    path = write_video(tmp_path / "slides.mp4", frames, 1)
    result = client.submit(path, prompt="What is the number in the last frame?").result(300)
    assert "4,600" in result.text
    assert result.usage.visual_tokens >= 10 * result.usage.visual_tokens_kept


def test_a_brief_event_gets_its_own_time_and_one_that_never_happens_gets_none(client, tmp_path):
    room = Image.new("RGB", (320, 180), (200, 195, 185))
    frames = [np.asarray(room)] * 60
    ImageDraw.Draw(room).circle((200, 90), 40, "red")
    frames[37] = np.asarray(room)
    path = write_video(tmp_path / "room.mp4", frames, 1)

    seen = client.submit(path, prompt="When does the red circle appear?").result(300)
    assert [(moment.start, moment.end) for moment in seen.moments] == [(37, 38)]
    assert "00:37" in seen.text and "red" in seen.moments[0].text

    never = client.submit(path, prompt="When does an elephant appear?", max_tokens=8).result(300)
    assert never.moments == [] and "may be a guess" in never.warnings[0]
    assert never.usage.visual_tokens_encoded == 0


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
