"""SmolLM2's real weights, beside the tiny random speech and vision models."""

import dataclasses

import numpy as np
import pytest

from reelmill.tasks.settings import InvalidSettings, Settings
from reelmill.worker.models.checkpoint import ModelError
from reelmill.worker.models.defaults import needed_models, on_demand_vision_model
from reelmill.worker.models.families import family_of
from reelmill.worker.models.loading import load_models
from tests.needs import need_model, need_module
from tests.recordings import SAMPLES, write_video
from tests.worker.pipelines.ask.conftest import Asker
from tests.worker.pipelines.ask.test_spoken_moments import LINES, subtitles

pytestmark = pytest.mark.models
TEXT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(
    scope="module", params=["transformers", pytest.param("vllm", marks=pytest.mark.slow)]
)
def text_models(request, tiny_models, tmp_path_factory):
    need_model(TEXT)
    if request.param == "vllm":
        need_module("vllm")
    runner, tiny = tiny_models
    settings = Settings(
        home=str(tmp_path_factory.mktemp("text")),
        engine=request.param,
        speech_model=tiny.speech[0].name,
        vision_model="none",
        text_model=TEXT,
        vllm_args='{"enforce_eager": true}',
    )
    models = runner.run(load_models(settings, {"ask"}))
    yield models
    runner.run(models.close())


@pytest.fixture
def text_only(tiny_models, text_models, settings):
    return Asker(tiny_models[0], text_models, settings)


@pytest.fixture
def both(tiny_models, text_models, settings):
    runner, tiny = tiny_models
    return Asker(runner, dataclasses.replace(tiny, text=text_models.text), settings)


def test_a_worker_without_a_vision_model_answers_under_a_schema_and_penalties(text_only, tmp_path):
    schema = {"type": "object", "required": ["day"], "additionalProperties": False}
    schema["properties"] = {"day": {"enum": ["Monday", "Thursday", "Sunday"]}}
    result = text_only.ask(
        subtitles(tmp_path / "a.srt", LINES[:3]),
        prompt="On which day does the ferry leave?",
        schema=schema,
        max_tokens=30,
        repetition_penalty=1.01,
    )
    assert result.data == {"day": "Thursday"}
    assert (result.models.text, result.models.vision) == (TEXT, None)
    assert result.moments[0].text == LINES[1]


def test_a_list_comes_back_whole(text_only, tmp_path):
    (tmp_path / "a.txt").write_text(
        "Action items: Anna orders the steel. Boris calls the bank. Carla books the crane."
    )
    text = text_only.ask(
        tmp_path / "a.txt", prompt="What are the action items?", max_tokens=80
    ).text
    assert all(word in text for word in ("steel", "bank", "crane")), text


def test_a_picture_is_refused_unless_the_job_asks_for_the_text_model(text_only, tmp_path):
    error = text_only.ask(SAMPLES / "garden.mp4").error
    assert error.code == "unsupported_option" and f"set `model` to {TEXT}" in error.message
    result = text_only.ask(SAMPLES / "garden.mp4", model=TEXT, max_tokens=2)
    assert result.usage.frames_sampled == 0
    assert any("picture was left out" in warning for warning in result.warnings)
    silent = write_video(tmp_path / "a.mp4", np.zeros((2, 64, 64, 3), np.uint8), 1)
    message = text_only.ask(silent, model=TEXT).error.message
    assert "needs the picture" in message and "REELMILL_VISION_MODEL" in message


def test_beside_a_vision_model_it_takes_the_requests_that_have_no_picture(both, tmp_path):
    video = write_video(tmp_path / "a.mp4", np.zeros((2, 64, 64, 3), np.uint8), 1)
    words = subtitles(tmp_path / "a.srt", LINES[:2])
    used = [
        both.ask(video).models,
        both.ask(words).models,
        both.ask(words, model="smolvlm").models,
        both.ask(video, prompt=None, chapters=True).models,
    ]
    assert [(each.vision, each.text) for each in used] == [
        ("smolvlm", None),
        (None, TEXT),
        ("smolvlm", None),
        ("smolvlm", TEXT),
    ]


def test_beside_a_text_model_the_default_vision_model_is_loaded_only_on_demand():
    settings = Settings(text_model=TEXT)
    assert [model.role for model in needed_models(settings, {"ask"}, "cpu")] == ["speech", "text"]
    assert "SmolVLM2" in on_demand_vision_model(settings, {"ask"}, "cpu")


def test_settings_that_leave_no_model_to_answer_are_refused():
    with pytest.raises(InvalidSettings, match="set REELMILL_TEXT_MODEL"):
        Settings.read({"REELMILL_VISION_MODEL": "none"})
    with pytest.raises(ModelError, match="cannot be the text model"):
        family_of("t5", {"model_type": "t5", "is_encoder_decoder": True}, "text")
