# mypy: allow-untyped-defs
"""The penalties in one Triton launch that visits the tokens seen, not the vocabulary.

Nothing is carried from step to step: each launch reads the sampler's own token history. So a reused
slot, a resumed request or a rejected draft leaves no stale count behind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from reelmill.kernels.penalties import reference
from reelmill.kernels.penalties.reference import Penalties

BAN = tl.constexpr(reference.BAN)
# A token's tally: its count in the output, and two flags above it.
IN_PROMPT = tl.constexpr(1 << 29)
BANNED = tl.constexpr(1 << 30)
# A slot's row in the table: three float32s, window, n-gram size, prompt length, prompt tokens.
HEADER = tl.constexpr(6)

MAX_PROGRAMS = 256  # each owns a tally as long as the vocabulary
BLOCK = 256


class History(NamedTuple):
    """The sampler's tokens, by slot."""

    tokens: torch.Tensor  # [slots, length] int32: the prompt, then the committed output
    prompt_lengths: torch.Tensor  # [slots]
    total_lengths: torch.Tensor  # [slots]


class Rows(NamedTuple):
    """This step's logits rows. A request with k draft tokens owns k + 1 adjacent rows."""

    slots: torch.Tensor  # [rows]
    drafts_before: torch.Tensor  # [rows] 0 for a request's first row
    inputs: torch.Tensor  # [rows] the token fed at each row: after the first, a draft


@triton.jit
def _output_token(output, committed, drafts, position, wanted):
    """The output as this row sees it: the committed tokens, then the drafts before the row."""
    old = tl.load(output + position, wanted & (position < committed), other=0).to(tl.int32)
    new = tl.load(drafts + position - committed, wanted & (position >= committed), other=0)
    return old + new.to(tl.int32)


@triton.jit
def _settle(logits, tally, token, wanted, repetition, frequency, presence):
    """Of the lanes that hold the same token, one takes its tally and so applies it once."""
    taken = tl.atomic_xchg(tally + token, tl.zeros_like(token), wanted, sem="relaxed")
    mine = wanted & (taken != 0)
    count = taken & (IN_PROMPT - 1)
    value = tl.load(logits + token, mine, other=0.0)
    value = tl.where(value > 0, value / repetition, value * repetition)
    value -= tl.where(count > 0, frequency * count + presence, 0.0)
    value -= tl.where((taken & BANNED) != 0, BAN, 0.0)
    tl.store(logits + token, value, mine)


@triton.jit(do_not_specialize=["rows"])
def _penalise(
    all_logits, tallies, table, tokens, prompt_lengths, total_lengths,
    slots, drafts_before, inputs, rows, logits_stride,
    VOCABULARY: tl.constexpr, TABLE_STRIDE: tl.constexpr, TOKENS_STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    lanes = tl.arange(0, BLOCK)
    tally = tallies + tl.program_id(0).to(tl.int64) * VOCABULARY  # all zeros between rows
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        slot = tl.load(slots + row).to(tl.int64)
        entry = table + slot * TABLE_STRIDE
        repetition = tl.load(entry).to(tl.float32, bitcast=True)
        frequency = tl.load(entry + 1).to(tl.float32, bitcast=True)
        presence = tl.load(entry + 2).to(tl.float32, bitcast=True)
        window, ngram, in_prompt = tl.load(entry + 3), tl.load(entry + 4), tl.load(entry + 5)
        if (repetition != 1.0) | (frequency != 0.0) | (presence != 0.0) | (ngram != 0):
            logits = all_logits + tl.cast(row, tl.int64) * logits_stride
            prompt_length = tl.load(prompt_lengths + slot).to(tl.int32)
            output = tokens + slot * TOKENS_STRIDE + prompt_length
            committed = tl.load(total_lengths + slot).to(tl.int32) - prompt_length
            drafted = tl.load(drafts_before + row).to(tl.int32)
            drafts = inputs + row - drafted + 1
            end = committed + drafted
            first = tl.where(window > 0, tl.maximum(end - window, 0), 0)

            for start in range(0, in_prompt, BLOCK):
                wanted = start + lanes < in_prompt
                token = tl.load(entry + HEADER + start + lanes, wanted, other=0)
                tl.atomic_or(tally + token, IN_PROMPT, wanted, sem="relaxed")
            for start in range(first, end, BLOCK):
                at = start + lanes
                token = _output_token(output, committed, drafts, at, at < end)
                tl.atomic_add(tally + token, 1, at < end, sem="relaxed")
                if ngram > 0:
                    repeats = (at < end) & (at - ngram + 1 >= first)
                    for back in range(1, tl.minimum(ngram, end - first)):
                        here = _output_token(output, committed, drafts, at - back, repeats)
                        tail = _output_token(output, committed, drafts, end - back, back > 0)
                        repeats &= here == tail
                    tl.atomic_or(tally + token, BANNED, repeats, sem="relaxed")
            tl.debug_barrier()

            for start in range(0, in_prompt, BLOCK):
                wanted = start + lanes < in_prompt
                token = tl.load(entry + HEADER + start + lanes, wanted, other=0)
                _settle(logits, tally, token, wanted, repetition, frequency, presence)
            for start in range(first, end, BLOCK):
                at = start + lanes
                token = _output_token(output, committed, drafts, at, at < end)
                _settle(logits, tally, token, at < end, repetition, frequency, presence)
            tl.debug_barrier()


class PenaltyTable:
    """Each slot's settings and prompt tokens on the device. No method waits for the device."""

    def __init__(self, slots: int, vocabulary: int, max_prompt: int, device: torch.device) -> None:
        self._vocabulary = vocabulary
        width = HEADER.value + min(max_prompt, vocabulary)
        self._table = torch.zeros((slots, width), dtype=torch.int32, device=device)
        self._table[:, 0].view(torch.float32).fill_(1.0)
        shape = (min(slots, MAX_PROGRAMS), vocabulary)
        self._tallies = torch.zeros(shape, dtype=torch.int32, device=device)
        self.active = np.zeros(slots, dtype=bool)

    def assign(self, slot: int, penalties: Penalties, prompt: Sequence[int]) -> None:
        """Give a slot to a request. `prompt` holds text tokens, no media positions."""
        if not penalties.active and not self.active[slot]:
            return
        self.active[slot] = penalties.active
        seen = np.unique(np.asarray(prompt if penalties.repetition != 1 else [], np.int32))
        if len(seen) and not 0 <= seen[0] <= seen[-1] < self._vocabulary:
            raise ValueError(f"a prompt token lies outside the vocabulary of {self._vocabulary}")
        factors = np.array(penalties[:3], np.float32).view(np.int32)
        sizes = np.array([penalties.window, penalties.ngram, len(seen)], np.int32)
        entry = torch.from_numpy(np.concatenate([factors, sizes, seen]))
        staged = entry.pin_memory() if self._table.is_cuda else entry
        self._table[slot, : len(entry)].copy_(staged, non_blocking=True)

    def apply(self, logits: torch.Tensor, history: History, rows: Rows) -> torch.Tensor:
        """Change `[rows, vocabulary]` float32 logits in place."""
        if logits.dtype != torch.float32 or logits.stride(1) != 1:
            raise ValueError("logits must be float32 with contiguous rows")
        count = logits.shape[0]
        _penalise[(min(count, self._tallies.shape[0]),)](
            logits, self._tallies, self._table, *history, *rows, count, logits.stride(0),
            self._vocabulary, self._table.stride(0), history.tokens.stride(0), BLOCK, num_warps=8,
        )  # fmt: skip
        return logits
