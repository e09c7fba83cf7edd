"""The engine for machines without vLLM: a plain decoding loop over a transformers model."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import llguidance.hf
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from reelmill import codec
from reelmill.worker.batcher import Batcher, BatchItem, check_wanted
from reelmill.worker.engines.protocol import Completion, Generator, Prompt, Request
from reelmill.worker.engines.sampling import Sampler
from reelmill.worker.hardware import Hardware

BATCH_SIZE = 8  # requests; each 512 tokens of a prompt count as one more
PREFILL_CHUNK = 512  # tokens of the prompts between checks for cancellation


class Scoring(NamedTuple):
    prompt: Prompt
    positions: Sequence[int]


class TransformersEngine:
    dead = False

    def __init__(self, generator: Generator, hardware: Hardware) -> None:
        self._generator = generator
        self._model = self._load(hardware.dtype).to(hardware.device).eval()
        self._batcher: Batcher[Request, Completion] = Batcher(
            "transformers",
            self._run_batch,
            BATCH_SIZE,
            lambda request: 1 + len(request.prompt.ids) // 512,
        )
        self._scorer: Batcher[Scoring, list[float]] = Batcher(
            "scoring", self._score_batch, BATCH_SIZE, lambda _: 1
        )

    async def generate(self, request: Request) -> Completion:
        return await self._batcher.submit(request)

    async def score(self, prompt: Prompt, positions: Sequence[int], salt: str) -> list[float]:
        return await self._scorer.submit(Scoring(prompt.head(max(positions) + 1), positions))

    def measure(self, prompt: Prompt) -> int:
        return len(prompt.ids)

    async def close(self) -> None:
        await self._batcher.close()
        await self._scorer.close()

    def _load(self, dtype: str) -> Any:
        model_class: Any = transformers.AutoModelForCausalLM
        if self._generator.rules:  # only Whisper has timestamp rules
            model_class = transformers.WhisperForConditionalGeneration
            self._feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(
                self._generator.folder, trust_remote_code=False
            )
        return model_class.from_pretrained(
            self._generator.folder, dtype=dtype, trust_remote_code=False
        )

    def _run_batch(self, entries: list[BatchItem[Request]]) -> None:
        """Prefills all prompts, then decodes a token a step. Finished requests leave the batch."""
        samplers = [self._sampler(entry.item) for entry in entries]
        encoded_audio = self._encode_audio(entries) if self._generator.rules else None
        batch = _DecodingBatch(self._model, encoded_audio)
        embeds = [self._embed(entry.item.prompt) for entry in entries]
        inputs = pad_sequence(embeds, batch_first=True, padding_side="left")
        ones = [rows.new_ones(len(rows)) for rows in embeds]
        mask = pad_sequence(ones, batch_first=True, padding_side="left").long()
        for chunk in zip(inputs.split(PREFILL_CHUNK, 1), mask.split(PREFILL_CHUNK, 1), strict=True):
            check_wanted(entries)
            logits = batch.step(*chunk)
        while True:
            tokens = [sampler.sample(row) for sampler, row in zip(samplers, logits, strict=True)]
            for entry, sampler in zip(entries, samplers, strict=True):
                if sampler.done:
                    entry.resolve(self._completion(entry.item, sampler))
            unfinished = [row for row, entry in enumerate(entries) if entry.pending]
            if not unfinished:
                return
            if len(unfinished) < len(entries):
                batch.keep_rows(unfinished)
                entries = [entries[row] for row in unfinished]
                samplers = [samplers[row] for row in unfinished]
            ids = torch.tensor([[tokens[row]] for row in unfinished], device=self._model.device)
            logits = batch.step(self._model.get_input_embeddings()(ids), torch.ones_like(ids))

    def _score_batch(self, entries: list[BatchItem[Scoring]]) -> None:
        """One forward pass. Padding is on the right, where no token attends to it."""
        embeds = [self._embed(entry.item.prompt) for entry in entries]
        inputs = pad_sequence(embeds, batch_first=True)
        states = self._model.get_decoder()(inputs_embeds=inputs, use_cache=False).last_hidden_state
        for entry, rows in zip(entries, states, strict=True):
            prompt, positions = entry.item
            logits = self._model.get_output_embeddings()(rows[[each - 1 for each in positions]])
            ids = [prompt.ids[each] for each in positions]
            entry.resolve(logits.float().log_softmax(-1)[range(len(ids)), ids].tolist())

    def _sampler(self, request: Request) -> Sampler:
        return Sampler(request, self._generator, self._grammar_tokenizer)

    def _encode_audio(self, entries: list[BatchItem[Request]]) -> torch.Tensor:
        encoder = self._model.get_encoder()
        encoded = []
        for entry in entries:
            check_wanted(entries)
            audio = self._feature_extractor(
                entry.item.prompt.audio, sampling_rate=16000, return_tensors="pt"
            )
            encoded.append(encoder(audio.input_features.to(encoder.device, encoder.dtype))[0])
        return torch.cat(encoded)

    def _embed(self, prompt: Prompt) -> torch.Tensor:
        embeds = self._model.get_input_embeddings()(torch.tensor(prompt.ids).to(self._model.device))
        if prompt.media is not None:
            embeds[~torch.tensor(prompt.is_text)] = prompt.media.to(embeds)
        return embeds

    def _completion(self, request: Request, sampler: Sampler) -> Completion:
        raw = None
        if request.keep_raw:
            text = self._tokenizer.decode(sampler.output, skip_special_tokens=True)
            reason = "stop" if sampler.stopped else "length"
            output = codec.CompletionOutput(0, text, sampler.output, finish_reason=reason)
            raw = codec.RequestOutput(
                uuid.uuid4().hex, None, request.prompt.ids, None, [output], True
            )
        return Completion(sampler.output, not sampler.stopped, raw, sampler.logprobs)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(
            self._generator.folder, trust_remote_code=False
        )

    @functools.cache  # noqa: B019 - an engine lives as long as its process
    def _grammar_tokenizer(self) -> Any:
        size = max(
            self._model.config.get_text_config(decoder=True).vocab_size, len(self._tokenizer)
        )
        return llguidance.hf.from_tokenizer(self._tokenizer, size, self._generator.stop_ids[0])


class _DecodingBatch:
    """The KV cache and attention mask of left-padded requests that are decoded together."""

    def __init__(self, model: Any, encoded_audio: torch.Tensor | None) -> None:
        self._model = model
        self._encoded_audio = encoded_audio
        self._cache: Any = None
        self._mask: Any = None  # [requests, positions], 0 for padding

    def step(self, embeds: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Appends positions. Returns each request's next-token logits, as float32 on the CPU."""
        self._mask = mask if self._mask is None else torch.cat([self._mask, mask], 1)
        positions = (self._mask.cumsum(1) - 1).clamp_min(0)[:, -mask.shape[1] :]
        output = self._model.get_decoder()(
            inputs_embeds=embeds,
            attention_mask=self._mask,
            position_ids=positions,
            past_key_values=self._cache,
            use_cache=True,
            **(
                {}
                if self._encoded_audio is None
                else {"encoder_hidden_states": self._encoded_audio}
            ),
        )
        self._cache = output.past_key_values
        return self._model.get_output_embeddings()(output.last_hidden_state[:, -1]).float().cpu()

    def keep_rows(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self._mask.device)
        self._cache.batch_select_indices(index)
        self._mask = self._mask[index]
        self._encoded_audio = None if self._encoded_audio is None else self._encoded_audio[index]
