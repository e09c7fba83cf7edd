# mypy: allow-untyped-defs
"""The recurrence of a small LSTM over many sequences of different lengths, in one launch.

One program walks one sequence. The NumPy voice detector of the CPU path is the reference.
"""

import torch
import triton
import triton.language as tl

TUNING = {"num_warps": 8}


@triton.jit
def _recur(
    out, inputs, weight, states, first_blocks, skipped, STEPS: tl.constexpr, WIDTH: tl.constexpr
):
    sequence = tl.program_id(0)
    column = tl.arange(0, WIDTH)
    matrix = weight + column[:, None] * 4 * WIDTH + column[None, :]
    # Half of the weights stay in registers. The rest would not fit, and come from the L1 cache.
    input_weight = tl.load(matrix)
    forget_weight = tl.load(matrix + WIDTH)
    state = states + sequence * 2 * WIDTH + column
    hidden = tl.load(state)
    cell = tl.load(state + WIDTH)
    for block in range(tl.load(first_blocks + sequence), tl.load(first_blocks + sequence + 1)):
        if tl.load(skipped + block) == 0:
            for step in range(block * STEPS, (block + 1) * STEPS):
                given = inputs + step * 4 * WIDTH + column
                input_gate = tl.load(given)
                forget_gate = tl.load(given + WIDTH)
                output_gate = tl.load(given + 2 * WIDTH)
                candidate = tl.load(given + 3 * WIDTH)
                last = hidden[:, None]
                input_gate += tl.sum(last * input_weight, 0)
                forget_gate += tl.sum(last * forget_weight, 0)
                output_gate += tl.sum(last * tl.load(matrix + 2 * WIDTH), 0)
                candidate += tl.sum(last * tl.load(matrix + 3 * WIDTH), 0)
                candidate = 2 * tl.sigmoid(2 * candidate) - 1
                cell = tl.sigmoid(2 * forget_gate) * cell + tl.sigmoid(2 * input_gate) * candidate
                hidden = tl.sigmoid(2 * output_gate) * (2 * tl.sigmoid(2 * cell) - 1)
                tl.store(out + step * WIDTH + column, hidden)
    tl.debug_barrier()  # every warp has read the state before any changes it
    tl.store(state, hidden)
    tl.store(state + WIDTH, cell)


def recur(
    inputs: torch.Tensor,
    weight: torch.Tensor,
    states: torch.Tensor,
    first_blocks: torch.Tensor,
    skipped: torch.Tensor,
) -> torch.Tensor:
    """The `[blocks, steps, width]` outputs. Changes the `[sequences, 2, width]` states in place.

    `inputs` is `[blocks, steps, 4 * width]` and `weight` is `[width, 4 * width]`. Both hold the
    input, forget and output gates, halved, and then the candidate. Sequence n has the blocks from
    `first_blocks[n]` to `first_blocks[n + 1]`. A `skipped` block leaves the state as it is, and
    its output is zeros.
    """
    blocks, steps, _ = inputs.shape
    out = inputs.new_zeros(blocks, steps, len(weight))
    _recur[(len(states),)](
        out, inputs, weight, states, first_blocks, skipped, steps, len(weight), **TUNING
    )
    return out
