"""Accuracy against speed for each way of pruning, with SmolVLM2-256M's real weights on the CPU.

`python -m benchmarks.pruning [PLOT.svg]` needs the public recordings, and matplotlib for the plot.
Each clip gives 8 evenly spaced frames. The questions are model-labelled, and need no sound.
"""

import asyncio
import collections
import json
import re
import sys
import time

import numpy as np
import torch

from benchmarks.table import print_table
from reelmill.kernels import evs
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import Request
from reelmill.worker.models.loading import load_models
from reelmill.worker.models.protocol import Frame, PruningOptions
from tests.needs import MEDIA
from tests.worker.media.reading import read

FRAMES = 8
ANSWER_TOKENS = 20
MODES = [("none", 0), ("embeddings", 0.5), ("embeddings", 0.75), ("pixels", 0.5), ("pixels", 0.75)]
MODES += [("pixels", "auto"), ("random", 0.5)]
SPELLINGS = {"1": "one", "3": "three", "4": "four", "outdoors": "outdoor", "colour": "color"}
SPELLINGS |= {"animation": "animat", "wood": "wooden", "mouse": "mice"}


def mask_of(model, frames, by, rate):
    """`random` is the baseline for `pixels`, and goes through the same tower."""
    if by in ("none", "pixels"):
        return model.cells_to_encode(frames, PruningOptions(rate, "pixels"))
    scores = torch.rand(len(frames), model.cells, generator=torch.Generator().manual_seed(0))
    scores[0] = torch.inf
    return evs.reference.select(scores, evs.kept_count(len(frames), model.cells, rate))


def log_probabilities(engine, prompt, answer):
    answer_embeds = engine._model.get_input_embeddings()(
        torch.tensor(answer[:-1], dtype=torch.long)
    )
    embeds = torch.cat([engine._embed(prompt), answer_embeds])[None]
    logits = engine._model(inputs_embeds=embeds, logits_to_keep=len(answer)).logits[0]
    return logits.float().log_softmax(-1)


def is_right(answer, label):
    words = "|".join(map(re.escape, [label, SPELLINGS.get(label, label)]))
    return re.search(rf"\b(?:{words})", answer, re.IGNORECASE) is not None


async def measure(model, clip, totals):
    path = MEDIA / "video" / clip["file"]
    chunks, _ = read("frames", path, side=model.side, fps=FRAMES / clip["seconds"])
    frames = torch.from_numpy(np.concatenate([chunk.pixels for chunk in chunks]))
    times = [at for chunk in chunks for at in chunk.times]
    unpruned_answers = {}  # by question: the ids, and their log probabilities
    unpruned_encoding = None  # the embeddings, and the seconds that they took
    divergences = collections.Counter()  # by mode, for this clip
    for by, rate in MODES:
        total = totals[by, rate]
        began = time.perf_counter()
        if by == "embeddings":  # the same pass of the encoder as `none`, and so the same time
            embeds, mask, _ = evs.prune(
                unpruned_encoding[0].view(len(frames), model.cells, -1), rate
            )
            total["seconds"] += unpruned_encoding[1]
        else:
            mask = mask_of(model, frames, by, rate)
            embeds = model.project(model.tower(frames, mask, 2, lambda: None))
        total["seconds"] += (encoding := time.perf_counter() - began)
        unpruned_encoding = unpruned_encoding or (embeds, encoding)
        total["kept"] += int(mask.sum())
        rows = embeds.split(mask.sum(1).tolist())
        encoded_frames = [Frame(*frame) for frame in zip(times, rows, strict=True) if len(frame[1])]
        questions = [each for each in clip["questions"] if not each.get("needs_audio")]
        for question in questions:
            prompt = model.prompt(encoded_frames, clip["seconds"], question["q"])
            began = time.perf_counter()
            completion = await model.engine.generate(Request(prompt, Sampling(), ANSWER_TOKENS))
            total["seconds"] += (time.perf_counter() - began) / len(questions)
            total["right"] += is_right(model.text_of(completion.ids), question["a"])
            answer, _ = unpruned_answers.get(question["q"], (completion.ids, None))
            pruned = log_probabilities(model.engine, prompt, answer)
            _, reference = unpruned_answers.setdefault(question["q"], (answer, pruned))
            divergences[by, rate] += float((reference.exp() * (reference - pruned)).sum(-1).mean())
            total["questions"] += 1
    for mode in MODES:
        totals[mode]["divergence"] += divergences[mode]
        totals[mode]["closer"] += divergences[mode] < divergences["random", 0.5]
    print(clip["file"], *(f"{divergences[mode]:.3f}" for mode in MODES), file=sys.stderr)


def plot(rows, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for axes, column, label in ((left, 2, "right answers"), (right, 3, "KL from unpruned, nats")):
        for number, row in enumerate(rows):
            ours = row[0].startswith(("none", "pixels", "embeddings"))
            marker = "osD^v*x"[number]
            axes.plot(row[4], row[column], marker, c=f"C{number}" if ours else "grey", label=row[0])
        axes.set(xlabel="speed-up of encoder and decoder", ylabel=label)
        axes.grid(alpha=0.2)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


async def main():
    models = await load_models(Settings.read(), {"ask"})
    totals = collections.defaultdict(collections.Counter)
    with torch.inference_mode():
        for line in (MEDIA / "video" / "manifest.jsonl").read_text().splitlines():
            await measure(models.vision[0], json.loads(line), totals)
    await models.close()
    none = totals[MODES[0]]
    rows = [
        [
            f"{by}, {rate}" if rate else by,
            100 * total["kept"] / none["kept"],
            total["right"],
            total["divergence"] / total["questions"],
            none["seconds"] / total["seconds"],
            total["closer"],
        ]
        for (by, rate), total in totals.items()
    ]
    headings = ["pruning", "tokens kept %", f"right of {none['questions']}", "KL", "speed-up"]
    headings += ["clips with less KL than random"]
    print_table(f"SmolVLM2-256M on the CPU, {models.hardware.dtype}", headings, rows)
    if sys.argv[1:]:
        plot(rows, sys.argv[1])


if __name__ == "__main__":
    asyncio.run(main())
