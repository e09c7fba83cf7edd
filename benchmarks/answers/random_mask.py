"""`reelmill`, where one rate keeps the first frame and as many tokens as EVS, but at random."""

import math
import runpy

RATE = math.nextafter(0.75, 0)


def patch_evs():
    import torch

    from reelmill.kernels import evs

    by_evs = evs.prune

    def prune(embeds, rate):
        if rate != RATE:
            return by_evs(embeds, rate)
        frames, cells, _ = embeds.shape
        scores = torch.rand(frames, cells, generator=torch.Generator().manual_seed(frames))
        scores[0] = torch.inf
        mask = evs.reference.select(scores, evs.kept_count(frames, cells, rate)).to(embeds.device)
        return evs.Pruned(embeds[mask], mask, mask.sum(1))

    evs.prune = prune


if __name__ == "__main__":
    patch_evs()
    runpy.run_module("reelmill", run_name="__main__")
