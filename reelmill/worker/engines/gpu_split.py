"""How the engines and their encoders share one card.

The worker takes `REELMILL_GPU_SHARE` of the card, or what is free if that is less. Weights and
working space come off the top. Each engine then gets the cache of one full window, and an equal
part of what is left, up to what its longest batch could use.
"""

from __future__ import annotations

from typing import NamedTuple

from reelmill.tasks.errors import ReelmillError

GIB = 2**30
ENGINE_WORKING_BYTES = 2 * GIB  # CUDA context, activations, graphs and the sampler
ENCODER_WORKING_BYTES = 2 * GIB


class Footprint(NamedTuple):
    name: str
    encoder_bytes: int  # 0 on the native route
    engine_bytes: int
    window_bytes: int  # the attention cache of one full window
    sequences: int
    native_working_bytes: int = 0  # for an encoder inside the engine

    def on_one_of(self, cards: int, quantised: bool) -> Footprint:
        """On the first card of several, which also holds our encoder. Quantised as it loads."""
        engine = self.engine_bytes // cards
        engine = engine * 2 // 3 if quantised else engine  # embeddings and norms stay whole
        return self._replace(engine_bytes=engine, window_bytes=self.window_bytes // cards)

    @property
    def least(self) -> int:
        encoder = self.encoder_bytes and self.encoder_bytes + ENCODER_WORKING_BYTES
        working = ENGINE_WORKING_BYTES + self.native_working_bytes
        return encoder + self.engine_bytes + working + self.least_cache

    @property
    def least_cache(self) -> int:
        return self.window_bytes * 5 // 4  # vLLM rounds to blocks and keeps one for itself


class Allowance(NamedTuple):
    cache_bytes: int
    share: float  # of the card, for the engine's process
    sequences: int


def split_card(models: list[Footprint], free: int, total: int, share: float) -> list[Allowance]:
    budget = min(int(total * share), free)
    spare = budget - sum(model.least for model in models)
    if spare < 0:
        needs = " and ".join(f"{model.name} needs {model.least / GIB:.1f} GiB" for model in models)
        raise ReelmillError(
            f"the models do not fit on the GPU: {needs}, but {budget / GIB:.1f} GiB can be used "
            f"({free / GIB:.1f} of {total / GIB:.1f} GiB free, REELMILL_GPU_SHARE={share}). "
            "Choose smaller models, or run `reelmill worker --tasks transcribe`."
        )
    allowances = []
    for model in models:
        extra = min(spare // len(models), model.window_bytes * model.sequences)
        cache = model.least_cache + extra
        allowances.append(Allowance(cache, (model.engine_bytes + cache) / total, model.sequences))
    return allowances


def cpu_allowance(model: Footprint) -> Allowance:
    return Allowance(max(model.window_bytes * 2, GIB // 2), 0.1, 8)
