"""Checkpoints with seeded random weights, written by transformers' own classes.

They need no download. `full=True` gives the published shape; otherwise they are tiny.
"""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.needs import ROOT
from tests.recordings import speech

TINY_TEXT = {
    "model_type": "llama", "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2,
}  # fmt: skip
GLM_TEMPLATE = (
    "<|user|>\n<|begin_of_audio|><|pad|><|end_of_audio|><|user|>\n"
    "{{ messages[0]['content'][1]['text'] }}<|assistant|>{{ '\\n' }}"
)


def byte_tokenizer(size, controls):
    """A byte-level BPE of `size` tokens, the last of which are `controls`."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trained.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    phrases = "Frame from series frames video Please transcribe this audio into text User Assistant"
    trained.train_from_iterator([(ROOT / "LICENSE").read_text(), *[phrases] * 50], trainer)
    state = json.loads(trained.to_str())
    vocabulary = state["model"]["vocab"]
    vocabulary |= {f"Ġw{id}": id for id in range(len(vocabulary), size - len(controls))}
    whole = Tokenizer.from_str(json.dumps(state))
    whole.add_special_tokens(controls)
    return whole


def save_seeded(folder, kind, config, full, **options):
    """Norms and biases start as ones and zeros, which would hide a mistake in using them."""
    torch.manual_seed(0)
    with torch.device("cuda" if full and torch.cuda.is_available() else "cpu"):
        model = kind._from_config(config, dtype=torch.bfloat16 if full else torch.float32)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1 and not full:
                weight += torch.randn_like(weight) * 0.1
    model.save_pretrained(folder, **options)
    del model
    torch.cuda.empty_cache()


def glm_asr(folder, full=False, published_keys=True):
    names = ["endoftext", "user", "assistant", "begin_of_audio", "end_of_audio", "pad"]
    size = 59264 if full else 1024
    backend = byte_tokenizer(size, [f"<|{name}|>" for name in names])
    text = {"vocab_size": size, "eos_token_id": [size - 6, size - 5]}
    audio = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
    audio |= {"num_attention_heads": 2, "initializer_range": 0.1}
    config = transformers.GlmAsrConfig(
        audio_config=None if full else audio,
        text_config=text if full else TINY_TEXT | text,
        audio_token_id=size - 1,
        tie_word_embeddings=False,
    )
    save_seeded(folder, transformers.GlmAsrForConditionalGeneration, config, full)
    if published_keys:
        weights = load_file(folder / "model.safetensors")
        renamed = {key.replace(".model.model.", ".model."): value for key, value in weights.items()}
        save_file(renamed, folder / "renamed", {"format": "pt"})
        (folder / "renamed").replace(folder / "model.safetensors")
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=backend, eos_token="<|endoftext|>", pad_token="<|endoftext|>"
    )
    features = transformers.WhisperFeatureExtractor(feature_size=128)
    transformers.GlmAsrProcessor(features, tokenizer, GLM_TEMPLATE).save_pretrained(folder)
    return folder


def smolvlm(folder, full=False, context_length=8192, side=None):
    """The full shape is SmolVLM2-2.2B's."""
    controls = [
        "<|im_start|>",
        "<global-img>",
        "<fake_token_around_image>",
        "<image>",
        "<end_of_utterance>",
    ]
    size = 49280 if full else 1024
    text = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24}
    text |= {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 32}
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
    vision |= {"num_attention_heads": 16, "image_size": 384, "patch_size": 14}
    tiny = {"hidden_size": 144, "intermediate_size": 128, "num_hidden_layers": 2}
    tiny |= {
        "num_attention_heads": 2,
        "image_size": 132,
        "patch_size": 14,
        "initializer_range": 0.1,
    }
    tiny |= {"image_size": side, "patch_size": side // 9} if side else {}
    both = {"vocab_size": size, "max_position_embeddings": context_length, "eos_token_id": size - 1}
    config = transformers.SmolVLMConfig(
        text_config=(text if full else TINY_TEXT) | both,
        vision_config=vision if full else tiny,
        scale_factor=3,
        image_token_id=size - 2,
        pad_token_id=0,
    )
    save_seeded(folder, transformers.SmolVLMForConditionalGeneration, config, full)
    backend = byte_tokenizer(size, controls)
    transformers.TokenizersBackend(
        tokenizer_object=backend, eos_token=controls[-1]
    ).save_pretrained(folder)
    return folder


def whisper(folder):
    names = [
        "endoftext",
        "startoftranscript",
        "en",
        "de",
        "translate",
        "transcribe",
        "startofprev",
        "notimestamps",
    ]
    controls = [f"<|{name}|>" for name in names] + [f"<|{step / 50:.2f}|>" for step in range(1501)]
    end = 1000
    backend = byte_tokenizer(end + len(controls), controls)
    config = transformers.WhisperConfig(
        vocab_size=end + len(controls), d_model=128, encoder_layers=2, decoder_layers=2,
        encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=256,
        decoder_ffn_dim=256, init_std=0.2, pad_token_id=end, bos_token_id=end, eos_token_id=end,
        decoder_start_token_id=end + 1, begin_suppress_tokens=None,
    )  # fmt: skip
    save_seeded(folder, transformers.WhisperForConditionalGeneration, config, full=False)
    generation = {"lang_to_id": {"<|en|>": end + 2, "<|de|>": end + 3}, "suppress_tokens": [1, 2]}
    (folder / "generation_config.json").write_text(json.dumps(generation | {"eos_token_id": end}))
    tokenizer = transformers.WhisperTokenizer(tokenizer_object=backend)
    transformers.WhisperProcessor(
        transformers.WhisperFeatureExtractor(), tokenizer
    ).save_pretrained(folder)
    return folder


def parakeet(folder, biases=False):
    """It emits tokens and blanks about equally often, with every duration."""
    encoder = {
        "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_mel_bins": 80,
        "num_attention_heads": 2, "num_key_value_heads": 2, "subsampling_conv_channels": 16,
        "attention_bias": biases, "convolution_bias": biases, "scale_input": biases,
        "initializer_range": 0.15,
    }  # fmt: skip
    pieces = [
        "<unk>",
        "<pad>",
        ".",
        ",",
        *(f"▁{letter}" for letter in "abcdefghijklm"),
        *"nopqrstu",
    ]
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder, decoder_hidden_size=48, vocab_size=len(pieces) + 1,
        blank_token_id=len(pieces), pad_token_id=1, initializer_range=0.3,
    )  # fmt: skip
    save_seeded(folder, transformers.ParakeetForTDT, config, full=False)
    features = transformers.ParakeetFeatureExtractor(feature_size=80)
    features.save_pretrained(folder)
    model = transformers.ParakeetForTDT.from_pretrained(folder).requires_grad_(False)
    for name, statistic in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            statistic += 0.5 * torch.rand_like(statistic)
    # Random weights give much the same row for any sound, and so one token. Remove what is common.
    inputs = features(speech(), sampling_rate=16000, return_tensors="pt")
    rows = model.get_audio_features(**inputs).pooler_output[0]
    model.encoder_projector.bias.sub_(rows.mean(0)).div_(rows.std(0))
    model.encoder_projector.weight.div_(rows.std(0)[:, None])
    head = model.joint.head
    head.weight -= head.weight.mean(1, keepdim=True)
    head.bias[len(pieces)] += 2  # the blank
    head.bias[len(pieces) + 1] -= 10  # staying at a row, which can go on for ever
    model.save_pretrained(folder / "changed")
    (folder / "changed/model.safetensors").replace(folder / "model.safetensors")
    durations = list(range(len(pieces) + 1, len(pieces) + 6))
    generation = {"decoder_start_token_id": len(pieces), "suppress_tokens": durations}
    (folder / "generation_config.json").write_text(json.dumps(generation | {"pad_token_id": 1}))
    vocabulary = {piece: number for number, piece in enumerate([*pieces, "<blank>"])}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    backend.decoder = decoders.Metaspace()
    transformers.TokenizersBackend(tokenizer_object=backend).save_pretrained(folder)
    return folder
