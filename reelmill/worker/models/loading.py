"""Chooses the adapters and the engine, plans the GPU's memory, and loads the models."""

from __future__ import annotations

import functools
import importlib.util
import logging
import sys
from typing import Any

import torch
import transformers
from msgspec.structs import replace

from reelmill.kernels import HAS_TRITON
from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.settings import Settings
from reelmill.worker.engines.gpu_split import GIB, Allowance, Footprint, cpu_allowance, split_gpu
from reelmill.worker.engines.protocol import Engine, Generator
from reelmill.worker.hardware import Hardware
from reelmill.worker.models import defaults
from reelmill.worker.models.adapter import Adapter
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.defaults import NeededModel, listed_models, needed_models
from reelmill.worker.models.families import family_of
from reelmill.worker.models.protocol import Aligner, SpeakerModel
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.models.routing import AUTO, AutoSpeech, LazyModel
from reelmill.worker.models.speakers.model import SpeakerEncoder
from reelmill.worker.models.speech.whisper.aligner import WhisperAligner

log = logging.getLogger(__name__)

FRONT_END = Footprint("the front end", encoder_working_bytes=5 * GIB // 2)
WORDS_AND_SPEAKERS_BYTES = 3 * GIB  # kept free for the aligner and the speaker model
NVDEC_STREAM_BYTES = GIB // 6  # kept free for each, with its part of a CUDA context
ON_DEMAND_BYTES = 10 * GIB  # kept free for each model that is loaded on first need


async def load_models(settings: Settings, tasks: set[str]) -> LoadedModels:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cuda = torch.cuda.is_available()
    hardware = Hardware.of(
        settings, cuda, not cuda or torch.cuda.is_bf16_supported(False), HAS_TRITON
    )
    if cuda:
        # An encoder gives up the GIL at every launch, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
        torch.set_num_threads(1)  # the host's tensors are small, and its cores are the decoders'
    settings = with_engine_chosen(settings, hardware)
    speech_names = listed_models(settings, "speech", hardware.device)
    adapters: dict[NeededModel, Any] = {
        model: adapter_for(model.name, model.role, hardware, settings)
        for model in needed_models(settings, tasks, hardware.device)
    }
    late_vision = defaults.on_demand_vision_model(settings, tasks, hardware.device)
    reserves = [WORDS_AND_SPEAKERS_BYTES, ON_DEMAND_BYTES if AUTO in speech_names else 0]
    reserves += [ON_DEMAND_BYTES] if late_vision else []
    if late_vision or any(model.role == "vision" for model in adapters):
        reserves.append(hardware.gpu_decoders * NVDEC_STREAM_BYTES)
    allowances = _allowances(list(adapters.values()), settings, hardware, reserves)
    # In turn: each engine looks at the GPU's free memory as it starts.
    for adapter, allowance in zip(adapters.values(), allowances, strict=True):
        start_model(adapter, allowance, settings)
    speech = [
        _auto(adapters, hardware, settings)
        if name == AUTO
        else adapters[NeededModel("speech", name)]
        for name in speech_names
    ]
    vision = [adapter for model, adapter in adapters.items() if model.role == "vision"]
    text = [adapter for model, adapter in adapters.items() if model.role == "text"]
    on_demand = _on_demand(late_vision, "vision", hardware, settings) if late_vision else None
    load_speakers = functools.partial(SpeakerEncoder, settings.speaker_model, hardware, settings)
    speakers = LazyModel[SpeakerModel]("the speaker model (REELMILL_SPEAKER_MODEL)", load_speakers)
    aligner = LazyModel(defaults.ALIGNMENT_MODEL, lambda: _load_aligner(hardware, settings))
    return LoadedModels(hardware, speech, vision, speakers, aligner, text, on_demand)


def adapter_for(name: str, role: str, hardware: Hardware, settings: Settings) -> Adapter:
    """Fetches the weights only once the config has shown that they can be used."""
    config = Checkpoint.find_config(name, settings)
    family = family_of(name, config, role)
    if family.needs_vllm and settings.engine != "vllm":
        raise ModelError(f"{name} runs only in vLLM: install it, and set REELMILL_ENGINE=vllm")
    return family(Checkpoint.find(name, settings), hardware, settings)


def with_engine_chosen(settings: Settings, hardware: Hardware) -> Settings:
    """CTranslate2 runs Whisper alone, and leaves any other model to transformers."""
    kind = settings.engine
    cuda = hardware.device == "cuda"
    if kind == "auto":
        kind = "vllm" if cuda else "ctranslate2" if settings.dtype == "auto" else "transformers"
        return replace(settings, engine=kind if importlib.util.find_spec(kind) else "transformers")
    if importlib.util.find_spec(kind) is None:
        remedy = '".[vllm]"' if kind == "vllm" else kind
        raise InvalidSettings(
            f"REELMILL_ENGINE is {kind}, which is not installed: pip install {remedy}"
        )
    if kind == "ctranslate2" and cuda:
        raise InvalidSettings("REELMILL_ENGINE is ctranslate2, which is for machines without a GPU")
    return settings


def start_model(adapter: Adapter, allowance: Allowance, settings: Settings) -> None:
    generator = adapter.generator(settings.cache_folder)
    engine = _engine_name(generator, settings)
    cache_gib = round(allowance.cache_bytes / GIB, 1)
    log.info(
        "model.loading", extra={"model": adapter.name, "engine": engine, "cache_gib": cache_gib}
    )
    if generator:
        adapter.engine = _start_engine(engine, generator, adapter.hardware, allowance, settings)
    adapter.start()


def _auto(adapters: dict[NeededModel, Any], hardware: Hardware, settings: Settings) -> AutoSpeech:
    return AutoSpeech(
        english=adapters[NeededModel("speech", defaults.ENGLISH_MODEL)],
        multilingual=adapters[NeededModel("speech", defaults.MULTILINGUAL_MODEL)],
        identifier=adapters[NeededModel("language", defaults.LANGUAGE_ID_MODEL)],
        on_demand=_on_demand(defaults.ON_DEMAND_MODEL, "speech", hardware, settings),
    )


def _on_demand(name: str, role: str, hardware: Hardware, settings: Settings) -> LazyModel[Any]:
    return LazyModel(name, functools.partial(_load_on_demand, name, role, hardware, settings))


def _load_on_demand(name: str, role: str, hardware: Hardware, settings: Settings) -> Any:
    adapter = adapter_for(name, role, hardware, settings)
    if hardware.device == "cpu":
        allowance = cpu_allowance(adapter.footprint())
    else:
        free, total = torch.cuda.mem_get_info()
        footprints = [_footprint(adapter, settings)]
        (allowance,) = split_gpu(footprints, min(free, ON_DEMAND_BYTES), total, settings.gpu_share)
    start_model(adapter, allowance, settings)
    return adapter


def _load_aligner(hardware: Hardware, settings: Settings) -> Aligner:
    checkpoint = Checkpoint.find(defaults.ALIGNMENT_MODEL, settings)
    aligner = WhisperAligner(checkpoint, hardware, settings)
    aligner.start()
    return aligner


def _allowances(
    adapters: list[Adapter], settings: Settings, hardware: Hardware, reserves: list[int]
) -> list[Allowance]:
    if hardware.device == "cpu":
        return [cpu_allowance(adapter.footprint()) for adapter in adapters]
    footprints = [*(_footprint(adapter, settings) for adapter in adapters), FRONT_END]
    return split_gpu(footprints, *torch.cuda.mem_get_info(), settings.gpu_share, reserves)[:-1]


def _footprint(adapter: Adapter, settings: Settings) -> Footprint:
    if settings.engine != "vllm":
        return adapter.footprint()
    quantised = bool(settings.vllm_overrides.get("quantization"))
    shrinks = quantised and not adapter.checkpoint.quantisation
    return adapter.footprint().on_one_of(settings.gpus_per_worker, shrinks)


def _engine_name(generator: Generator | None, settings: Settings) -> str:
    if generator is None:
        return "none"
    if settings.engine == "ctranslate2" and not generator.converted:
        return "transformers"
    return settings.engine


def _start_engine(
    name: str, generator: Generator, hardware: Hardware, allowance: Allowance, settings: Settings
) -> Engine:
    if name == "vllm":
        from reelmill.worker.engines.vllm_engine import VllmEngine

        return VllmEngine(generator, hardware, allowance, settings)
    if generator.converted:
        from reelmill.worker.engines.ctranslate2_engine import CTranslate2Engine

        return CTranslate2Engine(generator, generator.converted, hardware)
    if generator.native:
        from reelmill.worker.engines.transformers_video import TransformersVideoEngine

        return TransformersVideoEngine(generator, hardware)
    from reelmill.worker.engines.transformers_engine import TransformersEngine

    return TransformersEngine(generator, hardware)
