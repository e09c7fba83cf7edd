"""The transformers engine for a video model on the native route. It prunes nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers.video_utils import VideoMetadata

from reelmill.worker.batcher import BatchItem, check_wanted
from reelmill.worker.engines.protocol import Prompt, Request, Video
from reelmill.worker.engines.sampling import Sampler
from reelmill.worker.engines.transformers_engine import TransformersEngine


class TransformersVideoEngine(TransformersEngine):
    def measure(self, prompt: Prompt) -> int:
        return len(self._inputs(prompt)["input_ids"][0])

    def _load(self, dtype: str) -> Any:
        folder = self._generator.folder
        self._processor = transformers.AutoProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
        return transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False
        )

    def _run(self, entries: list[BatchItem[Request]]) -> None:
        """One at a time, since the model keeps the offset of its 3-D positions on itself."""
        for entry in filter(lambda each: each.pending, entries):
            sampler = Sampler(entry.item, self._generator, self._grammar_tokenizer)
            inputs = self._inputs(entry.item.prompt).to(self._model.device, self._model.dtype)
            self._model.model.rope_deltas = None
            output = self._model(**inputs, use_cache=True, logits_to_keep=1)
            while entry.pending:
                token = sampler.choose(output.logits[0, -1].float().cpu())
                if sampler.done:
                    expanded = replace(entry.item, prompt=Prompt(inputs.input_ids[0].tolist()))
                    entry.resolve(self._completion(expanded, sampler))
                else:
                    fed = torch.tensor([[token]], device=self._model.device)
                    output = self._model(fed, past_key_values=output.past_key_values)
            check_wanted(entries)

    def _inputs(self, prompt: Prompt) -> Any:
        """The processor sees only the video's placeholder, so that the user's text stays text."""
        processor, ids, given = self._processor, prompt.ids, transformers.BatchFeature()
        if prompt.video:
            assert isinstance(self._generator.native, Video)
            at = ids.index(processor.video_token_id)
            given = processor(
                text=[processor.tokenizer.decode(ids[at - 1 : at + 2])],
                videos=[prompt.video.frames],
                video_metadata=[VideoMetadata(**prompt.video.timing)],
                add_special_tokens=False,
                return_tensors="pt",
                **self._generator.native.options,
            )
            ids = ids[: at - 1] + given.input_ids[0].tolist() + ids[at + 2 :]
        given["input_ids"] = torch.tensor([ids])
        given["mm_token_type_ids"] = 2 * (given.input_ids == processor.video_token_id).int()
        given.pop("attention_mask", None)
        return given
