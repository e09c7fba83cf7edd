"""Our Triton kernels beside vLLM's and the bandwidth floor: `python -m benchmarks.kernels`.

Times are medians of CUDA events around one call from Python, with the L2 cache flushed before it.
"""

from types import SimpleNamespace

import numpy as np
import torch
from triton.testing import do_bench

from benchmarks.table import print_table
from reelmill.kernels import evs
from reelmill.kernels.penalties import Penalties
from reelmill.kernels.penalties.kernel import History, PenaltyTable, Rows

VOCABULARY = 151_936
LENGTH = 32_768  # the longest window of any engine
HISTORIES = [(1, 200), (64, 200), (256, 200), (256, 3000), (1, 8000), (256, 8000), (256, 32_000)]


def microseconds(call):
    return 1000 * do_bench(call, warmup=50, rep=300, return_mode="median")


def step_microseconds(commit_token, call, steps=40):
    """As `microseconds`, for few calls, each after a token was committed that it has to count."""
    cache = torch.empty(2**28, dtype=torch.int8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(steps)]
    torch.cuda._sleep(10**8)  # lets the host run ahead, so that its launches are not timed
    for before, after in events:
        commit_token()
        cache.zero_()
        before.record()
        call()
        after.record()
    torch.cuda.synchronize()
    return 1000 * float(np.median([before.elapsed_time(after) for before, after in events]))


def bandwidth():
    """Bytes a microsecond, read and written, of a large copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(lambda: target.copy_(source))


def extra_mebibytes(call):
    """The peak beyond the input and the kept embeddings."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = call()
    return (torch.cuda.max_memory_allocated() - before - kept.nbytes) / 2**20


def evs_row(frames, cells, width, speed):
    from vllm.multimodal.video_prune.evs import compute_retention_mask

    embeds = torch.randn(frames, cells, width, device="cuda", dtype=torch.bfloat16)
    flat = embeds.flatten(0, 1)

    def ours():
        return evs.prune(embeds, 0.5).embeds

    def peer():
        return flat[compute_retention_mask(flat, (frames, 16, cells // 16), 1, 0.5)]

    us, vllm, floor = microseconds(ours), microseconds(peer), 2 * embeds.nbytes / speed
    memory = [extra_mebibytes(ours), extra_mebibytes(peer)]
    return [f"{frames} x {cells} x {width}", us, vllm, floor, vllm / us, us / floor, *memory]


def penalties_row(batch, seen, speed):
    """Both read their inputs from where vLLM's sampler keeps them, some in pinned host memory."""
    from vllm import SamplingParams
    from vllm.v1.worker.gpu.sample.penalties import PenaltiesState
    from vllm.v1.worker.gpu.states import RequestState

    device = torch.device("cuda")
    requests = RequestState(256, LENGTH, 8192, 0, VOCABULARY, device)
    peer, table = PenaltiesState(None, requests), PenaltyTable(256, VOCABULARY, LENGTH, device)
    for number in range(batch):
        tokens = np.random.default_rng(number).integers(VOCABULARY, size=seen).tolist()
        requests.add_request(str(number), 20, tokens, seen, 1)
        slot = requests.req_id_to_index[str(number)]
        peer.add_request(
            slot,
            SamplingParams(repetition_penalty=1.1, frequency_penalty=0.1, presence_penalty=0.1),
        )
        table.assign(slot, Penalties(1.1, 0.1, 0.1), tokens[:20])
    requests.apply_staged_writes()
    peer.apply_staged_writes()

    slots = np.array(list(requests.index_to_req_id))
    zeros = torch.zeros(batch, dtype=torch.int32, device=device)
    rows = Rows(torch.tensor(slots, dtype=torch.int32, device=device), zeros, zeros)
    step = SimpleNamespace(
        idx_mapping_np=slots,
        expanded_idx_mapping=rows.slots,
        input_ids=zeros,
        expanded_local_pos=zeros,
    )
    history = History(requests.all_token_ids.gpu, requests.prompt_len.gpu, requests.total_len.gpu)
    logits = torch.randn(batch, VOCABULARY, device=device)
    expected = peer.apply(logits.clone(), step)
    table.apply(logits.clone(), history, rows)  # compiles
    torch.cuda.set_sync_debug_mode("error")
    table.assign(int(slots[-1]), Penalties(1.1, 0.1, 0.1), tokens[:20])
    table.apply(logits, history, rows)
    torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(logits, expected)

    steps = torch.zeros_like(history.total_lengths)
    steps[rows.slots] = 1
    us = step_microseconds(
        lambda: history.total_lengths.add_(steps), lambda: table.apply(logits, history, rows)
    )
    vllm = step_microseconds(lambda: None, lambda: peer.apply(logits, step))
    return [batch, seen, us, vllm, 3 * logits.nbytes / speed, vllm / us]


def main():
    speed = bandwidth()
    print(f"{torch.cuda.get_device_name()}, {speed / 1e6:.2f} TB/s")
    print_table(
        "EVS with its gather, bfloat16, rate 0.5",
        ["size", "us µs", "vLLM µs", "floor µs", "speed-up", "over floor", "our MiB", "vLLM MiB"],
        [evs_row(*size, speed) for size in [(64, 256, 2048), (256, 256, 3584)]],
    )
    print_table(
        f"Penalties, {VOCABULARY} words; equal logits, and no host sync in ours",
        ["batch", "seen", "us µs", "vLLM µs", "dense floor µs", "speed-up"],
        [penalties_row(*size, speed) for size in HISTORIES],
    )


if __name__ == "__main__":
    main()
