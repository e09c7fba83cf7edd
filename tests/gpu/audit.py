"""A worker whose Triton kernels are checked against their references as it runs.

Each check appends a line of JSON to the file that REELMILL_TEST_AUDIT names.
"""

import json
import os

import torch

from reelmill.kernels.penalties import penalise
from reelmill.worker.engines.vllm_processors import BatchProcessor, ProcessorOptions


def record(**facts):
    with open(os.environ["REELMILL_TEST_AUDIT"], "a") as file:  # noqa: PTH123
        file.write(json.dumps(facts) + "\n")


class AuditedProcessor(BatchProcessor):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.options = {}
        self.steps = 0

    def add_request(self, slot, params):
        self.options[slot] = ProcessorOptions.of(params)
        return super().add_request(slot, params)

    def apply(self, logits, ctx):
        self.steps += 1
        if self.steps % 8 or not self.table.active[ctx.idx_mapping_np].any():
            return super().apply(logits, ctx)
        before = logits.clone()
        super().apply(logits, ctx)
        expected = before.clone()
        positions = ctx.pos.tolist()
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            first = int(self.requests.prompt_len.np[slot])
            output = self.requests.all_token_ids.gpu[slot, first : positions[row] + 1].tolist()
            penalise(
                expected[row],
                self.options[slot].penalties,
                self.options[slot].penalised_ids,
                output,
            )
        matches = torch.allclose(logits, expected, rtol=1e-6, atol=1e-5)
        changed = int((logits != before).sum())
        record(
            kernel="penalties",
            device=logits.device.type,
            rows=len(logits),
            changed=changed,
            matches=matches,
        )
        return logits


def main():
    from reelmill.cli import main
    from reelmill.kernels.evs import kernel, reference

    launch = kernel.prune

    def audited(embeds, keep):
        pruned = launch(embeds, keep)
        scores = reference.score(embeds)
        in_order = scores[pruned.mask].min() >= scores[~pruned.mask].max() - 2e-6
        matches = (
            bool(in_order)
            and len(pruned.embeds) == keep
            and torch.equal(pruned.embeds, embeds[pruned.mask])
        )
        record(kernel="evs", device=embeds.device.type, rows=keep, matches=matches)
        return pruned

    kernel.prune = audited
    main(["worker"])


if __name__ == "__main__":
    main()
