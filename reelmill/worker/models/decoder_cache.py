"""Extracts a model's text decoder as a checkpoint of its own, for the embeds route."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.preparing import prepared

FORMAT_VERSION = 1  # part of the folder's name; raise it when the files change
SHARD_BYTES = 2 << 30


class DecoderKeys(NamedTuple):
    """The prefixes of the decoder's weight names in a family's checkpoints."""

    body: tuple[str, ...]  # become `model.`
    head: tuple[str, ...]  # become `lm_head.`


def extracted_decoder(
    checkpoint: Checkpoint, config: Any, keys: DecoderKeys, stop_ids: tuple[int, ...], cache: Path
) -> Path:
    """The decoder's folder under `cache`. It is written on first use."""
    folder = cache / f"decoder-{FORMAT_VERSION}-{checkpoint.revision}"
    return prepared(folder, lambda draft: _write(checkpoint, config, keys, stop_ids, draft))


def _write(
    checkpoint: Checkpoint, config: Any, keys: DecoderKeys, stop_ids: tuple[int, ...], folder: Path
) -> None:
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(_shards(checkpoint, keys)):
        name = f"model-{number:05}.safetensors"
        save_file(shard, folder / name, {"format": "pt"})
        weight_map |= dict.fromkeys(shard, name)
    if "model.embed_tokens.weight" not in weight_map:
        raise ModelError(f"{checkpoint.name} has no decoder under {' or '.join(keys.body)}")
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))

    config = copy.deepcopy(config)
    config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config.model_type]]
    config.tie_word_embeddings = "lm_head.weight" not in weight_map
    config.eos_token_id = list(stop_ids)
    config.use_cache = True
    if checkpoint.quantisation:
        config.quantization_config = _rename_layers(checkpoint.quantisation, keys)
    config.save_pretrained(folder)

    # A grammar ends its answer with the tokenizer's end token, so that must be a stop id.
    tokenizer = checkpoint.tokenizer()
    tokenizer.eos_token = tokenizer.convert_ids_to_tokens(stop_ids[0])
    tokenizer.save_pretrained(folder)


def _rename_layers(quantisation: dict[str, Any], keys: DecoderKeys) -> Any:
    """A quantisation config lists the unquantised layers by name, and extraction renames them."""
    text = json.dumps(quantisation)
    for target, prefixes in (("model", keys.body), ("lm_head", keys.head)):
        for prefix in prefixes:
            text = text.replace(f'"{prefix.removesuffix(".")}', f'"{target}')
    return json.loads(text)


def _shards(checkpoint: Checkpoint, keys: DecoderKeys) -> Iterator[dict[str, torch.Tensor]]:
    shard: dict[str, torch.Tensor] = {}
    for target, prefixes in (("model.", keys.body), ("lm_head.", keys.head)):
        for name, tensor in checkpoint.tensors(*prefixes):
            if sum(each.nbytes for each in shard.values()) > SHARD_BYTES:
                yield shard
                shard = {}
            shard[target + name] = tensor
    yield shard
