"""`reelmill worker`."""

from __future__ import annotations

import importlib.util
import os

import click

from reelmill.tasks.settings import Settings


def missing_worker_package() -> str | None:
    names = ("torch", "transformers", "av", "safetensors", "silero_vad")
    return next((name for name in names if importlib.util.find_spec(name) is None), None)


def need_worker_packages() -> None:
    if name := missing_worker_package():
        raise click.ClickException(
            f'a worker needs {name}: install the extra, as in pip install ".[worker]"'
        )


@click.command()
@click.option("--tasks", metavar="LIST", help="transcribe, ask or both. Default: transcribe,ask.")
@click.option("--concurrency", type=int, help="Jobs in flight. Default: 384 on a GPU, else 16.")
@click.option("--gpus", metavar="all|LIST", help="Start one worker for each of these GPUs.")
@click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors.")
def worker(tasks: str | None, concurrency: int | None, gpus: str | None, quiet: bool) -> None:
    """Take jobs from Redis until stopped. The same as `celery -A reelmill.worker worker`.

    \b
    reelmill worker
    reelmill worker --tasks transcribe
    reelmill worker --gpus all
    """
    given = {"REELMILL_TASKS": tasks, "REELMILL_CONCURRENCY": concurrency}
    overrides = {name: str(value) for name, value in given.items() if value is not None}
    settings = Settings.read(os.environ | overrides)
    need_worker_packages()
    if gpus is not None:
        from reelmill.cli.gpus import run_worker_per_gpu

        run_worker_per_gpu(gpus, settings, quiet)
        return
    from reelmill.worker.runtime.celery_app import create_app

    level = "WARNING" if quiet else "INFO"
    create_app(settings).start(["--quiet", "worker", "--loglevel", level])
