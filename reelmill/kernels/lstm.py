# mypy: allow-untyped-defs
"""The recurrence of a small LSTM over many sequences of different lengths, in one launch.

One program walks one sequence, with the weights in shared memory, where only float16 fits.
The NumPy voice detector of the CPU path is the reference.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _load_gates(given, WIDTH: tl.constexpr):
    first = tl.load(given)
    return first, tl.load(given + WIDTH), tl.load(given + 2 * WIDTH), tl.load(given + 3 * WIDTH)


@triton.jit
def _sigmoid_of_double(x):
    return tl.fdiv(1.0, 1.0 + tl.exp2(-2.8853900817779268 * x))  # 2 / ln 2


@triton.jit
def _recur(
    out, inputs, weight, states, first_blocks, skipped, STEPS: tl.constexpr, WIDTH: tl.constexpr
):
    sequence = tl.program_id(0)
    column = tl.arange(0, WIDTH)[None, :]
    weights = _load_gates(weight + tl.arange(0, WIDTH)[:, None] * 4 * WIDTH + column, WIDTH)
    state = states + sequence * 2 * WIDTH + column
    hidden = tl.load(state)
    cell = tl.load(state + WIDTH)
    for block in range(tl.load(first_blocks + sequence), tl.load(first_blocks + sequence + 1)):
        if tl.load(skipped + block) == 0:
            end = (block + 1) * STEPS
            ahead = _load_gates(inputs + block * STEPS * 4 * WIDTH + column, WIDTH)
            for step in range(block * STEPS, end):
                given = ahead  # loaded a step early, to hide the wait for memory
                ahead = _load_gates(
                    inputs + tl.minimum(step + 1, end - 1) * 4 * WIDTH + column, WIDTH
                )
                last = hidden.to(tl.float16)
                input_gate = _sigmoid_of_double(tl.dot(last, weights[0], given[0]))
                forget_gate = _sigmoid_of_double(tl.dot(last, weights[1], given[1]))
                output_gate = _sigmoid_of_double(tl.dot(last, weights[2], given[2]))
                candidate = 2 * _sigmoid_of_double(tl.dot(last, weights[3], given[3])) - 1
                cell = forget_gate * cell + input_gate * candidate
                hidden = output_gate * (2 * _sigmoid_of_double(cell) - 1)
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

    `inputs` is `[blocks, steps, 4 * width]` and `weight` is `[width, 4 * width]` in float16. Both
    hold the input, forget and output gates, halved, and then the candidate. Sequence n has the
    blocks from `first_blocks[n]` to `first_blocks[n + 1]`. A `skipped` block leaves the state as
    it is, and its output is zeros.
    """
    blocks, steps, _ = inputs.shape
    width = len(weight)
    out = inputs.new_zeros(blocks, steps, width)
    _recur[(len(states),)](
        out, inputs, weight, states, first_blocks, skipped, steps, width, num_warps=8
    )
    return out
