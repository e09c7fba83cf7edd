"""Chooses the adapters and the engine, plans the GPU's memory, and loads the models."""

from __future__ import annotations

import importlib.util
import json
import logging
import sys
from typing import Any

import torch
import transformers

from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.settings import Settings
from reelmill.worker.engines.gpu_split import GIB, Allowance, cpu_allowance, split_card
from reelmill.worker.engines.protocol import Engine, Generator
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.adapter import Adapter
from reelmill.worker.models.checkpoint import Checkpoint, ModelError
from reelmill.worker.models.glm_asr import GlmAsr
from reelmill.worker.models.protocol import Models
from reelmill.worker.models.smolvlm import SmolVlm
from reelmill.worker.models.whisper import Whisper

log = logging.getLogger(__name__)

# By the `model_type` in a checkpoint's config.json.
FAMILIES: dict[str, type[Adapter]] = {
    "whisper": Whisper,
    "glmasr": GlmAsr,
    "smolvlm": SmolVlm,
}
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


async def load_models(settings: Settings, tasks: set[str]) -> Models:
    """A worker that answers questions holds the speech model too."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware = Hardware.of(settings, torch.cuda.is_available())
    if hardware.device == "cuda":
        # An encoder gives up the GIL at every launch, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
    kind = _engine_kind(settings, hardware)
    named = {"speech": settings.speech_model, "vision": settings.vision_model}
    roles = ["speech", "vision"] if "ask" in tasks else ["speech"]
    adapters: list[Any] = [
        adapter_for(named[r] or DEFAULTS[hardware.device][r], r, hardware) for r in roles
    ]
    # In turn: each engine looks at the card's free memory as it starts.
    for adapter, allowance in zip(adapters, _allowances(adapters, settings, hardware), strict=True):
        cache = round(allowance.cache_bytes / GIB, 1)
        log.info("model.loading", extra={"model": adapter.name, "engine": kind, "cache_gib": cache})
        generator = adapter.generator(settings.home_folder / "cache")
        adapter.start(start_engine(kind, generator, hardware, allowance, settings))
    return Models(hardware, adapters[0], adapters[1] if "ask" in tasks else None)


def adapter_for(name: str, role: str, hardware: Hardware) -> Adapter:
    checkpoint = Checkpoint.find(name)
    kind = checkpoint.json("config.json").get("model_type", "")
    if kind not in FAMILIES or FAMILIES[kind].role != role:
        known = ", ".join(each for each, family in FAMILIES.items() if family.role == role)
        raise ModelError(f"{name} is a {kind!r} model; a {role} model must be one of: {known}")
    return FAMILIES[kind](checkpoint, hardware)


def _engine_kind(settings: Settings, hardware: Hardware) -> str:
    installed = importlib.util.find_spec("vllm") is not None
    if settings.engine == "vllm" and not installed:
        raise InvalidSettings(
            'REELMILL_ENGINE is vllm, which is not installed: pip install ".[vllm]"'
        )
    if settings.engine != "auto":
        return settings.engine
    return "vllm" if installed and hardware.device == "cuda" else "transformers"


def _allowances(adapters: list[Adapter], settings: Settings, hardware: Hardware) -> list[Allowance]:
    footprints = [adapter.footprint() for adapter in adapters]
    if hardware.device == "cpu":
        return [cpu_allowance(footprint) for footprint in footprints]
    return split_card(footprints, *torch.cuda.mem_get_info(), settings.gpu_share)


def start_engine(
    kind: str, generator: Generator, hardware: Hardware, allowance: Allowance, settings: Settings
) -> Engine:
    if kind == "transformers":
        from reelmill.worker.engines.transformers_engine import TransformersEngine

        return TransformersEngine(generator, hardware)
    from reelmill.worker.engines.vllm_engine import VllmEngine

    try:
        overrides = dict(json.loads(settings.vllm_args))
    except (ValueError, TypeError):
        raise InvalidSettings("REELMILL_VLLM_ARGS must be a JSON object") from None
    return VllmEngine(generator, hardware, allowance, overrides)
