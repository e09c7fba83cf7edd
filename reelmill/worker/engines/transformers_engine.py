"""The engine for machines without vLLM: a plain decoding loop over a transformers model."""

from __future__ import annotations

import functools
import uuid
from typing import Any

import llguidance.hf
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from reelmill import codec
from reelmill.worker.batcher import Batcher, BatchItem, check_wanted
from reelmill.worker.engines.protocol import Completion, Generator, Prompt, Request
from reelmill.worker.engines.sampling import Sampler
from reelmill.worker.hardware import Hardware

BATCH = 8  # requests; fewer when their prompts are long
PREFILL_CHUNK = 512  # tokens between looks at whether anyone still waits


class TransformersEngine:
    dead = False

    def __init__(
        self, generator: Generator, hardware: Hardware, chunk: int = PREFILL_CHUNK
    ) -> None:
        self._generator, self._chunk = generator, chunk
        self._model = self._load(hardware.dtype).to(hardware.device).eval()
        self._batcher: Batcher[Request, Completion] = Batcher(
            "transformers", self._run, BATCH, lambda request: 1 + len(request.prompt.ids) // 512
        )

    async def generate(self, request: Request) -> Completion:
        return await self._batcher.submit(request)

    def measure(self, prompt: Prompt) -> int:
        return len(prompt.ids)

    async def close(self) -> None:
        await self._batcher.close()

    def _load(self, dtype: str) -> Any:
        kind: Any = transformers.AutoModelForCausalLM
        if self._generator.rules:
            kind = transformers.WhisperForConditionalGeneration
            self._features = transformers.AutoFeatureExtractor.from_pretrained(
                self._generator.folder, trust_remote_code=False
            )
        return kind.from_pretrained(self._generator.folder, dtype=dtype, trust_remote_code=False)

    def _run(self, entries: list[BatchItem[Request]]) -> None:
        samplers = [Sampler(t.item, self._generator, self._grammar_tokenizer) for t in entries]
        batch = _Batch(self._model, self._listen(entries) if self._generator.rules else None)
        embeds = [self._embed(entry.item.prompt) for entry in entries]
        inputs = pad_sequence(embeds, batch_first=True, padding_side="left")
        real = pad_sequence([e.new_ones(len(e)) for e in embeds], True, padding_side="left").long()
        for chunk in zip(inputs.split(self._chunk, 1), real.split(self._chunk, 1), strict=True):
            check_wanted(entries)
            logits = batch.step(*chunk)
        while True:
            tokens = [sampler.choose(row) for sampler, row in zip(samplers, logits, strict=True)]
            for entry, sampler in zip(entries, samplers, strict=True):
                if sampler.done:
                    entry.resolve(self._completion(entry.item, sampler))
            going = [row for row, entry in enumerate(entries) if entry.pending]
            if not going:
                return
            if len(going) < len(entries):
                batch.keep(going)
                entries, samplers = [entries[i] for i in going], [samplers[i] for i in going]
            fed = torch.tensor([[tokens[row]] for row in going], device=self._model.device)
            logits = batch.step(self._model.get_input_embeddings()(fed), torch.ones_like(fed))

    def _listen(self, entries: list[BatchItem[Request]]) -> torch.Tensor:
        encoder, heard = self._model.get_encoder(), []
        for entry in entries:
            check_wanted(entries)
            audio = self._features(
                entry.item.prompt.audio, sampling_rate=16000, return_tensors="pt"
            )
            heard.append(encoder(audio.input_features.to(encoder.device, encoder.dtype))[0])
        return torch.cat(heard)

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
        return Completion(sampler.output, not sampler.stopped, raw)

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


class _Batch:
    """The attention state of left-padded requests that advance together."""

    def __init__(self, model: Any, audio: torch.Tensor | None) -> None:
        self._model, self._audio = model, audio
        self._cache: Any = None
        self._real: list[torch.Tensor] = []

    def step(self, embeds: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """The float32 logits of each request's last position, on the CPU."""
        self._real = [torch.cat([*self._real, real], 1)]
        positions = (self._real[0].cumsum(1) - 1).clamp_min(0)[:, -real.shape[1] :]
        output = self._model.get_decoder()(
            inputs_embeds=embeds,
            attention_mask=self._real[0],
            position_ids=positions,
            past_key_values=self._cache,
            use_cache=True,
            **({} if self._audio is None else {"encoder_hidden_states": self._audio}),
        )
        self._cache = output.past_key_values
        return self._model.get_output_embeddings()(output.last_hidden_state[:, -1]).float().cpu()

    def keep(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self._real[0].device)
        self._cache.batch_select_indices(index)
        self._real = [self._real[0][index]]
        self._audio = None if self._audio is None else self._audio[index]
