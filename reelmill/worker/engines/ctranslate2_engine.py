"""Whisper in int8 on a CPU, by CTranslate2.

It has no hook for our penalties or our sampler. A request that needs them, as a window does that
is heard again after a loop, goes to the transformers engine, which is loaded at the first one.
"""

from __future__ import annotations

import asyncio
import itertools
from pathlib import Path

import ctranslate2
import numpy as np
import torch
import transformers

from reelmill.worker.batcher import Batcher, BatchItem, check_wanted
from reelmill.worker.engines.protocol import Completion, Generator, Prompt, Request
from reelmill.worker.engines.timestamp_rules import LATEST_FIRST_STAMP
from reelmill.worker.engines.transformers_engine import TransformersEngine
from reelmill.worker.hardware import Hardware

BATCH = 8  # windows; a batch cannot be stopped once it generates


def convert(source: Path, folder: Path) -> None:
    converter = ctranslate2.converters.TransformersConverter(str(source))
    converter.convert(str(folder), quantization="int8", force=True)


class CTranslate2Engine:
    dead = False

    def __init__(self, generator: Generator, converted: Path, hardware: Hardware) -> None:
        assert generator.rules
        self._generator, self._rules, self._hardware = generator, generator.rules, hardware
        self._model = ctranslate2.models.Whisper(
            str(converted), compute_type="int8", intra_threads=torch.get_num_threads()
        )
        self._features = transformers.WhisperFeatureExtractor.from_pretrained(generator.folder)
        self._tokenizer = transformers.WhisperTokenizer.from_pretrained(generator.folder)
        self._batcher: Batcher[Request, Completion] = Batcher("ctranslate2", self._run, BATCH)
        self._full: asyncio.Future[TransformersEngine] | None = None

    async def generate(self, request: Request) -> Completion:
        if not (request.sampling.has_penalty or request.sampling.temperature or request.keep_raw):
            return await self._batcher.submit(request)
        self._full = self._full or asyncio.ensure_future(
            asyncio.to_thread(TransformersEngine, self._generator, self._hardware)
        )
        return await (await asyncio.shield(self._full)).generate(request)

    def measure(self, prompt: Prompt) -> int:
        return len(prompt.ids)

    async def close(self) -> None:
        await self._batcher.close()
        if self._full:
            await (await self._full).close()

    def _run(self, entries: list[BatchItem[Request]]) -> None:
        """One pass of the encoder serves both to name the language and to write."""
        writing = []
        for entry in entries:
            check_wanted(entries)
            request = entry.item
            features = self._features(request.prompt.audio, sampling_rate=16000).input_features
            heard = self._model.encode(_view(np.asarray(features, np.float32)))
            named: list[int] = []
            if self._rules.languages and request.prompt.ids[-1] == self._rules.start:
                language = self._model.detect_language(heard)[0][0][0]
                named = [self._tokenizer.convert_tokens_to_ids(language), self._rules.task]
            if request.max_tokens <= len(named):
                entry.resolve(Completion(named[: request.max_tokens], cut_off=True))
            else:
                writing.append((len(request.prompt.ids) + len(named), entry, named, heard))
        writing.sort(key=lambda each: each[0])
        for length, group in itertools.groupby(writing, lambda each: each[0]):  # as it demands
            _, batch, openings, encoded = zip(*group, strict=True)
            check_wanted(list(batch))
            self._write(batch, openings, np.concatenate(list(map(np.asarray, encoded))), length)

    def _write(
        self,
        entries: tuple[BatchItem[Request], ...],
        openings: tuple[list[int], ...],
        heard: np.ndarray,
        length: int,
    ) -> None:
        rules, pairs = self._rules, list(zip(entries, openings, strict=True))
        most = max(entry.item.max_tokens - len(named) for entry, named in pairs)
        most = min(most, self._generator.window - length)
        results = self._model.generate(
            _view(heard),
            [entry.item.prompt.ids + named for entry, named in pairs],
            beam_size=1,
            max_length=max(2 * most, most + length),  # it writes half of this at most
            suppress_blank=False,
            suppress_tokens=[*rules.suppressed, *range(rules.start, rules.first_stamp)],
            max_initial_timestamp_index=LATEST_FIRST_STAMP,
        )
        for (entry, named), result in zip(pairs, results, strict=True):
            ids, limit = named + result.sequences_ids[0], entry.item.max_tokens
            cut_off = len(ids) >= min(limit, most + len(named))
            entry.resolve(Completion(ids[:limit], cut_off))


def _view(array: np.ndarray) -> ctranslate2.StorageView:
    return ctranslate2.StorageView.from_array(np.ascontiguousarray(array))
