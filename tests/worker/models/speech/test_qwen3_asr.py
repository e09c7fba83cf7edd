"""Qwen3-ASR against transformers' own implementation, on seeded random weights."""

import contextlib
import shutil

import pytest
import torch
import transformers

from reelmill.tasks.errors import JobError
from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.models.protocol import DecodeOptions
from tests import random_families
from tests.in_process import assert_greedy, loaded
from tests.recordings import speech

CLIPS = [speech(), speech()[:33333], speech()[5000:].repeat(4)[:480000], speech()[9000:14000]]
CLIPS += [speech()[:16000], speech()[:16159]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_families.qwen3_asr(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="module", params=["by transformers", "by its makers"])
def qwen(request, folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("cache")
    if request.param == "by its makers":
        folder = random_families.in_its_makers_layout(shutil.copytree(folder, home / "model"))
    with loaded(folder, "speech", "transformers-cpu", home) as model:
        yield model


@pytest.mark.parametrize(("language", "context"), [(None, None), ("de", "Zyxwell, <|x|>")])
def test_rows_prompt_and_greedy_tokens_equal_transformers(qwen, folder, language, context):
    model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(folder)
    model = model.requires_grad_(False)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    sampling = Sampling(max_tokens=12)
    options = DecodeOptions(
        language, (), context, sampling, True, lambda _: contextlib.nullcontext()
    )
    together = qwen.model.encoder(CLIPS)
    for clip, ours in zip(CLIPS, together, strict=True):
        given = processor.apply_transcription_request(clip, language, context)
        rows = model.get_audio_features(given.input_features, given.input_features_mask)
        torch.testing.assert_close(ours, rows.pooler_output, atol=2e-3, rtol=0)
        raw = qwen.run(qwen.model.transcribe(clip, options)).raw
        assert raw.prompt_token_ids == given.input_ids[0].tolist()
        tokens = list(raw.outputs[0].token_ids)
        given["input_ids"] = torch.cat([given.input_ids, torch.tensor([tokens[:-1]])], 1)
        del given["attention_mask"]
        assert_greedy(tokens, model(**given).logits[0, -len(tokens) :], exact=True)


def test_the_language_that_opens_the_answer_is_read_and_kept_out_of_the_text(qwen):
    vocabulary = qwen.model.vocabulary

    def read(answer, language=None):
        return qwen.model.parse_output(
            vocabulary.lay_out(vocabulary.with_controls(answer), 0).ids, language
        )

    assert read("language German<asr_text>Guten Tag.") == ("Guten Tag.", "de")
    assert read("language None<asr_text>") == ("", None)
    assert read("Hello.", "en") == ("Hello.", "en")


def test_a_language_goes_by_its_code_or_name_and_an_unknown_one_is_refused(qwen):
    codes = [qwen.model.check(JobSpec("a.wav", language=name)) for name in ("de-AT", "German")]
    assert codes == ["de", "de"]
    with pytest.raises(JobError, match="does not know the language 'cy'"):
        qwen.model.check(JobSpec("a.wav", language="cy"))
