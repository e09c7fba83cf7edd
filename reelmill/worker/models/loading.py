"""Chooses the adapters and the engine, plans the GPU's memory, and loads the models."""

from __future__ import annotations

import importlib.util
import logging
import sys
from typing import Any

import torch
import transformers
from msgspec.structs import replace

from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.settings import Settings
from reelmill.worker.engines.gpu_split import GIB, Allowance, cpu_allowance, split_card
from reelmill.worker.engines.protocol import Engine, Generator
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.adapter import Adapter
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.families import family_of
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.models.speech.whisper import Whisper

log = logging.getLogger(__name__)

DEFAULTS = {
    "cpu": {
        "speech": "openai/whisper-base",
        "vision": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    },
    "cuda": {
        "speech": "zai-org/GLM-ASR-Nano-2512",
        "vision": "HuggingFaceTB/SmolVLM2-2.2B-Instruct",
    },
}


async def load_models(settings: Settings, tasks: set[str]) -> LoadedModels:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cuda = torch.cuda.is_available()
    hardware = Hardware.of(settings, cuda, not cuda or torch.cuda.is_bf16_supported(False))
    if cuda:
        # An encoder gives up the GIL at every launch, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
        torch.set_num_threads(1)  # the host's tensors are small, and its cores are the decoders'
    settings = with_engine_chosen(settings, hardware)
    adapters: list[Any] = [
        adapter_for(name, role, hardware, settings)
        for role, name in chosen_models(settings, tasks, hardware.device).items()
    ]
    # In turn: each engine looks at the card's free memory as it starts.
    for adapter, allowance in zip(adapters, _allowances(adapters, settings, hardware), strict=True):
        left_out = settings.engine == "ctranslate2" and not isinstance(adapter, Whisper)
        facts = {"model": adapter.name, "engine": "transformers" if left_out else settings.engine}
        log.info(
            "model.loading", extra=facts | {"cache_gib": round(allowance.cache_bytes / GIB, 1)}
        )
        generator = adapter.generator(settings.cache_folder)
        adapter.start(start_engine(generator, adapter.hardware, allowance, settings))
    return LoadedModels(hardware, adapters[:1], adapters[1:])


def chosen_models(settings: Settings, tasks: set[str], device: str) -> dict[str, str]:
    """By role. A worker that answers questions holds the speech model too."""
    named = {"speech": settings.speech_model, "vision": settings.vision_model}
    roles = ["speech", "vision"] if "ask" in tasks else ["speech"]
    return {role: named[role] or DEFAULTS[device][role] for role in roles}


def adapter_for(name: str, role: str, hardware: Hardware, settings: Settings) -> Adapter:
    checkpoint = Checkpoint.find(name, settings)
    family = family_of(checkpoint, role)
    if family.needs_vllm and settings.engine != "vllm":
        raise ModelError(f"{name} runs only in vLLM: install it, and set REELMILL_ENGINE=vllm")
    return family(checkpoint, hardware, settings)


def with_engine_chosen(settings: Settings, hardware: Hardware) -> Settings:
    """CTranslate2 runs Whisper alone, and leaves any other model to transformers."""
    kind, cuda = settings.engine, hardware.device == "cuda"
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


def _allowances(adapters: list[Adapter], settings: Settings, hardware: Hardware) -> list[Allowance]:
    footprints = [adapter.footprint() for adapter in adapters]
    if hardware.device == "cpu":
        return [cpu_allowance(footprint) for footprint in footprints]
    if settings.engine == "vllm":
        shrunk = [
            bool(settings.vllm_overrides.get("quantization")) and not each.checkpoint.quantisation
            for each in adapters
        ]
        footprints = [
            footprint.on_one_of(settings.gpus_per_worker, quantised)
            for footprint, quantised in zip(footprints, shrunk, strict=True)
        ]
    return split_card(footprints, *torch.cuda.mem_get_info(), settings.gpu_share)


def start_engine(
    generator: Generator, hardware: Hardware, allowance: Allowance, settings: Settings
) -> Engine:
    if settings.engine == "vllm":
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
