"""Our packed Parakeet against transformers' own, and what the adapter makes of its tokens."""

import asyncio
import contextlib
import json

import pytest
import torch
import transformers

from reelmill.tasks.errors import JobError
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import Sampling, parse_spec
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.loading import adapter_for
from reelmill.worker.models.protocol import DecodeOptions
from reelmill.worker.models.routing import Route
from reelmill.worker.models.speech.parakeet.packing import passes, row_count
from reelmill.worker.models.speech.parakeet.transformers_path import TransformersParakeet
from tests import random_models
from tests.in_process import loaded
from tests.needs import need_model
from tests.recordings import RATE, public_speech, read_sound, speech, word_error_rate

REAL = "nvidia/parakeet-tdt-0.6b-v3"
CPU = torch.device("cpu")
PLAIN = DecodeOptions(None, (), None, Sampling(), False, lambda _: contextlib.nullcontext())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_models.parakeet(tmp_path_factory.mktemp("parakeet"))


@pytest.mark.parametrize("biases", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_packed_windows_give_the_rows_tokens_and_times_of_each_alone(device, tmp_path, biases):
    """One case has a window of two attention tiles, and the other needs two passes."""
    from reelmill.worker.models.speech.parakeet.packed import PackedParakeet

    checkpoint = Checkpoint.find(str(random_models.parakeet(tmp_path, biases)), Settings())
    lengths = (86_000, 5_130, 1_000) if biases else (60_500, 19_700, 20_100)
    clips = [speech()[12000:][:length] for length in lengths]
    sizes = (128, 64) if biases else (64,)
    ours = PackedParakeet(checkpoint, checkpoint.config(), device, torch.float32, 3, sizes)
    oracle = transformers.ParakeetForTDT.from_pretrained(tmp_path)
    features = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    reference = TransformersParakeet(checkpoint, CPU, torch.float32)
    with torch.inference_mode():
        given = [torch.from_numpy(clip).to(device) for clip in clips] if biases else clips
        tokens = asyncio.run(ours(given))
        rows = ours.encoded[: sum(row_count(len(clip)) for clip in clips)].cpu()
        alone = []
        for clip in clips:
            inputs = features(clip, sampling_rate=RATE, return_tensors="pt")
            alone.append(
                oracle.get_audio_features(**inputs).pooler_output[0, : row_count(len(clip))]
            )
        torch.testing.assert_close(rows, torch.cat(alone), atol=5e-3, rtol=0)
        expected = [reference([clip])[0] for clip in clips]
    exact = ["id", "row", "duration"]
    for found, wanted in zip(tokens, expected, strict=True):
        assert found[exact].tolist() == wanted[exact].tolist()
        assert found["logprob"] == pytest.approx(wanted["logprob"], abs=0.02)
    assert len(set(expected[0]["id"])) > 3 and expected[0]["logprob"].min() < -0.3
    assert expected[0]["duration"].sum() < row_count(len(clips[0]))  # so there were blanks too


def test_a_model_that_never_moves_on_is_made_to(device, tmp_path):
    from safetensors.torch import load_file, save_file

    from reelmill.worker.models.speech.parakeet.packed import PackedParakeet

    random_models.parakeet(tmp_path)
    weights = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    weights["joint.head.bias"][[4, -5]] = 1000  # one token, and the duration 0
    save_file(weights, tmp_path / "model.safetensors")
    checkpoint = Checkpoint.find(str(tmp_path), Settings())
    ours = PackedParakeet(checkpoint, checkpoint.config(), device, torch.float32, 1, (64,))
    with torch.inference_mode():
        (tokens,) = asyncio.run(ours([speech()[:2560]]))
    assert tokens["row"].tolist() == [0] * 10 + [1] * 10
    assert len(TransformersParakeet(checkpoint, CPU, torch.float32)([speech()[:2560]])[0]) == 1


def test_passes_hold_every_window_within_their_rows_and_their_count():
    lengths = [480_000] * 3 + [400] * 200 + [480_000]
    runs = list(passes(lengths, (1024, 512)))
    assert [length for run, _ in runs for length in lengths[run]] == lengths
    for run, size in runs:
        assert sum(map(row_count, lengths[run])) <= size and len(lengths[run]) <= size // 8


def test_words_spell_what_the_tokenizer_decodes_and_lie_in_the_clip(folder, tmp_path):
    reference = TransformersParakeet(Checkpoint.find(str(folder), Settings()), CPU, torch.float32)
    (tokens,) = reference([speech()])
    with loaded(folder, "speech", "transformers-cpu", tmp_path) as parakeet:
        hypothesis = parakeet.run(parakeet.model.transcribe(speech(), PLAIN))
        assert not parakeet.run(parakeet.model.transcribe(speech()[:100], PLAIN)).phrases
        text = parakeet.model.vocabulary.decode(tokens["id"][tokens["id"] > 1].tolist())
    assert hypothesis.text == text.strip() and hypothesis.timed_words
    assert [word.text.strip() for word in hypothesis.phrases] == text.split()
    assert all(0 <= word.start < word.end <= len(speech()) / RATE for word in hypothesis.phrases)
    logprobs = [logprob for word in hypothesis.phrases for logprob in word.logprobs]
    assert logprobs == tokens["logprob"].tolist()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"hints": ["Reelmill"]}, "`hints`"),
        ({"task": "transcribe", "prompt": "Before."}, "`prompt`"),
        ({"temperature": 0.5}, "`temperature`"),
        ({"max_tokens": 9}, "`max_tokens`"),
        ({"repetition_penalty": 1.2}, "`repetition_penalty`"),
        ({"artifacts": ["raw"]}, "`raw`"),
        ({"language": "ja"}, "'ja'"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(folder, options, named):
    model = adapter_for(str(folder), "speech", Hardware.of(Settings(), False), Settings())
    with pytest.raises(JobError, match=named) as caught:
        Route.to(model, parse_spec({"input": "a.wav"} | options))
    assert caught.value.code == "unsupported_option"
    question = parse_spec(
        {"input": "a.wav", "prompt": "Why?", "temperature": 1, "language": "en-GB"}
    )
    assert Route.to(model, question).language == "en"


def test_a_shape_that_the_kernels_lack_is_refused(tmp_path):
    config = json.loads((random_models.parakeet(tmp_path) / "config.json").read_text())
    config["encoder_config"]["subsampling_factor"] = 4
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="subsampling_factor is 4"):
        adapter_for(str(tmp_path), "speech", Hardware.of(Settings(), False), Settings())


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.gpu
def test_real_weights_on_a_gpu_make_as_few_word_errors_as_transformers():
    from reelmill.worker.models.speech.parakeet.packed import PackedParakeet

    checkpoint = need_model(REAL)
    rows = public_speech("librispeech")
    clips = [read_sound(row["path"]) for row in rows]
    device = torch.device("cuda")
    ours = PackedParakeet(checkpoint, checkpoint.config(), device, torch.bfloat16, 64, (4096, 512))
    reference = TransformersParakeet(checkpoint, device, torch.float32)
    tokenizer = checkpoint.tokenizer()

    def errors(results):
        texts = [tokenizer.decode(each["id"].tolist(), group_tokens=False) for each in results]
        return word_error_rate([row["text"] for row in rows], texts)

    with torch.inference_mode():
        expected = errors(reference(clips))
        assert errors(asyncio.run(ours(clips))) == pytest.approx(expected, abs=0.003)
    assert expected < 0.06
