"""The penalties in plain PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

# A banned token loses this much, and so has probability 0 beside any token that is not banned.
# It stays finite: when a grammar allows only banned tokens, the best of them is still chosen.
BAN = 65536.0


class Penalties(NamedTuple):
    repetition: float = 1.0  # divides a positive logit of a seen token, multiplies a negative one
    frequency: float = 0.0  # subtracted once per occurrence in the output
    presence: float = 0.0  # subtracted once if the token is in the output
    window: int = 0  # only the last so many output tokens count; 0 is all
    ngram: int = 0  # no run of so many output tokens occurs twice; 0 is off

    @property
    def active(self) -> bool:
        return self.repetition != 1 or bool(self.frequency or self.presence or self.ngram)


def penalise(
    logits: torch.Tensor, penalties: Penalties, prompt: Sequence[int], output: Sequence[int]
) -> torch.Tensor:
    """Change one row of float32 logits in place. `prompt` holds text tokens, no media positions."""
    recent = list(output[-penalties.window :] if penalties.window else output)

    def index(tokens: Sequence[int]) -> torch.Tensor:
        return torch.tensor(tokens, dtype=torch.int64, device=logits.device)

    if penalties.repetition != 1:
        seen = index([*prompt, *recent]).unique()
        values = logits[seen]
        logits[seen] = torch.where(
            values > 0, values / penalties.repetition, values * penalties.repetition
        )
    tokens, counts = index(recent).unique(return_counts=True)
    logits[tokens] -= penalties.frequency * counts + penalties.presence
    if penalties.ngram:
        logits[index(_completing_a_repeat(recent, penalties.ngram)).unique()] -= BAN
    return logits


def _completing_a_repeat(tokens: list[int], size: int) -> list[int]:
    tail = tokens[len(tokens) - size + 1 :]
    ends = range(size - 1, len(tokens))
    return [tokens[end] for end in ends if tokens[end - size + 1 : end] == tail]
