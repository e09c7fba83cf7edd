"""The grammar of Whisper's output. vLLM applies none, and without it no times come."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch

LATEST_FIRST_STAMP = 50  # one second


class TimestampRules(NamedTuple):
    """After `start` come a language and `task`, then runs of: stamp, text, stamp."""

    end: int  # all text tokens lie below it
    start: int
    languages: tuple[int, ...]  # empty for an English-only model, which has no `task` either
    task: int
    first_stamp: int
    suppressed: tuple[int, ...]

    def apply(
        self, logits: torch.Tensor, last: torch.Tensor, before: torch.Tensor, highest: torch.Tensor
    ) -> torch.Tensor:
        """Change `[rows, vocabulary]` logits in place, without waiting for the device.

        For each row: its last token, the one before, and the highest token id that it has had.
        """
        ids, is_text, is_language = _vocabulary(self, logits.shape[1], logits.device)
        last, before, highest = last[:, None], before[:, None], highest[:, None]
        is_stamp, after_stamp = ids >= self.first_stamp, last >= self.first_stamp
        closing = after_stamp & (before < self.end)
        allowed = (ids == self.end) | (is_text & ~closing)
        allowed |= is_stamp & torch.where(closing, ids >= highest, (ids > highest) & ~after_stamp)

        opening = is_stamp & (ids <= self.first_stamp + LATEST_FIRST_STAMP)
        allowed = torch.where(
            last == (self.task if self.languages else self.start), opening, allowed
        )
        if self.languages:
            allowed = torch.where(is_language[last.long()], ids == self.task, allowed)
            allowed = torch.where(last == self.start, is_language, allowed)
        logits.masked_fill_(~allowed, -torch.inf)

        # The chance of "some stamp" is spread over many tokens; weigh it as one.
        stamps, others = logits[:, self.first_stamp :], logits[:, : self.first_stamp]
        others.masked_fill_(stamps.logsumexp(1, True) > others.amax(1, True), -torch.inf)
        return logits

    def apply_to_row(self, logits: torch.Tensor, tokens: list[int]) -> None:
        facts = [tokens[-1], tokens[-2] if len(tokens) > 1 else self.start, max(tokens)]
        self.apply(logits[None], *torch.tensor(facts, device=logits.device)[:, None])


@functools.cache
def _vocabulary(rules: TimestampRules, size: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    ids = torch.arange(size)
    is_text = (ids < rules.end) & ~torch.isin(ids, torch.tensor(rules.suppressed, dtype=ids.dtype))
    is_language = torch.isin(ids, torch.tensor(rules.languages, dtype=ids.dtype))
    return ids.to(device), is_text.to(device), is_language.to(device)
