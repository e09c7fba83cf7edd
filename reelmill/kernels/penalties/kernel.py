# mypy: allow-untyped-defs
"""The penalties as Triton kernels whose cost follows the distinct tokens seen.

Each slot keeps a tally for every token, a list of the tokens that it has seen, and a copy of its
output, since the sampler's own history lies in host memory. A step first counts the tokens that
were committed since the last one. It then visits the listed tokens or, once they are too many for
that to be quicker, the whole vocabulary. `assign` clears a slot, and drafts are never counted, so a
reused slot, a resumed request or a rejected draft leaves no stale count behind.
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
LISTED = tl.constexpr(1 << 30)
# The fields of a slot's row in the table. The first three are float32, and the list comes last.
REPETITION, FREQUENCY, PRESENCE, WINDOW, NGRAM = map(tl.constexpr, range(5))
UNMARKED = tl.constexpr(5)  # prompt tokens in the list whose tallies are not yet flagged
COUNTED = tl.constexpr(6)  # output tokens that the tallies have taken in
LENGTH = tl.constexpr(7)  # distinct tokens seen, counted until they are too many for the list
PROMPT_LENGTH = tl.constexpr(8)  # -1 until it has been read from the sampler's host memory
LIST = tl.constexpr(9)

DENSE_SHARE = 48  # beyond one token in so many, a pass over the vocabulary is quicker
PROGRAMS = 2048  # enough to fill the device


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
def _factor(entry, field):
    return tl.load(entry + field).to(tl.float32, bitcast=True)


@triton.jit
def _is_active(entry):
    additive = (_factor(entry, FREQUENCY) != 0.0) | (_factor(entry, PRESENCE) != 0.0)
    return additive | (_factor(entry, REPETITION) != 1.0) | (tl.load(entry + NGRAM) != 0)


@triton.jit
def _window_start(window, end):
    return tl.where(window > 0, tl.maximum(end - window, 0), 0)


@triton.jit
def _output_token(output, committed, drafts, position, wanted):
    """The output as a row sees it: the committed tokens, then the drafts before the row."""
    old = tl.load(output + position, wanted & (position < committed), other=0)
    new = tl.load(drafts + position - committed, wanted & (position >= committed), other=0)
    return old + new.to(tl.int32)


@triton.jit
def _add_to_list(entry, tally, token, wanted, TABLE_STRIDE: tl.constexpr):
    before = tl.atomic_or(tally + token, tl.zeros_like(token) + LISTED, wanted, sem="relaxed")
    is_new = wanted & ((before & LISTED) == 0)
    length = entry + LENGTH + tl.zeros_like(token)
    place = tl.atomic_add(length, 1, is_new, sem="relaxed")
    tl.store(entry + LIST + place, token, is_new & (LIST + place < TABLE_STRIDE))


@triton.jit
def _count(
    table, tallies, outputs, tokens, prompt_lengths, total_lengths, slots, drafts_before, inputs,
    VOCABULARY: tl.constexpr, TABLE_STRIDE: tl.constexpr, OUTPUTS_STRIDE: tl.constexpr,
    TOKENS_STRIDE: tl.constexpr, LONGEST_LIST: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The program of a request's first row counts its new tokens, and lists its drafts."""
    row = tl.program_id(0)
    slot = tl.load(slots + row).to(tl.int64)
    entry = table + slot * TABLE_STRIDE
    tally = tallies + slot * VOCABULARY
    lanes = tl.arange(0, BLOCK)
    if _is_active(entry) & (tl.load(drafts_before + row) == 0):
        prompt_length = tl.load(entry + PROMPT_LENGTH)
        if prompt_length < 0:
            prompt_length = tl.load(prompt_lengths + slot).to(tl.int32)
        has_list = tl.load(entry + LENGTH) <= LONGEST_LIST
        committed = tl.load(total_lengths + slot).to(tl.int32) - prompt_length
        counted = tl.load(entry + COUNTED)
        unmarked = tl.load(entry + UNMARKED)
        window = tl.load(entry + WINDOW)
        output = outputs + slot * OUTPUTS_STRIDE
        for start in range(0, unmarked, BLOCK):
            wanted = start + lanes < unmarked
            token = tl.load(entry + LIST + start + lanes, wanted, other=0)
            tl.store(tally + token, IN_PROMPT | LISTED, wanted)
        tl.debug_barrier()
        for start in range(counted, committed, BLOCK):
            wanted = start + lanes < committed
            source = tokens + slot * TOKENS_STRIDE + prompt_length + start + lanes
            token = tl.load(source, wanted, other=0).to(tl.int32)
            tl.store(output + start + lanes, token, wanted)
            tl.atomic_add(tally + token, 1, wanted, sem="relaxed")
            if has_list:
                _add_to_list(entry, tally, token, wanted, TABLE_STRIDE)
        tl.debug_barrier()
        expired = _window_start(window, committed)
        for start in range(_window_start(window, counted), expired, BLOCK):
            wanted = start + lanes < expired
            token = tl.load(output + start + lanes, wanted, other=0)
            tl.atomic_add(tally + token, -1, wanted, sem="relaxed")
        tl.store(entry + COUNTED, committed)
        tl.store(entry + UNMARKED, 0)
        tl.store(entry + PROMPT_LENGTH, prompt_length)
        if tl.load(drafts_before + row + 1, row + 1 < tl.num_programs(0), other=0) > 0:
            later = row + 1 + lanes
            place = tl.load(drafts_before + later, later < tl.num_programs(0), other=0)
            draft = tl.load(inputs + later, place == lanes + 1, other=0).to(tl.int32)
            _add_to_list(entry, tally, draft, place == lanes + 1, TABLE_STRIDE)


@triton.jit
def _penalise_tokens(logits, token, tally, wanted, entry, output, drafts, drafted):
    count = tally & (IN_PROMPT - 1)
    committed = tl.load(entry + COUNTED)
    window = tl.load(entry + WINDOW)
    for position in range(committed, committed + drafted):
        count += (token == tl.load(drafts + position - committed)).to(tl.int32)
        leaves = (window > 0) & (position >= window)
        expired = _output_token(output, committed, drafts, position - window, leaves)
        count -= (leaves & (token == expired)).to(tl.int32)
    seen = wanted & ((count > 0) | ((tally & IN_PROMPT) != 0))
    value = tl.load(logits + token, seen, other=0.0)
    repetition = _factor(entry, REPETITION)
    value = tl.where(value > 0, value / repetition, value * repetition)
    value -= tl.where(count > 0, _factor(entry, FREQUENCY) * count + _factor(entry, PRESENCE), 0.0)
    tl.store(logits + token, value, seen)


@triton.jit
def _penalise(
    all_logits, table, tallies, outputs, slots, drafts_before, inputs, logits_stride,
    VOCABULARY: tl.constexpr, TABLE_STRIDE: tl.constexpr, OUTPUTS_STRIDE: tl.constexpr,
    LONGEST_LIST: tl.constexpr, LIST_BLOCK: tl.constexpr, DENSE_BLOCK: tl.constexpr,
):  # fmt: skip
    """Several programs share a row, and take its blocks in turn."""
    row = tl.program_id(1)
    part = tl.program_id(0)
    slot = tl.load(slots + row).to(tl.int64)
    drafted = tl.load(drafts_before + row).to(tl.int32)
    entry = table + slot * TABLE_STRIDE
    length = tl.load(entry + LENGTH)
    logits = all_logits + row.to(tl.int64) * logits_stride
    tally = tallies + slot * VOCABULARY
    output = outputs + slot * OUTPUTS_STRIDE
    drafts = inputs + row - drafted + 1
    if length <= LONGEST_LIST:
        for start in range(part * LIST_BLOCK, length, tl.num_programs(0) * LIST_BLOCK):
            place = start + tl.arange(0, LIST_BLOCK)
            listed = place < length
            token = tl.load(entry + LIST + place, listed, other=0)
            counts = tl.load(tally + token, listed, other=0)
            _penalise_tokens(logits, token, counts, listed, entry, output, drafts, drafted)
    else:
        for start in range(part * DENSE_BLOCK, VOCABULARY, tl.num_programs(0) * DENSE_BLOCK):
            ids = start + tl.arange(0, DENSE_BLOCK)
            exists = ids < VOCABULARY
            block = tl.load(tally + ids, exists, other=0)
            _penalise_tokens(logits, ids, block, exists, entry, output, drafts, drafted)


@triton.jit
def _ban_repeats(
    all_logits, table, outputs, slots, drafts_before, inputs, logits_stride,
    TABLE_STRIDE: tl.constexpr, OUTPUTS_STRIDE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(1)
    slot = tl.load(slots + row).to(tl.int64)
    entry = table + slot * TABLE_STRIDE
    ngram = tl.load(entry + NGRAM)
    if ngram > 0:
        logits = all_logits + row.to(tl.int64) * logits_stride
        output = outputs + slot * OUTPUTS_STRIDE
        committed = tl.load(entry + COUNTED)
        drafted = tl.load(drafts_before + row).to(tl.int32)
        drafts = inputs + row - drafted + 1
        end = committed + drafted
        first = _window_start(tl.load(entry + WINDOW), end) + ngram - 1
        for start in range(first + tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
            at = start + tl.arange(0, BLOCK)
            repeats = at < end
            for back in range(1, ngram):
                here = _output_token(output, committed, drafts, at - back, repeats)
                tail = _output_token(output, committed, drafts, end - back, back > 0)
                repeats &= here == tail
            token = _output_token(output, committed, drafts, at, repeats)
            value = tl.load(logits + token, repeats, other=0.0)
            # Several lanes may find the same token. One that is banned already stays as it is.
            tl.store(logits + token, value - BAN, repeats & (value > -BAN / 2))


class PenaltyTable:
    """Each slot's settings and counts on the device. No method waits for the device."""

    def __init__(self, slots: int, vocabulary: int, max_length: int, device: torch.device) -> None:
        """`max_length` is the most tokens of prompt and output that a request can have."""
        self._vocabulary = vocabulary
        self._longest_list = max(vocabulary // DENSE_SHARE, 8)
        width = LIST.value + max(min(max_length, vocabulary), self._longest_list)
        self._table = torch.zeros(slots, width, dtype=torch.int32, device=device)
        self._table[:, REPETITION.value].view(torch.float32).fill_(1.0)
        self._tallies = torch.zeros(slots, vocabulary, dtype=torch.int32, device=device)
        self._outputs = torch.zeros(slots, max_length, dtype=torch.int32, device=device)
        self._bans_repeats = np.zeros(slots, dtype=bool)
        self.active = np.zeros(slots, dtype=bool)

    def assign(self, slot: int, penalties: Penalties, prompt: Sequence[int]) -> None:
        """Give a slot to a request. `prompt` holds text tokens, no media positions."""
        if not penalties.active and not self.active[slot]:
            return
        seen = np.unique(np.asarray(prompt if penalties.repetition != 1 else [], np.int32))
        if len(seen) and not 0 <= seen[0] <= seen[-1] < self._vocabulary:
            raise ValueError(f"a prompt token lies outside the vocabulary of {self._vocabulary}")
        self.active[slot] = penalties.active
        self._bans_repeats[slot] = penalties.ngram > 0
        factors = np.array(penalties[:3], np.float32).view(np.int32)
        sizes = np.array([penalties.window, penalties.ngram, len(seen), 0, len(seen), -1], np.int32)
        entry = torch.from_numpy(np.concatenate([factors, sizes, seen]))
        staged = entry.pin_memory() if self._table.is_cuda else entry
        self._table[slot, : len(entry)].copy_(staged, non_blocking=True)
        self._tallies[slot].zero_()

    def apply(self, logits: torch.Tensor, history: History, rows: Rows) -> torch.Tensor:
        """Change `[rows, vocabulary]` float32 logits in place."""
        if logits.dtype != torch.float32 or logits.stride(1) != 1:
            raise ValueError("logits must be float32 with contiguous rows")
        count = len(logits)
        strides = self._table.stride(0), self._outputs.stride(0)
        _count[(count,)](
            self._table, self._tallies, self._outputs, *history, *rows,
            self._vocabulary, *strides, history.tokens.stride(0), self._longest_list, 128,
        )  # fmt: skip
        parts = min(triton.cdiv(PROGRAMS, count), triton.cdiv(self._vocabulary, 1024))
        _penalise[(parts, count)](
            logits, self._table, self._tallies, self._outputs, *rows, logits.stride(0),
            self._vocabulary, *strides, self._longest_list, 128, 1024,
        )  # fmt: skip
        if self._bans_repeats.any():
            _ban_repeats[(min(parts, 16), count)](
                logits, self._table, self._outputs, *rows, logits.stride(0), *strides, 256
            )
        return logits
