"""Nemotron Nano VL, and models that vLLM serves but that we have no adapter for."""

import contextlib
import logging

import numpy as np
import pytest
import transformers

from reelmill.tasks.errors import JobError
from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.engines.protocol import Request
from reelmill.worker.models import families
from reelmill.worker.models.protocol import DecodeOptions, Frame
from tests import random_families
from tests.in_process import VLLM, loaded
from tests.recordings import speech
from tests.worker.models.families.end_to_end import assert_matches_transformers

pytestmark = pytest.mark.parametrize("engine", VLLM)


def ask(video, times, text="Describe it."):
    model = video.model
    frames = np.random.default_rng(0).integers(
        0, 256, (len(times), model.side, model.side, 3), "u1"
    )
    encoded = video.run(model.encode(frames, model.pruning(JobSpec("a.mp4"))))
    prompt = model.prompt(list(map(Frame, times, encoded.embeds.split(1))), 9, text)
    raw = video.run(model.engine.generate(Request(prompt, Sampling(), 12, keep_raw=True))).raw
    return frames, model.kept_tokens(encoded.mask), raw


def test_nemotron_gets_true_times_and_prunes(engine, tmp_path):
    folder = random_families.nemotron_vl(tmp_path / "model")
    with loaded(
        folder, "vision", engine, tmp_path, load_format="dummy", dtype="bfloat16"
    ) as nemotron:
        _, kept, raw = ask(nemotron, [600.0, 601.0, 645.5, 646.5], "Is <image> or <video> text?")
        prompt = nemotron.model.text_of(raw.prompt_token_ids)
    assert raw.prompt_token_ids.count(1023) == kept == 8
    assert "645.50 seconds" in prompt
    assert "Is <image> or <video> text?" in prompt


def test_an_unknown_video_model_runs_natively_and_is_called_untested(engine, tmp_path, caplog):
    folder = random_families.qwen_vl(tmp_path / "model", 2)
    with caplog.at_level(logging.WARNING), loaded(folder, "vision", engine, tmp_path) as qwen:
        frames, kept, raw = ask(qwen, [0.0, 1.0, 2.0, 3.0])
    assert "model.untested" in caplog.messages
    assert raw.prompt_token_ids.count(1023) == kept
    processor = transformers.AutoProcessor.from_pretrained(folder)
    content = [{"type": "video"}, {"type": "text", "text": "Describe it."}]
    text = processor.apply_chat_template([{"role": "user", "content": content}])
    inputs = processor(
        text=text, videos=[frames], return_tensors="pt", return_mm_token_type_ids=True
    )
    assert raw.prompt_token_ids[: inputs.input_ids.shape[1]] == inputs.input_ids[0].tolist()


def test_an_unknown_speech_model_runs_natively(engine, tmp_path, monkeypatch):
    from tests.random_models import glm_asr

    monkeypatch.delitem(families.FAMILIES, "glmasr")
    folder = glm_asr(tmp_path / "model")
    options = DecodeOptions(
        "en", (), None, Sampling(max_tokens=12), True, lambda _: contextlib.nullcontext()
    )
    with loaded(folder, "speech", engine, tmp_path) as glm:
        hypothesis = glm.run(glm.model.transcribe(speech(), options))
        with pytest.raises(JobError, match="may ignore `hints`"):
            glm.model.check(JobSpec("a.wav", hints=("Zyxwell",)))
    assert hypothesis.text
    inputs = transformers.AutoProcessor.from_pretrained(folder).apply_transcription_request(
        speech()
    )
    inputs["input_ids"] = inputs.input_ids.new_tensor([hypothesis.raw.prompt_token_ids])
    model = transformers.GlmAsrForConditionalGeneration.from_pretrained(folder)
    assert_matches_transformers(hypothesis.raw, inputs, model, engine)
