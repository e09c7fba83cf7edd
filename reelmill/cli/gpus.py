"""`reelmill worker --gpus`: one worker for each card, or each group under tensor parallelism."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import subprocess
import time

import click

from reelmill.cli.supervisor import Supervisor, stop_on_signals, worker_process
from reelmill.tasks.logs import configure_logging
from reelmill.tasks.settings import Settings
from reelmill.worker.hardware import decoders_for

log = logging.getLogger(__name__)


def work_on_each(gpus: str, settings: Settings, quiet: bool) -> None:
    """A worker that ends is started again. This ends once they all keep failing."""
    groups = _groups(gpus, settings.gpus_per_worker)
    configure_logging(logging.WARNING if quiet else logging.INFO)
    stop_on_signals()
    shared = {"REELMILL_DECODERS": str(decoders_for(settings, cuda=True, workers=len(groups)))}
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        workers = []
        for cards in groups:
            log.info("worker.starting", extra={"cards": cards})
            variables = shared | {"CUDA_VISIBLE_DEVICES": cards, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
            start = functools.partial(worker_process, settings, quiet, variables)
            workers.append(stack.enter_context(Supervisor("worker", start)))
        stack.callback(_drain_together, workers)
        while not all(worker.keeps_failing for worker in workers):
            for worker in workers:
                worker.tend()
            time.sleep(0.1)
        raise click.ClickException("no card's worker keeps running; try `reelmill doctor`")


def _drain_together(workers: list[Supervisor]) -> None:
    for worker in workers:
        worker.process.terminate()


def _groups(gpus: str, size: int) -> list[str]:
    visible = _visible_cards()
    cards = visible if gpus == "all" else [card.strip() for card in gpus.split(",")]
    if not visible:
        raise click.BadParameter("this machine shows no NVIDIA card", param_hint="--gpus")
    if not set(cards) <= set(visible) or len(set(cards)) < len(cards):
        message = f"give `all`, or some of {','.join(visible)}, each once"
        raise click.BadParameter(message, param_hint="--gpus")
    if len(cards) % size:
        message = f"each worker takes {size} cards (REELMILL_VLLM_ARGS), but there are {len(cards)}"
        raise click.BadParameter(message, param_hint="--gpus")
    return [",".join(cards[first : first + size]) for first in range(0, len(cards), size)]


def _visible_cards() -> list[str]:
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card.strip() for card in given.split(",") if card.strip() not in ("", "-1")]
    try:
        command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []
