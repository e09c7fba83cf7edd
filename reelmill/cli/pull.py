"""`reelmill pull`."""

from __future__ import annotations

import os

import click

from reelmill.cli.worker import need_worker_packages
from reelmill.tasks.settings import Settings


@click.command()
@click.option("--tasks", metavar="LIST", help="transcribe, ask or both. Default: transcribe,ask.")
@click.option(
    "--for",
    "device",
    type=click.Choice(["cpu", "gpu"]),
    help="Whose default models. Default: this machine's.",
)
def pull(tasks: str | None, device: str | None) -> None:
    """Fetch and prepare a worker's models, so that it starts sooner and needs no hub.

    \b
    reelmill pull
    reelmill pull --for gpu
    REELMILL_SPEECH_MODEL=openai/whisper-small reelmill pull --tasks transcribe
    """
    settings = Settings.read(os.environ | ({"REELMILL_TASKS": tasks} if tasks else {}))
    need_worker_packages()
    import torch
    import transformers

    from reelmill.worker.hardware import Hardware
    from reelmill.worker.models.checkpoint import Checkpoint
    from reelmill.worker.models.families import family_of
    from reelmill.worker.models.loading import chosen_models, with_engine_chosen

    transformers.logging.set_verbosity_error()
    hardware = Hardware.of(settings, device == "gpu" if device else torch.cuda.is_available())
    settings = with_engine_chosen(settings, hardware)
    models = chosen_models(settings, set(settings.tasks.split(",")), hardware.device)
    for role, name in models.items():
        click.echo(f"Fetching {name}", err=True)  # the hub's client shows its progress
        checkpoint = Checkpoint.find(name, settings)
        click.echo(f"Preparing {name}", err=True)
        family_of(checkpoint, role)(checkpoint, hardware, settings).generator(settings.cache_folder)
        click.echo(f"{role}\t{name}\t{checkpoint.folder}")
