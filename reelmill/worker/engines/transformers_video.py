"""The transformers engine for a video model on the native route. It prunes nothing."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers.video_utils import VideoMetadata

from reelmill.worker.batcher import BatchItem, check_wanted
from reelmill.worker.engines.protocol import Prompt, Request, Video
from reelmill.worker.engines.transformers_engine import Scoring, TransformersEngine


class TransformersVideoEngine(TransformersEngine):
    def measure(self, prompt: Prompt) -> int:
        return len(self._model_inputs(prompt)["input_ids"][0])

    def _load(self, dtype: str) -> Any:
        # One request at a time, since the model stores its 3-D positions' offset on itself.
        self._model_lock = threading.Lock()
        folder = self._generator.folder
        self._processor = transformers.AutoProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
        return transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False
        )

    def _run_batch(self, entries: list[BatchItem[Request]]) -> None:
        for entry in filter(lambda each: each.pending, entries):
            with self._model_lock:
                self._generate(entry)
            check_wanted(entries)

    def _generate(self, entry: BatchItem[Request]) -> None:
        sampler = self._sampler(entry.item)
        inputs = self._model_inputs(entry.item.prompt)
        output = self._prefill(inputs, use_cache=True, logits_to_keep=1)
        while entry.pending:
            token = sampler.sample(output.logits[0, -1].float().cpu())
            if sampler.done:
                expanded = replace(entry.item, prompt=Prompt(inputs.input_ids[0].tolist()))
                entry.resolve(self._completion(expanded, sampler))
            else:
                ids = torch.tensor([[token]], device=self._model.device)
                output = self._model(ids, past_key_values=output.past_key_values)

    def _score_batch(self, entries: list[BatchItem[Scoring]]) -> None:
        """Positions are counted from the end, since the video's placeholder becomes many tokens."""
        for entry in filter(lambda each: each.pending, entries):
            prompt, positions = entry.item
            from_end = [each - len(prompt.ids) for each in positions]
            with self._model_lock:
                inputs = self._model_inputs(prompt)
                output = self._prefill(inputs, use_cache=False, logits_to_keep=1 - min(from_end))
            logprobs = output.logits[0].float().log_softmax(-1)
            entry.resolve([float(logprobs[each - 1, prompt.ids[each]]) for each in from_end])

    def _prefill(self, inputs: Any, **options: Any) -> Any:
        self._model.model.rope_deltas = None
        return self._model(**inputs.to(self._model.device, self._model.dtype), **options)

    def _model_inputs(self, prompt: Prompt) -> Any:
        """The processor gets only the video's placeholder, so it never parses the user's text."""
        processor = self._processor
        ids = prompt.ids
        inputs = transformers.BatchFeature()
        if prompt.video:
            assert isinstance(self._generator.native, Video)
            index = ids.index(processor.video_token_id)
            inputs = processor(
                text=[processor.tokenizer.decode(ids[index - 1 : index + 2])],
                videos=[prompt.video.frames],
                video_metadata=[VideoMetadata(**prompt.video.timing)],
                add_special_tokens=False,
                return_tensors="pt",
                **self._generator.native.options,
            )
            ids = ids[: index - 1] + inputs.input_ids[0].tolist() + ids[index + 2 :]
        inputs["input_ids"] = torch.tensor([ids])
        # transformers marks text with 0 and video with 2.
        inputs["mm_token_type_ids"] = 2 * (inputs.input_ids == processor.video_token_id).int()
        inputs.pop("attention_mask", None)
        return inputs
